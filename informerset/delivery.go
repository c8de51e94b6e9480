package informerset

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
)

// A subscription is one handler on one stream, whose lock guards it.
//
// Whoever changes the store or calls a handler holds the stream's turn, so a
// live handler has heard exactly what the store holds, give or take the event
// in flight. That is how its farewell knows what to send without keeping a
// copy, and without waiting for a turn that another handler may be blocking.
type subscription[K comparable, T metav1.Object] struct {
	handler *handler[K, T]
	given   *[]T      // the part of the replay that it has heard, while replaying
	panics  *panicLog // nil while there are none
	state   subscriptionState
	owed    bool // the event in flight is in the store, but has not reached it
	resync  bool
}

type subscriptionState uint8

const (
	waiting subscriptionState = iota
	replaying
	live
	leaving
	gone
)

// beginTurn returns true with s.mu held, and the caller then defers endTurn. It
// never waits on a silenced stream: releaseFeed holds the turn while it detaches the
// feed, which may in turn wait for the caller.
//
// Turns go in order of asking, or a feed with a backlog would starve a replay.
func (s *stream[K, T]) beginTurn() bool {
	s.mu.Lock()
	ticket := s.tickets
	s.tickets++
	for (s.turnTaken || ticket != s.served) && !s.silenced {
		s.changed.Wait()
	}
	if s.silenced {
		s.mu.Unlock()
		return false
	}
	s.turnTaken = true
	s.served++
	return true
}

func (s *stream[K, T]) endTurn() {
	s.turnTaken = false
	s.changed.Broadcast()
	s.mu.Unlock()
}

// apply updates the store, then blocks while the handlers hear of it.
func (s *stream[K, T]) apply(it item[T]) {
	if !s.beginTurn() {
		return
	}
	defer s.endTurn()
	s.change(it)
}

// replace applies the difference between the store and a new list.
func (s *stream[K, T]) replace(items []item[T]) {
	if !s.beginTurn() {
		return
	}
	defer s.endTurn()
	for _, id := range missingFrom(items, maps.Keys(s.objects), maps.Keys(s.malformed)) {
		s.change(item[T]{id: id, gone: true})
	}
	for _, it := range items {
		if old, ok := s.objects[it.id]; !ok || !unchanged(old, it) {
			s.change(it)
		}
	}
}

func (s *stream[K, T]) change(it item[T]) {
	if s.silenced {
		return
	}
	s.noteMalformed(it)
	old, had := s.objects[it.id]
	if had && (it.gone || replaced(old, it)) {
		if it.gone && it.decoded && !replaced(old, it) {
			old = it.obj
		}
		s.remove(it.id)
		s.broadcast(Event[K, T]{Type: Deleted, Object: old})
		had = false
	}
	if it.gone || !it.decoded || s.silenced {
		return
	}
	s.put(it.id, it.obj)
	if had {
		s.broadcast(Event[K, T]{Type: Updated, Object: it.obj, Old: old})
	} else {
		s.broadcast(Event[K, T]{Type: Added, Object: it.obj})
	}
}

func (s *stream[K, T]) noteMalformed(it item[T]) {
	switch {
	case it.err != nil && !it.gone:
		if s.note(it.id); s.malformed == nil {
			s.malformed = map[objectID]error{}
		}
		s.malformed[it.id] = it.err
		s.run.report(s.objectTopic(it.id), it.err)
	case s.malformed[it.id] != nil:
		delete(s.malformed, it.id)
		s.run.report(s.objectTopic(it.id), nil)
	}
}

func (s *stream[K, T]) broadcast(event Event[K, T]) {
	s.inFlight = event
	subscriptions := s.subscriptions
	for _, sub := range subscriptions {
		sub.owed = sub.state == live
	}
	for _, sub := range subscriptions {
		if sub.owed && sub.state == live {
			sub.owed = false
			s.call(sub, event)
		}
	}
	s.inFlight = Event[K, T]{}
}

// call runs a handler with s.mu released. The turn is held.
func (s *stream[K, T]) call(sub *subscription[K, T], event Event[K, T]) {
	ctx := s.contextFor(sub)
	s.calling = sub
	s.mu.Unlock()
	panics.Guard(func() error { return s.invoke(ctx, sub, event) }, func(err error) {
		s.mu.Lock()
		s.calling = nil
		if sub.state == leaving {
			s.changed.Broadcast()
		}
		if (err != nil || sub.panics != nil) && sub.state != gone && !sub.handler.removed.Load() {
			s.notePanic(sub, event, err)
		}
	})
}

func (s *stream[K, T]) contextFor(sub *subscription[K, T]) context.Context {
	if ctx := sub.handler.ctx; ctx != nil {
		return ctx
	}
	return s.ctx
}

func (s *stream[K, T]) scopeOf(sub *subscription[K, T]) *lifecycle.Scope[K] {
	return cmp.Or(sub.handler.scope, s.run.values.scope.Load())
}

