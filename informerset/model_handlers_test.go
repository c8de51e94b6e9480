package informerset_test

import (
	"context"
	"maps"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A listener is a Handler that checks each event against its story so far. The
// model's lock guards it.
type listener struct {
	*model
	id           int
	scope        *scope // nil for a handler of all keys
	registration *informerset.Registration
	known        map[string]map[string]int // by key and name
	busy         map[string]bool
	pause        time.Duration
	pausesLeft   int
	resynced     bool
}

func (m *model) newListener(s *scope) *listener {
	l := &listener{model: m, id: len(m.listeners), scope: s, known: map[string]map[string]int{}, busy: map[string]bool{}}
	for _, key := range modelKeys() {
		l.known[key] = map[string]int{}
	}
	m.listeners = append(m.listeners, l)
	return l
}

// consume gives each run a handler, and offers its scope for more.
func (m *model) consume(_ context.Context, s *scope) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	k := m.keys[s.Key()]
	k.scope = s
	s.Defer(func(context.Context) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		k.scope = nil
		for _, l := range m.listeners {
			if l.scope == s && !m.shutDown {
				m.expect(len(l.known[s.Key()]) == 0 && !l.busy[s.Key()], "handler %d is not done at its scope's Defers: %v", l.id, l.known)
			}
		}
		return nil
	})
	l := m.newListener(s)
	l.registration, err = m.view.HandleScope(s, l.hear)
	return err
}

func (m *model) handle(t *rapid.T) {
	l := m.newListener(nil)
	l.drawPauses(t, 0)
	l.registration = m.view.Handle(l.hear)
}

func (m *model) handleScope(t *rapid.T) {
	key, k := m.drawKey(t)
	l := &listener{}
	l.drawPauses(t, 0)
	if k.scope == nil || k.scope.Context().Err() != nil {
		m.expect(!k.up, "%s is up, but its consumer is not", key)
		return
	}
	added := m.newListener(k.scope)
	added.pause, added.pausesLeft = l.pause, l.pausesLeft
	var err error
	added.registration, err = m.view.HandleScope(k.scope, added.hear)
	m.expect(err == nil, "HandleScope(%s): %v", key, err)
}

// drawPauses makes the next few calls block, heedless of their context.
func (l *listener) drawPauses(t *rapid.T, atLeast int) {
	l.pausesLeft = rapid.IntRange(atLeast, 2).Draw(t, "pauses")
	l.pause = rapid.SampledFrom([]time.Duration{500 * time.Millisecond, 10 * time.Millisecond}).Draw(t, "pause")
}

// drawListener favours the newest. Its draw does not depend on how many there
// are, which the jitter of retries can change from one replay to the next.
func (m *model) drawListener(t *rapid.T) *listener {
	back := rapid.IntRange(0, 7).Draw(t, "handler")
	if len(m.listeners) == 0 {
		return &listener{}
	}
	return m.listeners[len(m.listeners)-1-back%len(m.listeners)]
}

func (m *model) stall(t *rapid.T) { m.drawListener(t).drawPauses(t, 1) }

func (m *model) resync(t *rapid.T) {
	if l := m.drawListener(t); l.registration != nil {
		l.resynced = true
		l.registration.Resync()
	}
}

func (l *listener) hear(_ context.Context, e event) {
	_, _ = l.view.List(e.Key) // this would hang if the View held its lock
	var pause time.Duration
	l.locked(func() {
		l.follow(e)
		l.busy[e.Key] = true
		if l.pausesLeft > 0 {
			l.pausesLeft, pause = l.pausesLeft-1, l.pause
			l.keys[e.Key].lag(pause + lagOfAStart)
		}
	})
	time.Sleep(pause)
	l.locked(func() { l.busy[e.Key] = false })
}

func (l *listener) follow(e event) {
	k, known, name, value := l.keys[e.Key], l.known[e.Key], e.Object.Name, valueOf(e.Object)
	last, timeline := known[name], k.timelines[name]
	must := func(ok bool, fault string) {
		if !ok {
			l.expect(false, "handler %d heard %v %s after %d, of %v: %s", l.id, e.Type, describe(e.Object), last, timeline, fault)
		}
	}
	must(!l.shutDown, "at shutdown")
	must(!l.busy[e.Key], "during another call")
	must(k.desired || k.leaving, "the key is not desired")
	must(e.Key == e.Object.Namespace && (l.scope == nil || l.scope.Key() == e.Key), "in the wrong key")
	must(slices.Contains(timeline, value), "it never had that value")
	must((last == 0) == (e.Type == informerset.Added), "a story has one Added, at its start")

	life := timeline[slices.Index(timeline, last):] // what is left of the object that it knows
	end := slices.Index(life, 0)
	if end >= 0 {
		life = life[:end]
	}
	must(last == 0 || slices.Contains(life, value), "an older version, or another object")
	switch known[name] = value; e.Type {
	case informerset.Added:
	case informerset.Updated:
		must(e.Old != nil && valueOf(e.Old) == last, "Old is not what it heard last")
		must(value != last || l.resynced, "nothing has changed")
	case informerset.Deleted:
		must(end >= 0, "it still exists")
		delete(known, name)
	case informerset.LeftScope:
		must(k.leaving && e.Cause == lifecycle.CauseRemoved, "with the cause "+e.Cause.String())
		must(value == last, "that is not what it heard last")
		delete(known, name)
	}
}

// checkListeners is for a key that has caught up.
func (m *model) checkListeners(key string, k *modelKey) {
	truth := k.truth()
	for _, l := range m.listeners {
		var want map[string]int
		if k.desired && (l.scope == nil || l.scope == k.scope) {
			want = truth
		}
		if !maps.Equal(l.known[key], want) {
			m.expect(false, "handler %d believes that %s holds %v, want %v", l.id, key, l.known[key], want)
		}
	}
}
