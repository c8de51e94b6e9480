package controllerruntime

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/source"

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
			if e.Subscriber == "" && e.New.Cause != lifecycle.CauseShutdown && changesReads(e) {
				fire(e.Key)
			}
		})
		c.crew.run(func(cacheCtx context.Context) {
			defer stopListening()
			defer stopObserving()
			select {
			case <-ctx.Done():
			case <-cacheCtx.Done():
			}
		})
		for _, scope := range t.scopes.All() {
			t.announceJoin(scope, fire)
		}
		return nil
	})
}

// changesReads is true of a stop that is over or stuck, and of a kind that syncs late.
func changesReads(e lifecycle.Event[string]) bool {
	return e.New.Phase == lifecycle.Stopped || e.New.Phase == lifecycle.Stopping && e.New.Stuck ||
		e.Old.Phase == lifecycle.Degraded && e.New.Phase == lifecycle.Active
}

// announceJoin first waits for the kinds that do not hold up a namespace's start.
func (t *Tenants) announceJoin(scope *lifecycle.Scope[string], fire func(string)) {
	scope.Go(func(ctx context.Context) error {
		for _, c := range *t.caches.Load() {
			for _, k := range c.informers() {
				if p := k.parts.Load(); p != nil && p.tenants != nil {
					_ = p.tenants.view.Wait(ctx, scope.Key()) // one that fails makes the namespace Degraded
				}
			}
		}
		if ctx.Err() == nil {
			fire(scope.Key())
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
