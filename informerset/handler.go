package informerset

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/queue"
	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/scoped"
	"github.com/tenure/tenure/lifecycle"
)

// An EventType says what happened to an object.
type EventType int

// An object's events are Added, any number of Updated, and then exactly one of
// Deleted and LeftScope. Shutdown sends neither.
const (
	// Added means that the handler has not received the object before.
	Added EventType = iota + 1
	// Updated means that the object changed, or that a resync was asked for.
	Updated
	// Deleted means that the object is gone from the cluster, or no longer
	// matches the Feed's selectors.
	Deleted
	// LeftScope means that the object is no longer watched. It may well still
	// exist, so forget it, but delete nothing that it owns.
	LeftScope
)

// String returns the constant's name.
func (t EventType) String() string {
	if t < Added || t > LeftScope {
		return "EventType(" + strconv.Itoa(int(t)) + ")"
	}
	return [...]string{"Added", "Updated", "Deleted", "LeftScope"}[t-Added]
}

// An Event says what happened to one object.
type Event[K comparable, T metav1.Object] struct {
	Type   EventType
	Key    K
	Object T
	// Old is set for Updated.
	Old T
	// Initial marks an Added for an object that was there before the handler.
	Initial bool
	// Replayed marks an Updated that View.Replay has asked for.
	Replayed bool
	// Cause is set for LeftScope.
	Cause lifecycle.Cause
}

// A Handler receives a View's events: one at a time and in order for each key, and
// concurrently across keys. It may read any View, which can be ahead of the event.
//
// While it blocks, it holds up the View's other handlers in that key, and the key's
// stop; ctx ends when the stop begins. Reads stay current. The key is Degraded once
// a call or a backlog is five seconds old.
//
// A panic marks the key Degraded until the handler gets past a later event of the same
// object. If it panics on several Deleted events, status shows the most recent panic.
//
// A backlog is coalesced once it has been over 1,000 events for a second, and at
// once over 10,000, or over 16 MiB of outdated versions. The handler then skips
// versions of an object, and never learns of one that came and went meanwhile.
type Handler[K comparable, T metav1.Object] func(ctx context.Context, event Event[K, T])

type handler[K comparable, T metav1.Object] struct {
	view        *View[K, T]
	receive     Handler[K, T]
	topic       string
	independent bool
	removed     atomic.Bool
	// Set for a handler of one scope.
	scope *lifecycle.Scope[K]
	key   K
}

func (h *handler[K, T]) Topic() string     { return h.topic }
func (h *handler[K, T]) Independent() bool { return h.independent }

// A Registration is a Handler's place on a View.
type Registration struct {
	handler interface {
		wait(ctx context.Context) error
		resync()
		remove()
	}
}

// Wait blocks until the handler has received the objects of the keys that are up.
// The error names those in which the kind has failed to sync. A handler must
// not wait for a Registration on its own View.
func (r *Registration) Wait(ctx context.Context) error { return r.handler.wait(ctx) }

// Resync sends the handler an Updated for every object. It does not wait.
func (r *Registration) Resync() { r.handler.resync() }

// Remove ends the handler's events, without LeftScope. It does not wait for a
// call in flight; the key's stop still does.
func (r *Registration) Remove() { r.handler.remove() }

// Handle adds a handler for all keys, present and future. It receives the objects
// that are already there first. Handle never blocks.
func (v *View[K, T]) Handle(h Handler[K, T]) *Registration { return v.handle(h, false) }

// HandleIndependently is Handle with a queue of its own, as a client-go informer
// gives each handler. Its calls may overlap with those of the View's other handlers,
// and while it blocks it holds up neither them nor a key's start.
func (v *View[K, T]) HandleIndependently(h Handler[K, T]) *Registration { return v.handle(h, true) }

func (v *View[K, T]) handle(h Handler[K, T], independent bool) *Registration {
	added := v.newHandler(h, "")
	added.independent = independent
	v.set.mu.Lock()
	defer v.set.mu.Unlock()
	v.handlers = append(v.handlers, added)
	for s := range v.allStreams() {
		s.subscribe(added)
	}
	return &Registration{added}
}

