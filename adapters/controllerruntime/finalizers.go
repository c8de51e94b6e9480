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
	d := t.stripper(namespace)
	if err := d.run(ctx); err != nil {
		return err
	}
	d.tenant.mu.Lock()
	defer d.tenant.mu.Unlock()
	d.tenant.isClean = true
	return nil
}

// stripper leaves out the kinds that are pinned in namespace, because their reconciles go on.
func (t *Tenants) stripper(namespace string) *drain {
	return &drain{tenants: t, namespace: namespace, finalizers: t.opts.Finalizers, strips: true, slices: func(context.Context) ([]caches.Slice, error) {
		all, err := t.finalizedSlices(namespace)
		return slices.DeleteFunc(all, caches.Slice.IsPinned), err
	}}
}

// awaitFinalized is the default of rights.Options.Finished.
func (t *Tenants) awaitFinalized(ctx context.Context, namespace string) error {
	d := &drain{tenants: t, namespace: namespace, finalizers: t.opts.Finalizers, isTerminating: true}
	d.slices = func(context.Context) ([]caches.Slice, error) { return t.finalizedSlices(namespace) }
	return d.run(ctx)
}

// finalizedSlices fails while there is no controller, as in an operator that adds them once its
// certificates are ready. It must not take that for a namespace without finalizers.
func (t *Tenants) finalizedSlices(namespace string) ([]caches.Slice, error) {
	all, unknown := t.group.Slices(namespace)
	if !t.anyControllerIsWorking() && !slices.ContainsFunc(all, caches.Slice.IsAsked) {
		return all, errors.New("no controller has started, so the kinds are not known")
	}
	return all, unknown
}

// stripAtStop is a last look, as after a drain that has timed out, or whose last deletions have been
// reconciled since. No reconcile runs by then. Nothing comes after it, so it tries again after a
// failure, and blocks for at most limit.
func (t *Tenants) stripAtStop(ctx context.Context, n *tenant, limit time.Duration) {
	n.mu.Lock()
	isClean := n.isClean
	n.mu.Unlock()
	if isClean {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	d := t.stripper(n.name)
	d.tenant = n
	if err := d.stripWithRetries(ctx); err != nil {
		t.opts.Lifecycle.Logger.Warn("finalizers may be left", "key", n.name, "err", err)
	}
}

// stripWithRetries returns the last error that came before ctx ended, if there was one.
func (d *drain) stripWithRetries(ctx context.Context) (err error) {
	for range mostRounds {
		r := d.look(ctx, true)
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
func (t *Tenants) undoDrain(n *tenant) {
	n.setGate(t.firstGate())
	n.forgetSettled()
	all, _ := t.group.Slices(n.name)
	for _, s := range all {
		s.ReplayAll()
	}
}

// isLateStrip reports whether e may be a drain's edit that undoDrain has not seen, because the watch
// lags. It needs a replay of its own, since predicates drop a change of finalizers.
func (t *Tenants) isLateStrip(n *tenant, e caches.Event) bool {
	if e.Type != informerset.Updated || !n.wasStripped.Load() || n.isDraining() {
		return false
	}
	return slices.ContainsFunc(t.opts.Finalizers, func(name string) bool {
		return slices.Contains(e.Old.GetFinalizers(), name) && !slices.Contains(e.Object.GetFinalizers(), name)
	})
}
