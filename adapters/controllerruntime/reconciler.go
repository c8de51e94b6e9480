package controllerruntime

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A request for a namespace that is starting waits as long again as it has been.
const (
	shortestRequeue = 10 * time.Millisecond
	longestRequeue  = 30 * time.Second
)

// namespaceKey finds the namespace of a reconcile in its context.
type namespaceKey struct{}

// Wrap ties r to the life of each request's namespace. It drops the requests of
// namespaces that have left, and requeues those of namespaces that are still
// starting. A namespace's stop cancels its reconciles in flight, and waits for
// them. Requests without a namespace pass through, as do those of a namespace that
// cache.Options pin, and of any that is no tenant if a kind is watched in the whole
// cluster.
func (t *Tenants) Wrap(r reconcile.Reconciler) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, req reconcile.Request) (result reconcile.Result, err error) {
		if req.Namespace == "" {
			return r.Reconcile(ctx, req)
		}
		if scope, ok := t.scopes.Get(req.Namespace); ok {
			err = scope.Do(ctx, func(ctx context.Context) (err error) {
				result, err = r.Reconcile(context.WithValue(ctx, namespaceKey{}, req.Namespace), req)
				return err
			})
			if lifecycle.CauseOf(scope.Context()) == 0 {
				return result, err
			}
			if t.isPinned(req.Namespace) {
				return reconcile.Result{RequeueAfter: shortestRequeue}, nil
			}
		}
		if !t.isPinned(req.Namespace) {
			return t.notRunning(req.Namespace), nil
		}
		result, err = r.Reconcile(ctx, req)
		if errors.Is(err, informerset.ErrNotWatched) { // it was for a kind of a tenant that has left
			return t.notRunning(req.Namespace), nil
		}
		return result, err
	})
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
		// Handlers hear a namespace's objects just before its reconciles are admitted.
		return reconcile.Result{RequeueAfter: shortestRequeue}
	case desire == lifecycle.Desired:
		return reconcile.Result{RequeueAfter: min(max(time.Since(status.Since), shortestRequeue), longestRequeue)}
	case desire == lifecycle.Unknown && !t.lifecycle.Health().ShutDown:
		return reconcile.Result{RequeueAfter: time.Second}
	}
	return reconcile.Result{}
}

func (t *Tenants) admitReconciles(_ context.Context, scope *lifecycle.Scope[string]) error {
	t.scopes.Put(scope, scope)
	return nil
}
