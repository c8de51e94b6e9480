package controllerruntime

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
)

// Wrap returns a reconciler that calls r only while the request's namespace runs as a tenant.
// [Tenants.NewManager] wraps every controller's reconciler, and [Tenants.Wire] that of an unmanaged
// one, so call Wrap only if they return an error that asks for it. Wrapping twice does no harm.
//
// The requests of a namespace that is no tenant are dropped, and those of one that is starting
// wait. A tenant's stop cancels the contexts of its reconciles, and waits for those in flight.
//
// Requests without a namespace pass through, and so do those of a namespace that cache.Options
// pin. With shards they pass on one replica only: the tenant's holder if the namespace is a
// tenant, and otherwise the holder of shard 0.
func (t *Tenants) Wrap(r reconcile.Reconciler) reconcile.Reconciler {
	return WrapTyped(t, requestNamespace, r)
}

func requestNamespace(req reconcile.Request) string { return req.Namespace }

// WrapTyped is [Tenants.Wrap] for a request type of your own. Give its result to the controller as its
// reconciler, with no other wrapper around it, or the manager refuses the controller. namespaceOf
// returns the namespace that a request is for, or "" if it has none.
func WrapTyped[R comparable](
	t *Tenants, namespaceOf func(R) string, r reconcile.TypedReconciler[R],
) reconcile.TypedReconciler[R] {
	return newWrapped(t, namespaceOf, r)
}

// A wrapped is the reconciler that Wrap and WrapTyped return.
type wrapped[R comparable] struct {
	tenants     *Tenants
	namespaceOf func(R) string
	inner       reconcile.TypedReconciler[R]
	state       *controllerState[R] // nil unless its controller is wired
}

func newWrapped[R comparable](t *Tenants, namespaceOf func(R) string, r reconcile.TypedReconciler[R]) *wrapped[R] {
	return &wrapped[R]{tenants: t, namespaceOf: namespaceOf, inner: r}
}

// Reconcile runs the request in its tenant or outside the tenants, or else postpones or drops it.
func (w *wrapped[R]) Reconcile(ctx context.Context, req R) (reconcile.Result, error) {
	if _, err := w.tenants.firstCache(); err != nil {
		return reconcile.Result{}, err
	}
	a := &attempt[R]{wrapped: w, req: req, namespace: w.namespaceOf(req)}
	if reconcileCallFrom(ctx).isFor(w.tenants, a.namespace) {
		// The reconciler is wrapped twice, and the outer wrapper has admitted the request.
		return w.inner.Reconcile(ctx, req)
	}
	if w.state != nil {
		w.state.listingRequests.begin(req)
	}
	isComplete := a.runInTenant(ctx)
	if !a.hasRun {
		isComplete = a.runOutsideTenants(ctx)
	}
	if !isComplete {
		a.result = reconcile.Result{RequeueAfter: a.postpone()}
		a.err = nil
	}
	if w.state != nil && a.err == nil && a.result.IsZero() {
		w.state.listingRequests.finish(a.namespace, req)
	}
	return a.result, a.err
}

// An attempt is one request on its way to the reconciler.
type attempt[R comparable] struct {
	*wrapped[R]
	req          R
	namespace    string
	hasRun       bool // the reconciler has been called
	awaitsRecord bool // its tenant's record has yet to say that it is served
	result       reconcile.Result
	err          error
}

// runInTenant calls the reconciler if the request's tenant runs and admits it. It reports whether it
// has done so, and the tenant's stop did not cut the reconcile short.
func (a *attempt[R]) runInTenant(ctx context.Context) (isComplete bool) {
	tenant, ok := a.tenants.running.Get(a.namespace)
	if !ok {
		return false
	}
	admitted, serial, ok := a.enter(tenant)
	if !ok {
		return false
	}
	// This is deferred so that a reconciler's panic does not leave the request in flight.
	defer func() { a.leave(tenant, serial, isComplete) }()

	isRecorded := a.tenants.markServed(tenant)
	if stopCtx := admitted.stopCtx; stopCtx != nil {
		// The scope has stopped and runs nothing more, so the reconcile is tied to the stop itself.
		inStop, cancel := signals.Either(withValuesOfStop(ctx, stopCtx), stopCtx)
		defer cancel()
		a.run(inStop, ctx, stopCtx)
		return stopCtx.Err() == nil
	}
	if !isRecorded {
		a.awaitsRecord = true
		return false
	}
	// Do fails only if the scope has stopped, and a.hasRun then stays false.
	_ = admitted.scope.Do(ctx, func(inScope context.Context) error {
		a.run(inScope, ctx, admitted.scope.Context())
		return nil
	})
	return a.hasRun && admitted.scope.Context().Err() == nil
}

