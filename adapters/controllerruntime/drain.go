package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/lifecycle"
)

const (
	// stallTimeout is how long a drain may go without progress before status says so.
	stallTimeout = 30 * time.Second
	// maxRounds is how often in a row a drain may find new work before it backs off.
	maxRounds = 10
)

// Drain has the objects of kinds that hold one of finalizers in namespace reconciled, and blocks until
// none is left or ctx ends. After 30 seconds without progress it returns an error that names an
// object.
//
// Call it from the offboard.Options.Drain of a source of your own, if your reconcilers remove their
// finalizers while lifecycle.IsDraining. With [Options.Finalizers] you need neither.
//
// It also serves as rights.Options.Finished. In a namespace that is not draining, and so must be
// terminating, it waits until all objects of kinds are being deleted too.
func (t *Tenants) Drain(ctx context.Context, namespace string, finalizers []string, kinds ...client.Object) error {
	c, err := t.firstCache()
	if err != nil {
		return err
	}
	if len(finalizers) == 0 || len(kinds) == 0 {
		return errors.New("controllerruntime: Drain needs a finalizer and a kind")
	}
	d := &drain{tenants: t, namespace: namespace, finalizers: finalizers}
	d.collections = func(ctx context.Context) (all []caches.Collection, err error) {
		for _, kind := range kinds {
			forms, kindErr := c.CollectionsOf(ctx, kind, namespace)
			all = append(all, forms...)
			err = errors.Join(err, kindErr)
		}
		return all, err
	}
	return d.run(ctx)
}

// A drain is one wait for a namespace to be free of some finalizers. Each round asks the server
// what is left, while no reconcile can add to that, and then follows the cache until it has gone.
type drain struct {
	tenants    *Tenants
	namespace  string
	finalizers []string
	// collections returns the kinds to drain. It is called in each round, as more may have been added.
	collections func(context.Context) ([]caches.Collection, error)
	// strips says that the drain removes the finalizers of live objects itself.
	strips bool
	// isTerminating says that the namespace is not draining, but is being deleted.
	isTerminating bool

	tenant *tenantRun
	// drainMode says which requests the tenant admits between rounds.
	drainMode drainMode
	// unready is set if a controller has yet to name its kinds. The other kinds are drained meanwhile,
	// but the drain cannot succeed.
	unready error
}

// run blocks until nothing is left, ctx ends, or it has made no progress for stallTimeout.
func (d *drain) run(ctx context.Context) (err error) {
	d.begin(ctx)
	defer func() {
		// After a drain that has removed the finalizers itself, reconciles stay paused until the
		// tenant stops, so that none can put a finalizer back.
		if err != nil || !d.strips {
			d.resumeReconciles()
		}
	}()
	for range maxRounds {
		changed := d.tenant.changed.Next()
		r, err := d.pauseAndCheck(ctx)
		switch {
		case err != nil:
			return err
		case len(r.left) > 0:
			d.resumeReconciles()
			if err := d.await(ctx, r.left, changed); err != nil {
				d.admitAllAfterStall(ctx)
				return errors.Join(err, r.failure)
			}
		case r.failure != nil || d.unready != nil:
			return errors.Join(r.failure, d.unready)
		case r.refusal != nil:
			// A 403 is returned only by itself, so that a rights.Holder can tell that its rights are
			// of no use.
			return r.refusal
		case !r.isOutdated:
			return nil
		}
	}
	return errors.New("objects keep getting the finalizers back, or keep changing")
}

// begin finds the tenant's run. It first blocks for a while until the controllers have started,
// because only they know the kinds.
func (d *drain) begin(ctx context.Context) {
	t := d.tenants
	status, _ := t.lifecycle.Status(d.namespace)
	if !status.Draining && !lifecycle.IsDraining(ctx) {
		d.isTerminating = true
	}
	ctx, cancel := context.WithTimeout(ctx, stallTimeoutFor(ctx))
	defer cancel()
	if err := t.progress.Await(ctx, t.controllersAreWorking); err != nil {
		d.unready = errors.New("the controllers have not all started")
	}
	tenant, isRunning := t.running.Get(d.namespace)
	if !isRunning {
		// No reconcile runs then, but the drain can still succeed if the server has nothing left.
		tenant = &tenantRun{name: d.namespace}
	}
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	d.tenant = tenant
	d.drainMode = t.initialDrainMode()
	if tenant.drainMode == admitAll {
		// If an earlier attempt has stalled and admitted all requests, this one goes on doing so.
		d.drainMode = admitAll
	}
}

