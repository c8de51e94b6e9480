package controllerruntime

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/lifecycle"
)

// stopReconciles finishes with a tenant that has left: it reconciles its last deletions, removes the
// finalizers that a drain has left, and drops its requests. It is a cleanup of the reconcilers' scope,
// so it runs once the reconciles in flight have returned, and ctx has the stop's deadline. An observer
// would not do, because that could run after the namespace has returned.
func (t *Tenants) stopReconciles(ctx context.Context, tenant *tenantRun) {
	cause := lifecycle.CauseOf(ctx)
	if cause != lifecycle.CauseRemoved && cause != lifecycle.CauseReplaced {
		// The tenant lives on, so its requests wait for its next run.
		return
	}
	// Each step gets a share of the time that is left, so that the cleanup returns before the deadline.
	deadline, _ := ctx.Deadline()
	if len(t.opts.Finalizers) > 0 && lifecycle.IsDraining(ctx) {
		t.reconcileLastDeletions(ctx, tenant, time.Until(deadline)/3)
		t.stripAtStop(ctx, tenant, time.Until(deadline)*3/4)
	} else {
		t.reconcileLastDeletions(ctx, tenant, time.Until(deadline)*3/4)
	}
	if t.group.IsPinned(tenant.name) {
		// The namespace is still reconciled, and the loops that the stop has ended must start again.
		t.replayShared(tenant.name)
		return
	}
	for drop := range t.fairQueues.all {
		drop(tenant.name)
	}
	for c := range t.controllers.all {
		c.forget(tenant.name)
	}
}

// reconcileLastDeletions admits the requests of a stopping tenant that stand for a deletion, and
// blocks until they are reconciled. That takes at most limit, unless a reconcile ignores its context.
func (t *Tenants) reconcileLastDeletions(ctx context.Context, tenant *tenantRun, limit time.Duration) {
	if !t.anyControllerIsWorking() {
		return
	}
	stopCtx, cancel := context.WithTimeoutCause(ctx, limit, lifecycle.CauseOf(ctx))
	tenant.mu.Lock()
	tenant.stopCtx = stopCtx
	tenant.mu.Unlock()

	all, _ := t.group.Collections(tenant.name)
	all = slices.DeleteFunc(all, func(collection caches.Collection) bool { return !collection.IsRequired() })
	var expected []leftover
	for _, collection := range all {
		expected = append(expected, t.expectedDeletions(stopCtx, collection)...)
	}
	tenant.awaitLeftovers(stopCtx, expected, watchLag, func(client.Object) bool { return true })
	t.awaitDeletions(stopCtx, tenant)

	cancel()
	// The wait cannot fail, as its context never ends.
	_ = tenant.awaitIdle(context.WithoutCancel(ctx))
}

// expectedDeletions returns the cached objects that no longer exist. The source's watch may be
// ahead of the cache's, so a namespace can leave before the deletions that made it leave are seen.
func (t *Tenants) expectedDeletions(ctx context.Context, collection caches.Collection) (expected []leftover) {
	isGone := lifecycle.Gone(ctx)
	if !isGone && t.opts.Source == nil {
		// The namespace has only lost its label, which no deletion in it can cause.
		return nil
	}
	cached, _ := collection.Objects()
	exists := map[types.UID]bool{}
	if !isGone && len(cached) > 0 {
		ctx, cancel := context.WithTimeout(ctx, watchLag)
		defer cancel()
		err := collection.EachOnServer(ctx, func(obj metav1.Object) { exists[obj.GetUID()] = true })
		if err != nil {
			return nil
		}
	}
	for _, obj := range cached {
		if !exists[obj.GetUID()] {
			expected = append(expected, newLeftover(collection, obj))
		}
	}
	return expected
}
