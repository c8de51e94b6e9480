package controllerruntime

import (
	"context"
	"errors"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/lifecycle"
)

// Changes returns a source for a controller's WatchesRawSource. It enqueues what requests returns
// for a namespace, once the cache reflects that it has joined or left, on whichever replica. At
// first it does so for each that has already joined, or for "" if none has. It may fire more than
// once for a change.
//
// A request whose reconcile has listed across namespaces runs again without it. Use it for a
// result that no object's event would ask for, as when the last tenant left while the operator
// was down. The requests of a namespace that has left are dropped, so return one that has no
// namespace, or a pinned one.
func Changes[R comparable](t *Tenants, requests func(namespace string) []R) source.TypedSource[R] {
	return source.TypedFunc[R](func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
		if _, err := t.firstCache(); err != nil {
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
		context.AfterFunc(ctx, t.listeners.add(fire))
		hasFired := false
		for namespace, tenant := range t.running.All() {
			if tenant.hasJoined.Load() {
				fire(namespace)
				hasFired = true
			}
		}
		if !hasFired {
			fire("")
		}
		return nil
	})
}

// observe follows the Lifecycle's events.
func (t *Tenants) observe(e lifecycle.Event[string]) {
	t.progress.Notify()
	was, is := e.Old, e.New
	tenant, isRunning := t.running.Get(e.Key)
	if isRunning && was.Draining && !is.Draining && is.Cause == 0 {
		t.undoDrain(tenant)
	}
	if isRunning && is.Terminating && !was.Terminating {
		t.onTerminating(tenant)
	}
	if isRunning && e.Subscriber == CacheSubscriber && is.Err != nil {
		t.updateUnserved(tenant)
	}
	if hasLeft(e) || was.Draining != is.Draining || was.Terminating != is.Terminating || was.Held != is.Held {
		t.changed.Add(e.Key)
	}
}

// hasLeft is true once a namespace's cache has stopped, or its stop is stuck. The key
// itself may stay Stopping for long after that, while its departure is retried.
func hasLeft(e lifecycle.Event[string]) bool {
	s := e.New
	switch {
	case s.Cause == lifecycle.CauseShutdown:
		return false
	case e.Subscriber == CacheSubscriber:
		return s.Phase == lifecycle.Stopped
	}
	return e.Subscriber == "" && s.Phase == lifecycle.Stopping && s.Stuck
}

// announceJoin first waits for the kinds that do not hold up a namespace's start, or for ctx to end.
func (t *Tenants) announceJoin(ctx context.Context, tenant *tenantRun) {
	all, _ := t.group.Collections(tenant.name)
	for _, s := range all {
		if s.FollowsTenant() {
			s.Await(ctx)
		}
	}
	if ctx.Err() == nil {
		tenant.hasJoined.Store(true)
		t.changed.Add(tenant.name)
	}
}

// onKindSynced is told of a kind that syncs late, and gets "" for one that follows no tenant.
func (t *Tenants) onKindSynced(namespace string) {
	if tenant, ok := t.running.Get(namespace); namespace == "" || ok && tenant.hasJoined.Load() {
		t.changed.Add(namespace)
	}
}

// announce tells all that depends on the tenants that a namespace has changed.
func (t *Tenants) announceChange(_ context.Context, namespace string) error {
	if tenant, ok := t.running.Get(namespace); ok {
		t.updateUnserved(tenant)
		t.markIfHealthy(tenant)
	}
	t.holdups.clear(t.lifecycle, namespace)
	for c := range t.controllers.all {
		c.requeueListingRequests()
	}
	if namespace == "" {
		return nil
	}
	t.wake(namespace)
	for fire := range t.listeners.all {
		fire(namespace)
	}
	return nil
}
