package controllerruntime

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// These are the delays of a request that no event will bring back.
const (
	shortestRequeue = 10 * time.Millisecond
	recordRequeue   = 250 * time.Millisecond
	startingRequeue = time.Second
	unknownRequeue  = 5 * time.Second
)

// Wrap ties r to the life of each request's namespace. [Tenants.NewManager] does that for every
// controller, and [Tenants.Wire] for others, so it is needed only where they fail. Wrapping twice does no harm.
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

// WrapTyped is [Tenants.Wrap] for a request type of your own, and every controller of such a type
// needs it as its outermost reconciler. namespaceOf returns "" for a request that has none.
func WrapTyped[R comparable](t *Tenants, namespaceOf func(R) string, r reconcile.TypedReconciler[R]) reconcile.TypedReconciler[R] {
	return newWrapped(t, namespaceOf, r)
}

type wrapped[R comparable] struct {
	tenants     *Tenants
	namespaceOf func(R) string
	inner       reconcile.TypedReconciler[R]
	state       *controllerState[R] // nil unless the Tenants' manager has wired it
}

func newWrapped[R comparable](t *Tenants, namespaceOf func(R) string, r reconcile.TypedReconciler[R]) *wrapped[R] {
	return &wrapped[R]{tenants: t, namespaceOf: namespaceOf, inner: r}
}

func (w *wrapped[R]) Reconcile(ctx context.Context, req R) (reconcile.Result, error) {
	if _, err := w.tenants.firstCache(); err != nil {
		return reconcile.Result{}, err
	}
	a := &attempt[R]{wrapped: w, req: req, namespace: w.namespaceOf(req)}
	if outer := reconcileCallFrom(ctx); outer.isFor(w.tenants, a.namespace) {
		return w.inner.Reconcile(ctx, req)
	}
	if w.state != nil {
		w.state.listingRequests.begin(req)
	}
	if !a.runInTenant(ctx) && !a.runOutsideTenants(ctx) {
		a.result, a.err = reconcile.Result{RequeueAfter: a.postpone()}, nil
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
	hasRun       bool
	awaitsRecord bool // its tenant's record has yet to say that it is served
	result       reconcile.Result
	err          error
}

// runInTenant reports whether the request has been reconciled as a tenant's, and was not cut short.
func (a *attempt[R]) runInTenant(ctx context.Context) (isComplete bool) {
	tenant, ok := a.tenants.running.Get(a.namespace)
	if !ok {
		return false
	}
	p, serial, ok := a.enter(tenant)
	if !ok {
		return false
	}
	defer func() { a.leave(tenant, serial, isComplete) }() // also after a panic
	if !a.tenants.markServed(tenant) && p.stopCtx == nil {
		a.awaitsRecord = true
		return false
	}

	if p.stopCtx != nil {
		bound, cancel := signals.Either(withFallback{ctx, context.WithoutCancel(p.stopCtx)}, p.stopCtx)
		defer cancel()
		a.run(bound, ctx, p.stopCtx)
		return p.stopCtx.Err() == nil
	}
	_ = p.scope.Do(ctx, func(inScope context.Context) error { // it fails only if the scope has stopped
		a.run(inScope, ctx, p.scope.Context())
		return nil
	})
	return a.hasRun && p.scope.Context().Err() == nil
}

// withFallback gives a reconcile in a tenant's stop the values of that stop, so that
// lifecycle.CauseOf and lifecycle.Gone answer for the tenant.
type withFallback struct {
	context.Context
	fallback context.Context
}

func (c withFallback) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.fallback.Value(key)
}

// enter also returns the serial of the request's mark, or zero if it is no deletion.
func (a *attempt[R]) enter(tenant *tenantRun) (p admission, serial int, ok bool) {
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	m := deletionOf(tenant, a.state, a.req)
	p, ok = tenant.admits(m != nil, a.state != nil)
	if ok {
		tenant.inFlight++
		tenant.isClean = false
	}
	if m != nil {
		serial = m.serial
	}
	return p, serial, ok
}

func (a *attempt[R]) leave(tenant *tenantRun, serial int, isComplete bool) {
	isDone := isComplete && (a.err == nil || errors.Is(a.err, reconcile.TerminalError(nil)))
	defer a.tenants.onActivity(tenant)
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	tenant.inFlight--
	if serial != 0 && isComplete && a.err != nil {
		tenant.failure = a.err
	}
	finishDeletionTry(tenant, a.state, a.req, serial, isDone)
}