func (s *stream[K, T]) invoke(ctx context.Context, sub *subscription[K, T], event Event[K, T]) error {
	switch {
	case sub.handler.removed.Load():
	case sub.handler.hear == nil:
		return errNilHandler
	default:
		event.Key = s.run.key
		sub.handler.hear(ctx, event)
	}
	return nil
}

// subscribe returns nil if s is silenced.
func (s *stream[K, T]) subscribe(h *handler[K, T]) *subscription[K, T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.silenced {
		return nil
	}
	sub := &subscription[K, T]{handler: h}
	s.subscriptions = append(slices.Clip(s.subscriptions), sub)
	s.scheduleCatchUp()
	return sub
}

func (s *stream[K, T]) subscriptionOf(h *handler[K, T]) *subscription[K, T] {
	for _, sub := range s.subscriptions {
		if sub.handler == h {
			return sub
		}
	}
	return nil
}

func (s *stream[K, T]) unsubscribe(sub *subscription[K, T]) {
	sub.state, sub.given = gone, nil
	s.subscriptions = slices.DeleteFunc(slices.Clone(s.subscriptions), func(other *subscription[K, T]) bool { return other == sub })
	s.forgetPanic(sub)
	s.changed.Broadcast()
}

// scheduleCatchUp lets replays and resyncs wait for their turn on a goroutine,
// so that asking for one never blocks, even from a handler. s.mu is held.
func (s *stream[K, T]) scheduleCatchUp() {
	behind := func(sub *subscription[K, T]) bool { return sub.state == waiting || sub.state == live && sub.resync }
	if !s.open() || !slices.ContainsFunc(s.subscriptions, behind) {
		return
	}
	if len(s.objects) == 0 && !s.turnTaken { // nothing to replay
		for _, sub := range s.subscriptions {
			if behind(sub) {
				sub.state, sub.resync = live, false
			}
		}
		return
	}
	s.spawnLocked(func() {
		if !s.beginTurn() {
			return
		}
		defer s.endTurn()
		for _, sub := range s.subscriptions {
			if behind(sub) {
				s.catchUp(sub)
			}
		}
	})
}

func (s *stream[K, T]) catchUp(sub *subscription[K, T]) {
	objs, given := s.list(), []T(nil)
	state := sub.state
	if sub.resync = false; state == waiting {
		state, sub.state, sub.given = replaying, replaying, &given
	}
	for i, obj := range objs {
		if sub.state != state || s.silenced {
			return
		}
		event := Event[K, T]{Type: Updated, Object: obj, Old: obj}
		if state == replaying {
			given, event = objs[:i+1], Event[K, T]{Type: Added, Object: obj, Initial: true}
		}
		s.call(sub, event)
	}
	if sub.state == replaying {
		sub.state, sub.given = live, nil
		s.changed.Broadcast()
	}
}

// waitForHandlers blocks until the handlers of all keys have had their replay.
func (s *stream[K, T]) waitForHandlers(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	behind := func(sub *subscription[K, T]) bool { return sub.state < live && sub.handler.ctx == nil }
	if err := s.await(ctx, func() bool { return !s.open() || !slices.ContainsFunc(s.subscriptions, behind) }); err != nil {
		return fmt.Errorf("a handler of %s has not returned: %w", s.view.topic, err)
	}
	return nil
}

// farewell detaches a handler, waits for its call in flight, and tells it that
// each object that it was given has left scope.
func (s *stream[K, T]) farewell(ctx context.Context, sub *subscription[K, T], cause lifecycle.Cause, waitingFor func(error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub.state >= leaving { // the scope's stop and the key's may both be here
		for sub.state != gone {
			s.changed.Wait()
		}
		return
	}
	defer s.unsubscribe(sub)
	var objs []T
	if cause != lifecycle.CauseShutdown && !sub.handler.removed.Load() {
		objs = s.heardBy(sub)
	}
	sub.state = leaving
	if s.calling != sub && len(objs) == 0 {
		return
	}
	waitingFor(sub.handler.blocks)
	defer waitingFor(nil)
	for s.calling == sub {
		s.changed.Wait()
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	for _, obj := range objs {
		event := Event[K, T]{Type: LeftScope, Object: obj, Cause: cause}
		if err := panics.Catch(func() error { return s.invoke(ctx, sub, event) }); err != nil {
			waitingFor(problems.About(sub.handler.topic, err))
		}
	}
}

// heardBy returns the objects that sub's handler believes to exist.
func (s *stream[K, T]) heardBy(sub *subscription[K, T]) []T {
	switch {
	case sub.state == waiting:
		return nil
	case sub.state == replaying:
		return *sub.given
	case !sub.owed:
		return s.list()
	}
	event := s.inFlight
	objs := slices.DeleteFunc(s.list(), func(obj T) bool {
		return obj.GetName() == event.Object.GetName() && obj.GetNamespace() == event.Object.GetNamespace()
	})
	switch event.Type {
	case Updated:
		return append(objs, event.Old)
	case Deleted:
		return append(objs, event.Object)
	default:
		return objs
	}
}
