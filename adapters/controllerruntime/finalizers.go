package controllerruntime

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
)

// stripRetryDelay is the pause after a failure to remove finalizers at a stop. It is short, because
// the stop waits for the retries.
const stripRetryDelay = 500 * time.Millisecond

// drainFinalizers removes Options.Finalizers from a deselected namespace. It is the offboard source's
// Drain.
func (t *Tenants) drainFinalizers(ctx context.Context, namespace string) error {
	if tenant, isRunning := t.running.Get(namespace); isRunning {
		t.noteCachedFinalizers(tenant)
	}
	d := t.newStrippingDrain(namespace)
	if err := d.run(ctx); err != nil {
		return err
	}
	t.logDrained(d.tenant)
	d.tenant.mu.Lock()
	defer d.tenant.mu.Unlock()
	d.tenant.isClean = true
	return nil
}

// newStrippingDrain returns a drain that removes Options.Finalizers itself. It leaves out the kinds
// that are pinned in namespace, because their reconciles go on.
func (t *Tenants) newStrippingDrain(namespace string) *drain {
	d := &drain{tenants: t, namespace: namespace, finalizers: t.opts.Finalizers, strips: true}
	d.collections = func(context.Context) ([]caches.Collection, error) {
		all, err := t.finalizerCollections(namespace)
		return slices.DeleteFunc(all, caches.Collection.IsPinned), err
	}
	return d
}

// awaitFinalized blocks until the reconcilers have removed Options.Finalizers from a terminating
// namespace. It is the default of rights.Options.Finished.
func (t *Tenants) awaitFinalized(ctx context.Context, namespace string) error {
	d := &drain{tenants: t, namespace: namespace, finalizers: t.opts.Finalizers, isTerminating: true}
	d.collections = func(context.Context) ([]caches.Collection, error) { return t.finalizerCollections(namespace) }
	return d.run(ctx)
}

// finalizerCollections returns the kinds in which a drain looks for finalizers: all that are cached in
// namespace. It fails while there is no controller, as in an operator that adds them once its
// certificates are ready, so that a drain does not take that for a namespace without finalizers.
func (t *Tenants) finalizerCollections(namespace string) ([]caches.Collection, error) {
	all, unknown := t.group.Collections(namespace)
	if !t.anyControllerIsWorking() && !slices.ContainsFunc(all, caches.Collection.IsRequired) {
		return all, errors.New("no controller has started, so the kinds are not known")
	}
	return all, unknown
}

// stripAtStop removes the finalizers that are left when a draining tenant stops: after a drain that
// has timed out, or if deletions have been reconciled since it finished. No reconcile runs by then.
// This is the last chance, so it retries after a failure, and blocks for at most limit.
func (t *Tenants) stripAtStop(ctx context.Context, tenant *tenantRun, limit time.Duration) {
	tenant.mu.Lock()
	isClean := tenant.isClean
	tenant.mu.Unlock()
	if isClean {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	d := t.newStrippingDrain(tenant.name)
	d.tenant = tenant
	if err := d.stripWithRetries(ctx); err != nil {
		t.opts.Lifecycle.Logger.Warn("finalizers may be left", "key", tenant.name, "err", err)
	}
}

// stripWithRetries checks the server and removes finalizers until none is left, maxRounds are used up,
// or ctx ends. It returns the last error that came before ctx ended, if there was one.
func (d *drain) stripWithRetries(ctx context.Context) (err error) {
	for range maxRounds {
		r := d.checkServer(ctx, true)
		if r.failure == nil && !r.isOutdated {
			return r.refusal
		}
		if err == nil || ctx.Err() == nil {
			err = errors.Join(r.failure, r.refusal)
		}
		if r.failure == nil {
			// An object has changed meanwhile, so there is no reason to wait.
			continue
		}
		select {
		case <-time.After(stripRetryDelay):
		case <-ctx.Done():
			return err
		}
	}
	return cmp.Or(err, errors.New("objects keep changing"))
}

// undoDrain is called when a drain is called off. It replays the tenant's objects to the handlers, so
// that the reconcilers put back their finalizers.
func (t *Tenants) undoDrain(tenant *tenantRun) {
	tenant.setDrainMode(t.initialDrainMode())
	tenant.forgetFinishedDeletions()
	// The next drain counts from zero.
	tenant.takeTally()
	all, _ := t.group.Collections(tenant.name)
	for _, collection := range all {
		collection.ReplayAll()
	}
}

// isLateStripEvent reports whether e may be a drain's removal of a finalizer that arrives after
// undoDrain, because the watch lags. The object then needs a replay of its own, since predicates drop
// a change of finalizers.
func (t *Tenants) isLateStripEvent(tenant *tenantRun, e caches.Event) bool {
	if e.Type != informerset.Updated || !tenant.wasStripped.Load() || tenant.isDraining() {
		return false
	}
	return slices.ContainsFunc(t.opts.Finalizers, func(name string) bool {
		return slices.Contains(e.Old.GetFinalizers(), name) && !slices.Contains(e.Object.GetFinalizers(), name)
	})
}
