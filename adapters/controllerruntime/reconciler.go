package controllerruntime

import (
	"context"
	"errors"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/lifecycle"
)

// A request for a namespace that is starting waits as long again as it has been.
const (
	shortestRequeue = 10 * time.Millisecond
	longestRequeue  = 30 * time.Second
)

// A replica keeps so many of another's requests in its queue, in case it takes over.
// Those that come from the cache need no keeping, as a takeover replays them.
const (
	mostKept  = 256
	keptAgain = 2 * time.Second
)

// namespaceKey finds the namespace of a reconcile in its context.
type namespaceKey struct{}

// Wrap ties r to the life of each request's namespace. It drops the requests of
// namespaces that have left, and requeues those of namespaces that are still
// starting. A namespace's stop cancels its reconciles in flight, and waits for them.
//
// Requests without a namespace pass through. So do those of a namespace that
// cache.Options pin, and those of any namespace if a kind is watched in the whole
// cluster. With a sharded source they pass on one replica only: the tenant's holder
// if the namespace is a tenant, and otherwise the holder of shard 0. So under shards,
// do not wrap the reconciler of a controller that has a leader election of its own.
// When shard 0 changes hands, the new holder's handlers receive its objects again.
func (t *Tenants) Wrap(r reconcile.Reconciler) reconcile.Reconciler {
	return WrapTyped(t, requestNamespace, r)
}

func requestNamespace(req reconcile.Request) string { return req.Namespace }

// WrapTyped is [Tenants.Wrap] for a request type of your own. namespaceOf returns ""
// for a request that has none.
func WrapTyped[R comparable](t *Tenants, namespaceOf func(R) string, r reconcile.TypedReconciler[R]) reconcile.TypedReconciler[R] {
	return &wrapped[R]{tenants: t, namespaceOf: namespaceOf, inner: r, kept: [2]map[R]bool{{}, {}}}
}

type wrapped[R comparable] struct {
	tenants     *Tenants
	namespaceOf func(R) string
	inner       reconcile.TypedReconciler[R]

	mu   sync.Mutex
	kept [2]map[R]bool // without and with a namespace, so that no tenant crowds out the first
}

func (w *wrapped[R]) Reconcile(ctx context.Context, req R) (result reconcile.Result, err error) {
	t, namespace := w.tenants, w.namespaceOf(req)
	if _, err := t.firstCache(); err != nil {
		return result, err
	}
	w.mu.Lock()
	delete(w.kept[min(len(namespace), 1)], req)
	w.mu.Unlock()
	if admitted, ok := t.scopes.Get(namespace); ok {
		scope := admitted.scope
		err = scope.Do(ctx, func(ctx context.Context) (err error) {
			defer admitted.enter(ctx)()
			result, err = w.inner.Reconcile(context.WithValue(ctx, namespaceKey{}, namespace), req)
			return err
		})
		if lifecycle.CauseOf(scope.Context()) == 0 {
			return result, err
		}
		if t.isPinned(namespace) {
			return reconcile.Result{RequeueAfter: shortestRequeue}, nil
		}
	}
	if namespace != "" && !t.isPinned(namespace) {
		return t.notRunning(namespace), nil
	}
	return w.reconcileOutsideTenants(ctx, req, namespace)
}

func (w *wrapped[R]) reconcileOutsideTenants(ctx context.Context, req R, namespace string) (result reconcile.Result, err error) {
	t := w.tenants
	call := func(ctx context.Context) { result, err = w.inner.Reconcile(ctx, req) }
	switch desire := t.lifecycle.Desire(namespace); {
	case !t.lead.isSharded():
		call(ctx)
	case desire == lifecycle.Desired:
		return t.notRunning(namespace), nil
	case desire == lifecycle.HeldElsewhere || !t.lead.do(ctx, call):
		return w.keep(req, w.kept[min(len(namespace), 1)]), nil
	}
	if unwatched := (notWatchedError{}); errors.As(err, &unwatched) && unwatched.namespace == namespace { // it was for a tenant that has left
		return t.notRunning(namespace), nil
	}
	return result, err
}

func (w *wrapped[R]) keep(req R, kept map[R]bool) reconcile.Result {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(kept) >= mostKept {
		return reconcile.Result{}
	}
	kept[req] = true
	return reconcile.Result{RequeueAfter: keptAgain}
}

// isPinned reports whether some kind is watched in namespace for another reason
// than that it is a tenant.
func (t *Tenants) isPinned(namespace string) bool {
	return t.anyCache(func(c *tenantCache) bool { return c.pinned[namespace] || c.wholeCluster })
}

func (t *Tenants) notRunning(namespace string) reconcile.Result {
	desire := t.lifecycle.Desire(namespace)
	status, _ := t.lifecycle.Status(namespace)
	switch {
	case desire == lifecycle.Desired && status.Phase != lifecycle.Stopping && t.anyCache(func(c *tenantCache) bool { return c.canRead(namespace) }):
		// Handlers receive a namespace's objects just before its reconciles are admitted.
		return reconcile.Result{RequeueAfter: shortestRequeue}
	case desire == lifecycle.Desired:
		return reconcile.Result{RequeueAfter: min(max(time.Since(status.Since), shortestRequeue), longestRequeue)}
	case desire == lifecycle.Unknown && !t.lifecycle.Health().ShutDown:
		return reconcile.Result{RequeueAfter: time.Second}
	}
	return reconcile.Result{}
}

func (t *Tenants) admitReconciles(_ context.Context, scope *lifecycle.Scope[string]) error {
	t.scopes.Put(scope, &admission{scope: scope})
	// Here and not in an observer, which could run after the namespace has returned.
	scope.Defer(func(ctx context.Context) error {
		if lifecycle.CauseOf(ctx) != lifecycle.CauseFailed && !t.isPinned(scope.Key()) {
			t.queues.notify(scope.Key())
		}
		return nil
	})
	if t.lead.isSharded() && t.isPinned(scope.Key()) {
		t.replayFixed(scope.Key())
	}
	if len(t.changes.all()) > 0 {
		t.announceJoin(scope, t.changes.notify)
	}
	return nil
}
