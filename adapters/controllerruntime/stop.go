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

// stopReconciles runs once those in flight have returned. It is a cleanup, and not an observer,
// which could run after the namespace has returned.
func (t *Tenants) stopReconciles(ctx context.Context, tenant *tenantRun) {
	if lifecycle.CauseOf(ctx) != lifecycle.CauseRemoved && lifecycle.CauseOf(ctx) != lifecycle.CauseReplaced {
		return // the tenant lives on, so its requests wait for it
	}
	deadline, _ := ctx.Deadline()
	if len(t.opts.Finalizers) > 0 && lifecycle.IsDraining(ctx) {
		t.reconcileLastDeletions(ctx, tenant, time.Until(deadline)/3)
		t.stripAtStop(ctx, tenant, time.Until(deadline)*3/4)
	} else {
		t.reconcileLastDeletions(ctx, tenant, time.Until(deadline)*3/4)
	}
	if t.group.IsPinned(tenant.name) { // its reconciles go on, and must start their loops again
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

// reconcileLastDeletions blocks for at most limit, unless a reconcile ignores its context.
func (t *Tenants) reconcileLastDeletions(ctx context.Context, tenant *tenantRun, limit time.Duration) {
	if !t.anyControllerIsWorking() {
		return
	}
	stopCtx, cancel := context.WithTimeoutCause(ctx, limit, lifecycle.CauseOf(ctx))
	tenant.mu.Lock()
	tenant.stopCtx = stopCtx
	tenant.mu.Unlock()

	all, _ := t.group.Collections(tenant.name)
	all = slices.DeleteFunc(all, func(s caches.Collection) bool { return !s.IsRequired() })
	var expected []leftover
	for _, s := range all {
		expected = append(expected, t.expectedDeletions(stopCtx, s)...)
	}
	tenant.awaitLeftovers(stopCtx, expected, watchLag, func(client.Object) bool { return true })
	t.awaitDeletions(stopCtx, tenant)

	cancel()
	_ = tenant.awaitIdle(context.WithoutCancel(ctx)) // its context cannot end
}

// expectedDeletions returns the cached objects that no longer exist. The source's watch may be
// ahead of the cache's, so a namespace can leave before the deletions that made it leave are seen.
func (t *Tenants) expectedDeletions(ctx context.Context, s caches.Collection) (expected []leftover) {
	isGone := lifecycle.Gone(ctx)
	if !isGone && t.opts.Source == nil { // it has only lost its label
		return nil
	}
	cached, _ := s.Objects()
	exists := map[types.UID]bool{}
	if !isGone && len(cached) > 0 {
		ctx, cancel := context.WithTimeout(ctx, watchLag)
		defer cancel()
		if s.EachOnServer(ctx, func(obj metav1.Object) { exists[obj.GetUID()] = true }) != nil {
			return nil
		}
	}
	for _, obj := range cached {
		if !exists[obj.GetUID()] {
			expected = append(expected, leftover{s, obj.GetName(), obj.GetUID()})
		}
	}
	return expected
}
