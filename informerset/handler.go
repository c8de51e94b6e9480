package informerset

import (
	"context"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/queue"
	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/scoped"
	"github.com/tenure/tenure/lifecycle"
)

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
// A backlog is coalesced once it has had over 1,000 events for a second. It is coalesced at once if
// it has over 10,000, or holds over 16 MiB of outdated versions. The handler then skips versions of
// an object, and receives nothing of an object that came and went meanwhile.
type Handler[K comparable, T metav1.Object] func(ctx context.Context, event Event[K, T])

// A handler is a Handler that has been added to a View. It implements queue.Handler.
type handler[K comparable, T metav1.Object] struct {
	view          *View[K, T]
	receive       Handler[K, T]
	topic         string // its name in status
	isIndependent bool
	isRemoved     atomic.Bool

	// These are set only by HandleScope.
	scope *lifecycle.Scope[K]
	key   K
}

func (h *handler[K, T]) Topic() string     { return h.topic }
func (h *handler[K, T]) Independent() bool { return h.isIndependent }

// Handle adds a handler for all keys, present and future. In each key, it first receives an Added
// for each object that is already there, and a key's start waits for that. Handle never blocks.
func (v *View[K, T]) Handle(h Handler[K, T]) *Registration { return v.handle(h, false) }

// HandleIndependently is Handle with a queue of its own, as a client-go informer
// gives each handler. Its calls may overlap with those of the View's other handlers,
// and while it blocks it holds up neither them nor a key's start.
func (v *View[K, T]) HandleIndependently(h Handler[K, T]) *Registration { return v.handle(h, true) }

func (v *View[K, T]) handle(h Handler[K, T], isIndependent bool) *Registration {
	added := v.newHandler(h, "")
	added.isIndependent = isIndependent
	v.set.mu.Lock()
	defer v.set.mu.Unlock()
	v.handlers = append(v.handlers, added)
	for s := range v.allStreams() {
		s.subscribe(added)
	}
	return &Registration{added}
}

// HandleScope adds a handler for scope's key, until scope stops. The handler then receives
// LeftScope for its objects, before the scope's Defers run. HandleScope never blocks.
//
// The subscriber must be registered after the Set, or have called its Start. Otherwise the key may
// not be running in the Set, and the error is then that of a read.
func (v *View[K, T]) HandleScope(scope *lifecycle.Scope[K], h Handler[K, T]) (*Registration, error) {
	switch {
	case scope == nil:
		return nil, fmt.Errorf("%s: the Scope is nil", v.topic)
	case h == nil:
		return nil, fmt.Errorf("%s: %w", v.topic, errNilHandler)
	}
	added := v.newHandler(h, " of "+scope.Name())
	added.scope = scope
	added.key = v.set.watchedKey(scope.Key())
	var sub *queue.Subscription[T, *handler[K, T]]
	s := v.stream(added.key)
	if s != nil {
		sub = s.subscribe(added)
	}
	if sub == nil {
		return nil, v.readError(added.key)
	}
	scoped.Of(scope).DeferFirst(func(ctx context.Context) error {
		s.detach(ctx, sub, lifecycle.CauseOf(ctx), func(what error) { scope.Report("waiting", what) })
		return nil
	})
	return &Registration{added}, nil
}

// Replay makes every handler receive objs again, as when something else that they depend on has
// changed. Only the namespace and name of each are used. The event is an Updated that is marked
// Replayed, with the cached version as both Object and Old.
//
// Replay skips an object that key no longer has, and does nothing if key cannot be read. It does
// not wait for the handlers. Call Flush for that.
func (v *View[K, T]) Replay(key K, objs ...T) {
	s, objects := v.lockIfReadable(key)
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

// Flush blocks until every handler has returned from the events that are queued for key now. Later
// events do not prolong the wait. It returns nil at once if key does not run, and as soon as it
// stops, so its only error is that of ctx. A handler must not call it, because it would wait for
// itself.
func (v *View[K, T]) Flush(ctx context.Context, key K) error {
	s := v.stream(key)
	if s == nil {
		return nil
	}
	return s.queue.Flush(ctx)
}

// newHandler returns a handler with the next number. owner is appended to its name in status.
func (v *View[K, T]) newHandler(h Handler[K, T], owner string) *handler[K, T] {
	topic := fmt.Sprintf("%s handler %d%s", v.topic, v.handlerCount.Add(1), owner)
	return &handler[K, T]{view: v, receive: h, topic: topic}
}
