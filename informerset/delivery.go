package informerset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/queue"
	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/watchdog"
	"github.com/tenure/tenure/lifecycle"
)

// A delivery is a stream as its store and its queue see it.
type delivery[K comparable, T metav1.Object] struct{ s *stream[K, T] }

func (d delivery[K, T]) Changed(c store.Change[T])      { d.s.queue.Push(c) }
func (d delivery[K, T]) Malformed(err error)            { d.Report(problems.Hidden(d.s.view.topic), err) }
func (d delivery[K, T]) Report(topic string, err error) { d.s.run.report(topic, err) }
func (d delivery[K, T]) Label()                         { d.s.run.label() }
func (d delivery[K, T]) Clock() time.Duration           { return time.Since(d.s.view.declaredAt) }

func (d delivery[K, T]) Call(h *handler[K, T], e queue.Event[T]) error {
	event := Event[K, T]{Type: Added, Key: d.s.run.key, Object: e.Object, Initial: e.Initial}
	switch e.Kind {
	case store.Updated:
		event.Type, event.Old = Updated, e.Old
		event.Replayed = e.Replayed
	case store.Deleted:
		event.Type = Deleted
	}
	if h.scope != nil {
		return h.call(h.scope.Context(), event)
	}
	return h.call(d.s.context(), event)
}

// subscribe returns nil if s is silenced.
func (s *stream[K, T]) subscribe(h *handler[K, T]) *queue.Subscription[T, *handler[K, T]] {
	defer s.replay()
	return s.queue.Subscribe(h)
}

// replay follows each step towards being open.
func (s *stream[K, T]) replay() {
	if s.open() {
		objects := s.read()
		defer objects.RUnlock()
		s.queue.Replay(objects.All)
	}
}

// awaitReplays blocks until the handlers of all keys have had their replay.
func (s *stream[K, T]) awaitReplays(ctx context.Context) error {
	for _, sub := range s.queue.Subscriptions() {
		if !s.open() || sub.Handler.scope != nil || sub.Handler.independent {
			continue
		}
		if err := s.awaitReplay(ctx, sub); err != nil {
			return fmt.Errorf("a handler of %s has not returned: %w", s.view.topic, err)
		}
	}
	return nil
}

// awaitReplay counts each call of a handler as progress of the Start behind ctx, if there is
// one. Otherwise a long replay would time out and begin again for ever.
func (s *stream[K, T]) awaitReplay(ctx context.Context, sub *queue.Subscription[T, *handler[K, T]]) error {
	if s.queue.HasReplayed(sub) {
		return nil
	}
	defer watchdog.Follow(ctx, func() time.Time { return s.queue.CalledAt(sub) })()
	return s.queue.Replayed(ctx, sub)
}

// detachAll follows silence, and blocks until no handler runs.
func (s *stream[K, T]) detachAll(ctxFor func(*handler[K, T]) context.Context, waitingFor func(error)) {
	for _, sub := range s.queue.Subscriptions() {
		s.detach(ctxFor(sub.Handler), sub, lifecycle.Cause(s.cause), waitingFor)
	}
	waited := false // for a handler that was removed during its call
	s.queue.AwaitIdle(func(h *handler[K, T]) {
		waited = true
		waitingFor(h.blocks())
	})
	if waited {
		waitingFor(nil)
	}
}

// detach ends a handler's events, waits for its call in flight, and tells it that
// each object that it was given has left scope.
func (s *stream[K, T]) detach(ctx context.Context, sub *queue.Subscription[T, *handler[K, T]], cause lifecycle.Cause, waitingFor func(error)) {
	h, objects := sub.Handler, s.read()
	all := objects.All
	if cause == lifecycle.CauseShutdown || h.removed.Load() {
		all = nil
	}
	received, first := s.queue.Leave(sub, all)
	objects.RUnlock()
	if first {
		defer s.queue.Drop(sub)
	}
	if len(received) > 0 || s.queue.Calling(sub) {
		waitingFor(h.blocks())
		defer waitingFor(nil)
	}
	s.queue.AwaitCall(sub, !first) // the scope's stop and the key's may both be here
	for _, obj := range received {
		event := Event[K, T]{Type: LeftScope, Key: s.run.key, Object: obj, Cause: cause}
		if err := panics.Catch(func() error { return h.call(ctx, event) }); err != nil {
			waitingFor(problems.About(h.topic, problems.Keep(err)))
		}
	}
}

func (s *stream[K, T]) scopeOf(h *handler[K, T]) *lifecycle.Scope[K] {
	return cmp.Or(h.scope, s.run.values.scope.Load())
}

func (h *handler[K, T]) blocks() error { return errors.New("for " + h.topic + " to return") }

func (h *handler[K, T]) call(ctx context.Context, event Event[K, T]) error {
	switch {
	case h.removed.Load():
	case h.receive == nil:
		return errNilHandler
	default:
		h.receive(ctx, event)
	}
	return nil
}
