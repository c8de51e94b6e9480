package informerset

import (
	"context"
	"slices"

	"github.com/tenure/tenure/informerset/internal/queue"
	"github.com/tenure/tenure/internal/problems"
)

// A Registration stands for a Handler that has been added to a View. Keep it to wait for the
// handler's first objects, to resync it, or to remove it. It may be dropped if the handler is to
// last as long as its View or its scope. Its methods are safe for concurrent use.
type Registration struct {
	// handler is a *handler without its type parameters.
	handler interface {
		wait(ctx context.Context) error
		resync()
		remove()
	}
}

// Wait blocks until the handler has received the objects that were already there, in each key that
// is up, or until ctx ends. It does not wait for keys that are still starting, unless the handler
// was added with HandleScope. The error wraps ErrNotSynced for each key in which the kind has
// failed to sync. A handler must not wait for a Registration on its own View.
func (r *Registration) Wait(ctx context.Context) error { return r.handler.wait(ctx) }

// Resync queues an Updated of every object for the handler, with Old equal to Object, as a
// client-go resync does. It skips a key in which the handler has yet to receive its first objects,
// or to begin an earlier resync. It does not wait.
func (r *Registration) Resync() { r.handler.resync() }

// Remove ends the handler's events, without LeftScope. It does not wait for a call in flight, so a
// handler may remove itself. The key's stop still waits for that call.
func (r *Registration) Remove() { r.handler.remove() }

// eachSubscription calls f for each stream that h is on, under no lock.
func (h *handler[K, T]) eachSubscription(f func(*stream[K, T], *queue.Subscription[T, *handler[K, T]])) {
	visit := func(s *stream[K, T]) {
		for _, sub := range s.queue.Subscriptions() {
			if sub.Handler == h {
				f(s, sub)
			}
		}
	}
	if h.scope != nil {
		if s := h.view.stream(h.key); s != nil {
			visit(s)
		}
		return
	}
	for s := range h.view.allStreams() {
		visit(s)
	}
}

func (h *handler[K, T]) wait(ctx context.Context) error {
	var unsynced, interrupted error
	h.eachSubscription(func(s *stream[K, T], sub *queue.Subscription[T, *handler[K, T]]) {
		isSkipped := h.scope == nil && !s.run.hasSynced()
		if isSkipped || interrupted != nil {
			return
		}
		interrupted = s.awaitFirstAttempt(ctx, h.isRemoved.Load)
		if interrupted == nil && s.state.Load() == synced {
			interrupted = s.awaitReplay(ctx, sub)
		} else if reason := s.trouble(); reason != nil {
			unsynced = problems.Join(unsynced, h.view.keyError(s.run.key, notSynced(reason)))
		}
	})
	return problems.Join(interrupted, unsynced)
}

func (h *handler[K, T]) resync() {
	h.eachSubscription(func(s *stream[K, T], sub *queue.Subscription[T, *handler[K, T]]) {
		objects := s.lockStore()
		defer objects.RUnlock()
		s.queue.Resync(sub, objects.All)
	})
}

func (h *handler[K, T]) remove() {
	h.isRemoved.Store(true)
	v := h.view
	v.set.mu.Lock()
	v.handlers = slices.DeleteFunc(v.handlers, func(other *handler[K, T]) bool { return other == h })
	v.set.mu.Unlock()
	h.eachSubscription(func(s *stream[K, T], sub *queue.Subscription[T, *handler[K, T]]) {
		_, isFirst := s.queue.Leave(sub, nil)
		if isFirst {
			s.queue.Drop(sub)
		}
		// A call of wait may be blocked on this stream's first attempt, and must see that h is gone.
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Notify()
	})
}