// withValuesOfStop returns the context of a reconcile with the values of a tenant's stop, so that
// lifecycle.CauseOf and lifecycle.Gone answer for the tenant. The stop's values come first, because
// ctx has a scope too if the manager runs in one. Only the controller's logger must win over them.
func withValuesOfStop(ctx, stopCtx context.Context) context.Context {
	joined := overlay{Context: ctx, values: context.WithoutCancel(stopCtx)}
	return log.IntoContext(joined, log.FromContext(ctx))
}

// An overlay is a context that ends with the embedded one, and looks in another for its values first.
type overlay struct {
	context.Context
	values context.Context
}

func (c overlay) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// enter counts the request as in flight if the tenant admits it, and the caller must then call leave.
// serial is that of the request's deletion, or zero if it stands for none.
func (a *attempt[R]) enter(tenant *tenantRun) (admitted admission, serial int, ok bool) {
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	d := deletionOf(tenant, a.state, a.req)
	admitted, ok = tenant.admits(d != nil, a.state != nil)
	if ok {
		tenant.inFlight++
		tenant.isClean = false
	}
	if d != nil {
		serial = d.serial
	}
	return admitted, serial, ok
}

// leave ends what enter began, and records the outcome if the request stands for a deletion.
func (a *attempt[R]) leave(tenant *tenantRun, serial int, isComplete bool) {
	needsNoRetry := a.err == nil || errors.Is(a.err, reconcile.TerminalError(nil))
	isDone := isComplete && needsNoRetry
	defer a.tenants.onActivity(tenant)
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	tenant.inFlight--
	if serial != 0 && isComplete && a.err != nil {
		tenant.failure = a.err
	}
	finishDeletionTry(tenant, a.state, a.req, serial, isDone)
}

// runOutsideTenants calls the reconciler if the request needs no tenant, and is this replica's to
// reconcile. It reports whether it has done so, and the loss of shard 0 did not cut the reconcile
// short.
func (a *attempt[R]) runOutsideTenants(ctx context.Context) (isComplete bool) {
	switch a.route() {
	case routeOutsideTenants:
		a.run(ctx, ctx)
		isComplete = true
	case routeToShardZero:
		isComplete = a.tenants.leadership.do(ctx, func(inTerm, term context.Context) { a.run(inTerm, ctx, term) })
	}
	if isComplete && caches.IsNotWatched(a.err, a.namespace) {
		// The request was for a kind that is watched only while the namespace is a tenant, so drop it.
		a.result = reconcile.Result{}
		a.err = nil
	}
	return isComplete
}

// run calls the reconciler, and keeps its outcome in a. The reconciler's context has the values of
// ctx. It outlasts the call, until one of parents ends, unless ctx has a deadline.
func (a *attempt[R]) run(ctx context.Context, parents ...context.Context) {
	a.hasRun = true
	c := &reconcileCall{tenants: a.tenants, namespace: a.namespace}
	if a.state != nil {
		// The closure may outlast the attempt, so it takes only what it needs.
		state, req := a.state, a.req
		c.onList = func() { state.onList(req) }
	}
	ctx, c.cancel = a.tenants.contexts.Outlast(context.WithValue(ctx, reconcileCallKey{}, c), parents...)
	defer func() {
		if failure := c.end(); failure != nil {
			a.result = reconcile.Result{}
			a.err = failure
		}
	}()
	a.result, a.err = a.inner.Reconcile(ctx, a.req)
}
