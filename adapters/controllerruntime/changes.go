package controllerruntime

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// Changes returns a source for a controller's WatchesRawSource. It enqueues what
// requests returns for a namespace, once the cache reflects that it has joined or left,
// and at first for each that has already joined. It may fire more than once for a change.
//
// Use it for something that is built from all tenants. Wrap drops the requests of a
// namespace that has left, so return one that has no namespace, or a pinned one.
func Changes[R comparable](t *Tenants, requests func(namespace string) []R) source.TypedSource[R] {
	return source.TypedFunc[R](func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
		c, err := t.firstCache()
		if err != nil {
			return err
		}
		if requests == nil {
			return errors.New("controllerruntime: the function given to Changes is nil")
		}
		fire := func(namespace string) {
			for _, req := range requests(namespace) {
				queue.Add(req)
			}
		}
		stopListening := t.changes.add(fire)
		stopObserving := t.lifecycle.Observe(func(e lifecycle.Event[string]) {
			if hasLeft(e) {
				fire(e.Key)
			}
		})
		c.goroutines.run(func(cacheCtx context.Context) {
			defer stopListening()
			defer stopObserving()
			select {
			case <-ctx.Done():
			case <-cacheCtx.Done():
			}
		})
		for _, admitted := range t.scopes.All() {
			t.announceJoin(admitted.scope, fire)
		}
		return nil
	})
}

// hasLeft is true once a namespace's cache has stopped, or its stop is stuck. The key
// itself may stay Stopping for long after that, while its departure is retried.
func hasLeft(e lifecycle.Event[string]) bool {
	s := e.New
	if e.Subscriber == CacheSubscriber {
		return s.Cause != lifecycle.CauseShutdown && s.Phase == lifecycle.Stopped
	}
	return e.Subscriber == "" && s.Cause != lifecycle.CauseShutdown && s.Phase == lifecycle.Stopping && s.Stuck
}

// announceJoin first waits for the kinds that do not hold up a namespace's start. It
// fires again when one that had failed syncs.
func (t *Tenants) announceJoin(scope *lifecycle.Scope[string], fire func(string)) {
	scope.Go(func(ctx context.Context) error {
		var unsynced []*part
		for _, c := range *t.caches.Load() {
			for _, k := range c.informers() {
				if p := k.parts.Load(); p != nil && p.tenants != nil {
					unsynced = append(unsynced, p.tenants)
				}
			}
		}
		for pause, before := shortestRequeue, -1; before != 0 && sleep(ctx, pause); pause = min(2*pause, 5*time.Second) {
			unsynced = slices.DeleteFunc(unsynced, func(p *part) bool {
				return !errors.Is(p.view.Wait(ctx, scope.Key()), informerset.ErrNotSynced)
			})
			if len(unsynced) != before && ctx.Err() == nil {
				fire(scope.Key())
			}
			before = len(unsynced)
		}
		return nil
	})
}

// listeners are functions that come and go. None is called under the lock.
type listeners[T any] struct {
	mu    sync.Mutex
	funcs map[*func(T)]bool
}

func (l *listeners[T]) add(f func(T)) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.funcs == nil {
		l.funcs = map[*func(T)]bool{}
	}
	l.funcs[&f] = true
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.funcs, &f)
	}
}

func (l *listeners[T]) all() []*func(T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.funcs))
}

func (l *listeners[T]) notify(value T) {
	for _, f := range l.all() {
		(*f)(value)
	}
}
