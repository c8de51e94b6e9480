package controllerruntime

import (
	"context"
	"errors"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/lifecycle"
)

// Changes returns a source for a controller's WatchesRawSource. Whenever a namespace has joined or
// left, on whichever replica, and the cache reflects that, the source calls requests with the
// namespace and enqueues the result. When the controller starts, it does so for each namespace that
// has already joined, or for "" if none has. It may fire more than once for a change.
//
// A request whose reconcile has listed across namespaces runs again without this source. Use it for a
// result that no object's event would ask for, as when the last tenant left while the operator was
// down. The requests of a namespace that has left are dropped, so return a request that has no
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
		removeListener := t.listeners.add(fire)
		context.AfterFunc(ctx, removeListener)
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

// observe receives the Lifecycle's events. It passes them on to the tenant if that runs, and queues an
// announcement if the event changes what a List over all namespaces needs.
func (t *Tenants) observe(e lifecycle.Event[string]) {
	t.progress.Notify()
	was, is := e.Old, e.New
	if tenant, isRunning := t.running.Get(e.Key); isRunning {
		isDrainCalledOff := was.Draining && !is.Draining && is.Cause == 0
		if isDrainCalledOff {
			t.undoDrain(tenant)
		}
		if is.Terminating && !was.Terminating {
			t.onTerminating(tenant)
		}
		if e.Subscriber == CacheSubscriber && is.Err != nil {
			t.updateUnserved(tenant)
		}
	}
	hasDepartureChanged := was.Draining != is.Draining || was.Terminating != is.Terminating || was.Held != is.Held
	if hasLeft(e) || hasDepartureChanged {
		t.changed.Add(e.Key)
	}
}

// hasLeft reports whether e says that a namespace's cache has stopped, or that its stop is stuck,
// other than at shutdown. It does not wait for the key to be Stopped, because the key stays Stopping
// for as long as its departure is retried.
func hasLeft(e lifecycle.Event[string]) bool {
	status := e.New
	switch {
	case status.Cause == lifecycle.CauseShutdown:
		return false
	case e.Subscriber == CacheSubscriber:
		return status.Phase == lifecycle.Stopped
	}
	return e.Subscriber == "" && status.Phase == lifecycle.Stopping && status.Stuck
}

// announceJoin queues the announcement that a tenant has joined. It first blocks until each of the
// tenant's kinds has synced or failed, since those that are only read have not held up its start. It
// announces nothing if ctx ends first.
func (t *Tenants) announceJoin(ctx context.Context, tenant *tenantRun) {
	all, _ := t.group.Collections(tenant.name)
	for _, collection := range all {
		if collection.FollowsTenant() {
			collection.Await(ctx)
		}
	}
	if ctx.Err() == nil {
		tenant.hasJoined.Store(true)
		t.changed.Add(tenant.name)
	}
}

// onKindSynced queues an announcement when a kind syncs after its tenant has joined. namespace is ""
// for a kind that does not follow the tenants. It runs under a lock of the cache, and must not block.
func (t *Tenants) onKindSynced(namespace string) {
	tenant, isRunning := t.running.Get(namespace)
	hasJoined := isRunning && tenant.hasJoined.Load()
	if namespace == "" || hasJoined {
		t.changed.Add(namespace)
	}
}

// announceChange is the worker of the queue t.changed. It brings the tenant's status up to date, and
// queues the requests that the change concerns: those that have listed across namespaces, those that
// are parked for the namespace, and those of the sources from Changes.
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
