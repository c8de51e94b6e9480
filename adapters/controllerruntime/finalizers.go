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

// stripRetryDelay is short, because a stop waits for the retries.
const stripRetryDelay = 500 * time.Millisecond

// drainFinalizers is the offboard.Options.Drain of Options.Finalizers.
func (t *Tenants) drainFinalizers(ctx context.Context, namespace string) error {
	d := t.newStrippingDrain(namespace)
	if err := d.run(ctx); err != nil {
		return err
	}
	d.tenant.mu.Lock()
	defer d.tenant.mu.Unlock()
	d.tenant.isClean = true
	return nil
}

// stripper leaves out the kinds that are pinned in namespace, because their reconciles go on.
func (t *Tenants) newStrippingDrain(namespace string) *drain {
	return &drain{tenants: t, namespace: namespace, finalizers: t.opts.Finalizers, strips: true, collections: func(context.Context) ([]caches.Collection, error) {
		all, err := t.finalizerCollections(namespace)
		return slices.DeleteFunc(all, caches.Collection.IsPinned), err
	}}
}

// awaitFinalized is the default of rights.Options.Finished.
func (t *Tenants) awaitFinalized(ctx context.Context, namespace string) error {
	d := &drain{tenants: t, namespace: namespace, finalizers: t.opts.Finalizers, isTerminating: true}
	d.collections = func(context.Context) ([]caches.Collection, error) { return t.finalizerCollections(namespace) }
	return d.run(ctx)
}

// finalizerCollections fails while there is no controller, as in an operator that adds them once its
// certificates are ready. It must not take that for a namespace without finalizers.
func (t *Tenants) finalizerCollections(namespace string) ([]caches.Collection, error) {
	all, unknown := t.group.Collections(namespace)
	if !t.anyControllerIsWorking() && !slices.ContainsFunc(all, caches.Collection.IsRequired) {
		return all, errors.New("no controller has started, so the kinds are not known")
	}
	return all, unknown
}

// stripAtStop is a last look, as after a drain that has timed out, or whose last deletions have been
// reconciled since. No reconcile runs by then. Nothing comes after it, so it tries again after a
// failure, and blocks for at most limit.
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

// stripWithRetries returns the last error that came before ctx ended, if there was one.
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

// undoDrain lets the reconcilers put back their finalizers when a drain is called off.
func (t *Tenants) undoDrain(tenant *tenantRun) {
	tenant.setDrainMode(t.initialDrainMode())
	tenant.forgetFinishedDeletions()
	all, _ := t.group.Collections(tenant.name)
	for _, s := range all {
		s.ReplayAll()
	}
}

// isLateStripEvent reports whether e may be a drain's edit that undoDrain has not seen, because the watch
// lags. It needs a replay of its own, since predicates drop a change of finalizers.
func (t *Tenants) isLateStripEvent(tenant *tenantRun, e caches.Event) bool {
	if e.Type != informerset.Updated || !tenant.wasStripped.Load() || tenant.isDraining() {
		return false
	}
	return slices.ContainsFunc(t.opts.Finalizers, func(name string) bool {
		return slices.Contains(e.Old.GetFinalizers(), name) && !slices.Contains(e.Object.GetFinalizers(), name)
	})
}
