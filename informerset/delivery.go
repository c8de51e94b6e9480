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

// A delivery is a stream as its store and its queue see it. It implements store.Listener and
// queue.Owner.
type delivery[K comparable, T metav1.Object] struct{ s *stream[K, T] }

func (d delivery[K, T]) Changed(c store.Change[T])      { d.s.queue.Push(c) }
func (d delivery[K, T]) Malformed(err error)            { d.Report(d.s.view.malformedTopic(), err) }
func (d delivery[K, T]) Report(topic string, err error) { d.s.run.report(topic, err) }
func (d delivery[K, T]) Label()                         { d.s.run.label() }
func (d delivery[K, T]) Clock() time.Duration           { return time.Since(d.s.view.declaredAt) }

func (d delivery[K, T]) Call(h *handler[K, T], e queue.Event[T]) error {
	event := Event[K, T]{Type: Added, Key: d.s.run.key, Object: e.Object, Initial: e.Initial}
	switch e.Kind {
	case store.Updated:
		event.Type = Updated
		event.Old = e.Old
		event.Replayed = e.Replayed
	case store.Deleted:
		event.Type = Deleted
	}
	if h.scope != nil {
		return h.call(h.scope.Context(), event)
	}
	return h.call(d.s.context(), event)
}

// subscribe adds h to the queue, and queues its replay if s is readable. It returns nil if s has
// stopped.
func (s *stream[K, T]) subscribe(h *handler[K, T]) *queue.Subscription[T, *handler[K, T]] {
	sub := s.queue.Subscribe(h)
	s.replay()
	return sub
}

// replay queues the present objects for the handlers that have not had them, if s is readable.
// Whatever may have made s readable calls it.
func (s *stream[K, T]) replay() {
	if s.isReadable() {
		objects := s.lockStore()
		defer objects.RUnlock()
		s.queue.Replay(objects.All)
	}
}

// awaitReplays blocks until the handlers of View.Handle have received their replay, or ctx ends.
func (s *stream[K, T]) awaitReplays(ctx context.Context) error {
	for _, sub := range s.queue.Subscriptions() {
		if !s.isReadable() || sub.Handler.scope != nil || sub.Handler.isIndependent {
			continue
		}
		if err := s.awaitReplay(ctx, sub); err != nil {
			return fmt.Errorf("a handler of %s has not returned: %w", s.view.topic, err)
		}
	}
	return nil
}

// awaitReplay blocks until sub has received its replay, or ctx ends. Each call of a handler counts
// as progress of the Start behind ctx, if there is one. Otherwise a long replay would time out and
// begin again for ever.
func (s *stream[K, T]) awaitReplay(ctx context.Context, sub *queue.Subscription[T, *handler[K, T]]) error {
	if s.queue.HasReplayed(sub) {
		return nil
	}
	unfollow := watchdog.Follow(ctx, func() time.Time { return s.queue.CalledAt(sub) })
	defer unfollow()
	return s.queue.AwaitReplay(ctx, sub)
}

// detachAll detaches every handler from a stopped stream, and blocks until none of them runs.
// ctxFor gives the context for a handler's last events.
func (s *stream[K, T]) detachAll(ctxFor func(*handler[K, T]) context.Context, waitingFor func(error)) {
	for _, sub := range s.queue.Subscriptions() {
		s.detach(ctxFor(sub.Handler), sub, lifecycle.Cause(s.cause), waitingFor)
	}
	// A handler that was removed during its call has no subscription, but may still be running.
	hasWaited := false
	s.queue.AwaitIdle(func(h *handler[K, T]) {
		hasWaited = true
		waitingFor(h.waitReason())
	})
	if hasWaited {
		waitingFor(nil)
	}
}

// detach ends a handler's events, and waits for its call in flight. Except at shutdown or after
// Remove, it then calls the handler with LeftScope for each object that the handler believes to
// exist. waitingFor receives what detach is waiting for, and the panics of those calls.
func (s *stream[K, T]) detach(
	ctx context.Context, sub *queue.Subscription[T, *handler[K, T]], cause lifecycle.Cause, waitingFor func(error),
) {
	h := sub.Handler
	objects := s.lockStore()
	all := objects.All
	if cause == lifecycle.CauseShutdown || h.isRemoved.Load() {
		all = nil
	}
	received, isFirst := s.queue.Leave(sub, all)
	objects.RUnlock()
	if isFirst {
		defer s.queue.Drop(sub)
	}
	if len(received) > 0 || s.queue.IsCalling(sub) {
		waitingFor(h.waitReason())
		defer waitingFor(nil)
	}
	// The stops of the handler's scope and of the key may both get here. The second waits for the
	// first.
	if !isFirst {
		s.queue.AwaitDrop(sub)
		return
	}
	s.queue.AwaitCall(sub)
	for _, obj := range received {
		event := Event[K, T]{Type: LeftScope, Key: s.run.key, Object: obj, Cause: cause}
		err := panics.Catch(func() error { return h.call(ctx, event) })
		if err != nil {
			waitingFor(problems.About(h.topic, problems.Keep(err)))
		}
	}
}

// scopeOf returns the scope that h was added with, or else the run's oldest holder.
func (s *stream[K, T]) scopeOf(h *handler[K, T]) *lifecycle.Scope[K] {
	return cmp.Or(h.scope, s.run.values.scope.Load())
}

// waitReason completes the topic "waiting" in status, while a stop waits for h.
func (h *handler[K, T]) waitReason() error { return errors.New("for " + h.topic + " to return") }

// call passes event to the user's function, unless h has been removed.
func (h *handler[K, T]) call(ctx context.Context, event Event[K, T]) error {
	if h.isRemoved.Load() {
		return nil
	}
	if h.receive == nil {
		return errNilHandler
	}
	h.receive(ctx, event)
	return nil
}