// stallTimeoutFor returns how long a drain waits without progress. That is shorter than stallTimeout
// if ctx has a near deadline, to leave time for further attempts.
func stallTimeoutFor(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(stallTimeout, max(time.Until(deadline)/3, time.Second))
	}
	return stallTimeout
}

// resumeReconciles ends the pause of pauseAndCheck, and queues the requests that it has parked. It
// does nothing in a terminating namespace, whose reconciles are never paused.
func (d *drain) resumeReconciles() {
	if d.isTerminating {
		return
	}
	d.tenant.setDrainMode(d.drainMode)
	isCalledOff := d.tenant.cache != nil && !d.tenant.isDraining()
	if isCalledOff {
		d.tenant.setDrainMode(d.tenants.initialDrainMode())
	}
	d.tenants.wake(d.namespace)
}

// admitAllAfterStall lets all requests through once the deletions have stalled, since a finalizer may
// be waiting for a live object's reconcile, as for a backup. If ctx has ended, the wait was cancelled
// and did not stall.
func (d *drain) admitAllAfterStall(ctx context.Context) {
	if ctx.Err() == nil {
		d.drainMode = admitAll
	}
}

// pauseAndCheck waits for the deletions so far, pauses the tenant's reconciles, waits for those in
// flight, and then checks the server. The reconciles stay paused until resumeReconciles.
func (d *drain) pauseAndCheck(ctx context.Context) (*round, error) {
	forDeletions, cancel := context.WithTimeout(ctx, stallTimeoutFor(ctx))
	defer cancel()
	d.tenants.awaitDeletions(forDeletions, d.tenant)
	if d.isTerminating {
		return d.checkServer(ctx, false), nil
	}

	d.tenant.setDrainMode(admitNone)
	forReconciles, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	if err := d.tenant.awaitIdle(forReconciles); err != nil {
		return nil, errors.Join(errors.New("a reconcile has not returned"), ctx.Err())
	}
	if d.strips && d.drainMode == admitAll {
		// While all requests are admitted, the reconcilers would put back the finalizers of live
		// objects. So those are removed only once nothing else is left.
		if r := d.checkServer(ctx, false); len(r.left) > 0 {
			return r, nil
		}
	}
	return d.checkServer(ctx, true), nil
}

// await replays the objects that are left to the handlers, and blocks until the cache shows that none
// of them blocks the drain. It fails if that stalls, or ctx ends. changed closes at the tenant's first
// activity since the round began.
func (d *drain) await(ctx context.Context, left []leftover, changed <-chan struct{}) error {
	for _, l := range left {
		if obj, err := l.collection.Get(l.name); err == nil && !d.isTerminating {
			l.collection.Replay(obj)
		}
	}
	// The cache may lag behind the server's answer and lack the objects, which would look as if they
	// had gone. So give it time to catch up.
	select {
	case <-changed:
	case <-time.After(watchLag):
	case <-ctx.Done():
	}
	isBlocking := func(obj client.Object) bool { return d.isBlockedBy(obj) }
	left = d.tenant.awaitLeftovers(ctx, left, stallTimeoutFor(ctx), isBlocking)
	if len(left) == 0 {
		return ctx.Err()
	}
	first := left[0]
	err := fmt.Errorf("%d objects are left, such as %s %s", len(left), first.collection.Kind(), first.name)
	if len(left) == 1 {
		err = fmt.Errorf("1 object is left: %s %s", first.collection.Kind(), first.name)
	}
	_, readErr := first.collection.Get(first.name)
	if cause := errors.Join(readErr, d.tenant.lastFailure()); cause != nil {
		// The cause is not wrapped, because a 403 here does not show that all rights are of no use.
		return fmt.Errorf("%w: %s", err, cause.Error())
	}
	return errors.Join(err, ctx.Err())
}
