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

// A modelHandler is a Handler that checks each event against the model, and against the events before it. The
// model's lock guards it.
type modelHandler struct {
	*model
	id           int
	scope        *scope // nil for a handler of all keys
	registration *informerset.Registration
	known        map[string]map[string]int // the last value that it received, by key and name
	busy         map[string]bool           // whether a call is under way, by key
	pause        time.Duration             // how long each of its next calls blocks
	pausesLeft   int                       // how many calls that is
	resynced     bool                      // whether it may receive an update that changes nothing
}

func (m *model) newHandler(s *scope) *modelHandler {
	h := &modelHandler{
		model: m,
		id:    len(m.handlers),
		scope: s,
		known: map[string]map[string]int{},
		busy:  map[string]bool{},
	}
	for _, key := range modelKeys() {
		h.known[key] = map[string]int{}
	}
	m.handlers = append(m.handlers, h)
	return h
}

// consume is a subscriber. It gives each run a handler, and keeps the scope so that handleScope can add more.
func (m *model) consume(_ context.Context, s *scope) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	k := m.keys[s.Key()]
	k.scope = s
	s.Defer(func(context.Context) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		k.scope = nil
		for _, h := range m.handlers {
			if h.scope == s && !m.shutDown {
				isDone := len(h.known[s.Key()]) == 0 && !h.busy[s.Key()]
				m.expect(isDone, "handler %d is not done at its scope's Defers: %v", h.id, h.known)
			}
		}
		return nil
	})
	h := m.newHandler(s)
	h.registration, err = m.view.HandleScope(s, h.handle)
	return err
}

func (m *model) handle(t *rapid.T) {
	h := m.newHandler(nil)
	h.drawPauses(t, 0)
	h.registration = m.view.Handle(h.handle)
}

func (m *model) handleScope(t *rapid.T) {
	key, k := m.drawKey(t)
	// The draws must not depend on whether the consumer runs, or a sequence could not be replayed.
	drawn := &modelHandler{}
	drawn.drawPauses(t, 0)
	if k.scope == nil || k.scope.Context().Err() != nil {
		m.expect(!k.up, "%s is up, but its consumer is not", key)
		return
	}
	added := m.newHandler(k.scope)
	added.pause = drawn.pause
	added.pausesLeft = drawn.pausesLeft
	var err error
	added.registration, err = m.view.HandleScope(k.scope, added.handle)
	m.expect(err == nil, "HandleScope(%s): %v", key, err)
}

// drawPauses makes the next few calls block, heedless of their context.
func (h *modelHandler) drawPauses(t *rapid.T, atLeast int) {
	h.pausesLeft = rapid.IntRange(atLeast, 2).Draw(t, "pauses")
	h.pause = rapid.SampledFrom([]time.Duration{500 * time.Millisecond, 10 * time.Millisecond}).Draw(t, "pause")
}

// drawHandler favours the newest. Its draw does not depend on how many there
// are, which the jitter of retries can change from one replay to the next.
func (m *model) drawHandler(t *rapid.T) *modelHandler {
	back := rapid.IntRange(0, 7).Draw(t, "handler")
	if len(m.handlers) == 0 {
		return &modelHandler{}
	}
	return m.handlers[len(m.handlers)-1-back%len(m.handlers)]
}

func (m *model) stall(t *rapid.T) { m.drawHandler(t).drawPauses(t, 1) }

func (m *model) resync(t *rapid.T) {
	if h := m.drawHandler(t); h.registration != nil {
		h.resynced = true
		h.registration.Resync()
	}
}

func (h *modelHandler) handle(_ context.Context, e event) {
	// This read would hang if the View called handlers under its lock.
	_, _ = h.view.List(e.Key)
	var pause time.Duration
	h.locked(func() {
		h.follow(e)
		h.busy[e.Key] = true
		if h.pausesLeft > 0 {
			h.pausesLeft--
			pause = h.pause
			h.keys[e.Key].lag(pause + lagOfAStart)
		}
	})
	time.Sleep(pause)
	h.locked(func() { h.busy[e.Key] = false })
}

// follow checks e, and notes what the handler knows after it. The model's lock is held.
func (h *modelHandler) follow(e event) {
	k := h.keys[e.Key]
	known := h.known[e.Key]
	name := e.Object.Name
	value := valueOf(e.Object)
	last := known[name]
	timeline := k.timelines[name]
	must := func(ok bool, fault string) {
		if !ok {
			h.expect(false, "handler %d received %v %s after %d, of %v: %s",
				h.id, e.Type, describe(e.Object), last, timeline, fault)
		}
	}
	must(!h.shutDown, "at shutdown")
	must(!h.busy[e.Key], "during another call")
	must(k.desired || k.leaving, "the key is not desired")
	must(e.Key == e.Object.Namespace, "in the wrong key")
	must(h.scope == nil || h.scope.Key() == e.Key, "outside its scope")
	must(slices.Contains(timeline, value), "it never had that value")
	must((last == 0) == (e.Type == informerset.Added), "an object has one Added, which is its first event")

	// life has the values of the object that the handler knows, from the last one received up to its deletion.
	life := timeline[slices.Index(timeline, last):]
	end := slices.Index(life, 0)
	if end >= 0 {
		life = life[:end]
	}
	must(last == 0 || slices.Contains(life, value), "an older version, or another object")
	known[name] = value
	switch e.Type {
	case informerset.Updated:
		must(e.Old != nil && valueOf(e.Old) == last, "Old is not what it received last")
		must(value != last || h.resynced, "nothing has changed")
	case informerset.Deleted:
		must(end >= 0, "it still exists")
		delete(known, name)
	case informerset.LeftScope:
		must(k.leaving && e.Cause == lifecycle.CauseRemoved, "with the cause "+e.Cause.String())
		must(value == last, "that is not what it received last")
		delete(known, name)
	}
}

// checkHandlers checks that each handler knows exactly what it should of a key that has caught up.
func (m *model) checkHandlers(key string, k *modelKey) {
	truth := k.truth()
	for _, h := range m.handlers {
		var want map[string]int
		coversTheRun := h.scope == nil || h.scope == k.scope
		if k.desired && coversTheRun {
			want = truth
		}
		if !maps.Equal(h.known[key], want) {
			m.expect(false, "handler %d believes that %s holds %v, want %v", h.id, key, h.known[key], want)
		}
	}
}