// HandleScope adds a handler for scope's key, until scope stops. The handler
// then receives LeftScope for its objects, before the scope's Defers run. The
// subscriber must be registered after the Set, or have called its Start.
// HandleScope never blocks.
func (v *View[K, T]) HandleScope(scope *lifecycle.Scope[K], h Handler[K, T]) (*Registration, error) {
	switch {
	case scope == nil:
		return nil, fmt.Errorf("%s: the Scope is nil", v.topic)
	case h == nil:
		return nil, fmt.Errorf("%s: %w", v.topic, errNilHandler)
	}
	added := v.newHandler(h, " of "+scope.Name())
	added.scope, added.key = scope, v.set.watched(scope.Key())
	var sub *queue.Subscription[T, *handler[K, T]]
	s := v.stream(added.key)
	if s != nil {
		sub = s.subscribe(added)
	}
	if sub == nil {
		return nil, v.unread(added.key)
	}
	scoped.Of(scope).DeferFirst(func(ctx context.Context) error {
		s.detach(ctx, sub, lifecycle.CauseOf(ctx), func(what error) { scope.Report("waiting", what) })
		return nil
	})
	return &Registration{added}, nil
}

// Replay sends every handler an Updated that is marked Replayed, for each of objs that key
// still has. The event holds the object's present version. Replay does not wait.
func (v *View[K, T]) Replay(key K, objs ...T) {
	s, objects := v.lockIfOpen(key)
	if objects == nil {
		return
	}
	defer objects.RUnlock()
	for _, obj := range objs {
		name := store.Name{Namespace: obj.GetNamespace(), Name: obj.GetName()}
		if held, found, _ := objects.Get(name); found {
			s.queue.Repeat(objects.ID(name), held)
		}
	}
}

// Flush blocks until every handler has received key's events so far, or ctx ends. A handler
// must not call it.
func (v *View[K, T]) Flush(ctx context.Context, key K) error {
	s := v.stream(key)
	if s == nil {
		return nil
	}
	return s.queue.Flush(ctx)
}

func (v *View[K, T]) newHandler(h Handler[K, T], owner string) *handler[K, T] {
	topic := fmt.Sprintf("%s handler %d%s", v.topic, v.handlerCount.Add(1), owner)
	return &handler[K, T]{view: v, receive: h, topic: topic}
}

// each calls f for each stream that h is on.
func (h *handler[K, T]) each(f func(*stream[K, T], *queue.Subscription[T, *handler[K, T]])) {
	visit := func(s *stream[K, T]) {
		for _, sub := range s.queue.Subscriptions() {
			if sub.Handler == h {
				f(s, sub)
			}
		}
	}
	if h.scope == nil {
		for s := range h.view.allStreams() {
			visit(s)
		}
	} else if s := h.view.stream(h.key); s != nil {
		visit(s)
	}
}

func (h *handler[K, T]) wait(ctx context.Context) error {
	var unsynced, interrupted error
	h.each(func(s *stream[K, T], sub *queue.Subscription[T, *handler[K, T]]) {
		if interrupted != nil || h.scope == nil && !s.run.isOpen() {
			return
		}
		interrupted = s.awaitFirstAttempt(ctx, h.removed.Load)
		if interrupted == nil && s.state.Load() == synced {
			interrupted = s.awaitReplay(ctx, sub)
		} else if reason := s.trouble(); reason != nil {
			unsynced = problems.Join(unsynced, h.view.keyError(s.run.key, notSynced(reason)))
		}
	})
	return problems.Join(interrupted, unsynced)
}

func (h *handler[K, T]) resync() {
	h.each(func(s *stream[K, T], sub *queue.Subscription[T, *handler[K, T]]) {
		objects := s.read()
		defer objects.RUnlock()
		s.queue.Resync(sub, objects.All)
	})
}

func (h *handler[K, T]) remove() {
	h.removed.Store(true)
	v := h.view
	v.set.mu.Lock()
	v.handlers = slices.DeleteFunc(v.handlers, func(other *handler[K, T]) bool { return other == h })
	v.set.mu.Unlock()
	h.each(func(s *stream[K, T], sub *queue.Subscription[T, *handler[K, T]]) {
		if _, first := s.queue.Leave(sub, nil); first {
			s.queue.Drop(sub)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Notify() // for wait
	})
}