// runOutsideTenants is runInTenant for a request that needs no tenant.
func (a *attempt[R]) runOutsideTenants(ctx context.Context) (isComplete bool) {
	if a.hasRun {
		return false
	}
	switch a.route() {
	case routeOutsideTenants:
		a.run(ctx, ctx)
		isComplete = true
	case routeToShardZero:
		isComplete = a.tenants.leadership.do(ctx, func(inTerm, term context.Context) { a.run(inTerm, ctx, term) })
	}
	if isComplete && caches.IsNotWatched(a.err, a.namespace) { // it was for a kind of a tenant that has left
		a.result, a.err = reconcile.Result{}, nil
	}
	return isComplete
}

// run calls the reconciler with the values of ctx, in a context that lasts until a parent ends.
func (a *attempt[R]) run(ctx context.Context, parents ...context.Context) {
	a.hasRun = true
	c := &reconcileCall{tenants: a.tenants, namespace: a.namespace}
	if state, req := a.state, a.req; state != nil {
		c.onList = func() { state.onList(req) }
	}
	ctx, c.cancel = a.tenants.contexts.Outlast(context.WithValue(ctx, reconcileCallKey{}, c), parents...)
	defer func() {
		if failure := c.end(); failure != nil {
			a.result, a.err = reconcile.Result{}, failure
		}
	}()
	a.result, a.err = a.inner.Reconcile(ctx, a.req)
}

// A route says what becomes of a request now.
type route int

const (
	routeToTenant       route = iota
	routeOutsideTenants       // it runs outside the tenants
	routeToShardZero          // the same, and this replica holds that shard
	routeToParking            // it waits for a change of its namespace, or of shard 0
	routeUnknown              // it is not known whether its namespace is a tenant
	routeToDrop
)

func (a *attempt[R]) route() route {
	t := a.tenants
	if tenant, ok := t.running.Get(a.namespace); ok {
		tenant.mu.Lock()
		_, admits := tenant.admits(deletionOf(tenant, a.state, a.req) != nil, a.state != nil)
		tenant.mu.Unlock()
		if admits {
			return routeToTenant
		}
		if tenant.isDraining() && tenant.cache.Context().Err() == nil {
			return routeToParking
		}
	}
	needsNoTenant := a.namespace == "" || t.group.IsPinned(a.namespace)
	if needsNoTenant && !t.leadership.isSharded() {
		return routeOutsideTenants
	}
	// An elected controller runs on one replica, and so must do the work of all shards.
	isElected := a.state != nil && a.state.elected && t.leadership.isSharded()
	switch desire := t.lifecycle.Desire(a.namespace); {
	case isElected && (needsNoTenant || desire == lifecycle.HeldElsewhere):
		return routeOutsideTenants
	case desire == lifecycle.Desired || desire == lifecycle.HeldElsewhere:
		return routeToParking
	case needsNoTenant && t.leadership.isLeading():
		return routeToShardZero
	case needsNoTenant:
		return routeToParking
	case desire == lifecycle.Unknown && !t.lifecycle.Health().ShutDown:
		return routeUnknown
	}
	return routeToDrop
}

// postpone deals with a request that has not been reconciled to its end, and returns the delay
// after which the controller must queue it again, or zero.
func (a *attempt[R]) postpone() time.Duration {
	if a.awaitsRecord {
		return recordRequeue
	}
	switch a.route() {
	case routeToDrop:
		return 0
	case routeUnknown:
		return unknownRequeue
	case routeToParking:
	default: // its route has changed just now
		return shortestRequeue
	}
	if a.state == nil {
		return a.pollDelay()
	}
	a.state.park(a.namespace, a.req)
	if a.route() != routeToParking { // the change came before the request was parked
		a.state.wake(a.namespace)
	}
	return 0
}

// pollDelay is for a controller whose queue is out of reach. A request for a namespace that is
// starting waits as long again as it has been.
func (a *attempt[R]) pollDelay() time.Duration {
	status, _ := a.tenants.lifecycle.Status(a.namespace)
	if !status.Desired {
		return unknownRequeue
	}
	return min(max(time.Since(status.Since), shortestRequeue), startingRequeue)
}
