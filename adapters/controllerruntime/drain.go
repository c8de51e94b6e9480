package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

const (
	// stallTimeout is how long a drain may go without progress before status says so.
	stallTimeout = 30 * time.Second
	// maxRounds is how often in a row a drain may find new work before it backs off.
	maxRounds = 10
)

// Drain is for an offboard source of your own, whose reconcilers remove their finalizers while
// lifecycle.IsDraining. [Options.Finalizers] needs neither.
//
// It has the objects of kinds that hold one of finalizers in namespace reconciled, and blocks
// until none is left. Call it from offboard.Options.Drain. It also serves as
// rights.Options.Finished. In a namespace that is not draining, and so must be terminating, it
// waits until all objects of kinds are being deleted too.
//
// After 30 seconds without progress it returns an error that names an object.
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
			all, err = append(all, forms...), errors.Join(err, kindErr)
		}
		return all, err
	}
	return d.run(ctx)
}

// A drain is one wait for a namespace to be free of some finalizers. Each round asks the server
// what is left, while no reconcile can add to that, and then follows the cache until it has gone.
type drain struct {
	tenants     *Tenants
	namespace   string
	finalizers  []string
	collections func(context.Context) ([]caches.Collection, error)
	// strips says that it removes the finalizers of live objects itself.
	strips bool
	// isTerminating says that the namespace is not draining, but is being deleted.
	isTerminating bool

	tenant *tenantRun
	// gate is the tenant's between rounds.
	drainMode drainMode
	// unready says that a controller has yet to name its kinds. The others are drained meanwhile.
	unready error
}

// run blocks until nothing is left, ctx ends, or it has made no progress for stallTimeout.
func (d *drain) run(ctx context.Context) (err error) {
	d.begin(ctx)
	defer func() {
		if err != nil || !d.strips { // otherwise the tenant stops, and no finalizer must come back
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
			return r.refusal // alone, so that a holder can tell that its rights are of no use
		case !r.isOutdated:
			return nil
		}
	}
	return errors.New("objects keep getting the finalizers back, or keep changing")
}

// begin waits for the controllers, which alone know the kinds.
func (d *drain) begin(ctx context.Context) {
	t := d.tenants
	status, _ := t.lifecycle.Status(d.namespace)
	d.isTerminating = d.isTerminating || !status.Draining && !lifecycle.IsDraining(ctx)
	ctx, cancel := context.WithTimeout(ctx, stallTimeoutFor(ctx))
	defer cancel()
	if t.progress.Await(ctx, t.controllersAreWorking) != nil {
		d.unready = errors.New("the controllers have not all started")
	}
	tenant, isRunning := t.running.Get(d.namespace)
	if !isRunning { // no reconcile runs, but the server may have nothing left all the same
		tenant = &tenantRun{name: d.namespace}
	}
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	d.tenant, d.drainMode = tenant, t.initialDrainMode()
	if tenant.drainMode == admitAll { // an earlier attempt has stalled
		d.drainMode = admitAll
	}
}

// stallTimeoutFor leaves time for further attempts before a drain's deadline.
func stallTimeoutFor(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(stallTimeout, max(time.Until(deadline)/3, time.Second))
	}
	return stallTimeout
}

// unseal does nothing in a terminating namespace, which is never sealed.
func (d *drain) resumeReconciles() {
	if d.isTerminating {
		return
	}
	d.tenant.setDrainMode(d.drainMode)
	if d.tenant.cache != nil && !d.tenant.isDraining() { // the drain has been called off
		d.tenant.setDrainMode(d.tenants.initialDrainMode())
	}
	d.tenants.wake(d.namespace)
}

// admitAllAfterStall lets all requests through once the deletions have stalled, since a finalizer
// may be waiting for a live object's reconcile, as for a backup.
func (d *drain) admitAllAfterStall(ctx context.Context) {
	if ctx.Err() == nil {
		d.drainMode = admitAll
	}
}

// A round is what one look at the server has found.
type round struct {
	left []leftover
	// refusal is a 403, and failure any other error.
	refusal, failure error
	// isOutdated says that an object changed before its finalizers could be removed.
	isOutdated bool
}

func (r *round) note(s caches.Collection, err error) {
	switch {
	case err == nil:
	case apierrors.IsForbidden(err) && r.refusal == nil:
		r.refusal = fmt.Errorf("%s: %w", s.Kind(), err)
	case !apierrors.IsForbidden(err) && r.failure == nil:
		r.failure = fmt.Errorf("%s: %w", s.Kind(), err)
	}
}

// pauseAndCheck first waits for the deletions so far, and then for all reconciles in flight.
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
	if d.tenant.awaitIdle(forReconciles) != nil {
		return nil, errors.Join(errors.New("a reconcile has not returned"), ctx.Err())
	}
	if d.strips && d.drainMode == admitAll {
		// The reconcilers would put the finalizers back, so that waits until it is the last step.
		if r := d.checkServer(ctx, false); len(r.left) > 0 {
			return r, nil
		}
	}
	return d.checkServer(ctx, true), nil
}

// look goes on after an error, so that one kind or object strands no other.
func (d *drain) checkServer(ctx context.Context, mayStrip bool) *round {
	r := &round{}
	all, err := d.collections(ctx)
	r.failure = err
	for _, s := range all {
		remover := &remover{collection: s, finalizers: d.finalizers}
		err := s.EachOnServer(ctx, func(obj metav1.Object) {
			switch {
			case !d.isBlockedBy(obj):
			case !d.mustStrip(s, obj):
				r.left = append(r.left, leftover{s, obj.GetName(), obj.GetUID()})
			case mayStrip:
				d.tenant.wasStripped.Store(true)
				isOutdated, err := remover.strip(ctx, obj)
				r.isOutdated = r.isOutdated || isOutdated
				r.note(s, err)
			}
		})
		if !apierrors.IsForbidden(err) || d.mayHaveFinalizers(s) {
			r.note(s, err)
		}
	}
	return r
}

// isBlockedBy counts each live object of a terminating namespace, as it may yet get a finalizer.
func (d *drain) isBlockedBy(obj metav1.Object) bool {
	return d.isTerminating && obj.GetDeletionTimestamp() == nil || hasAnyFinalizer(obj, d.finalizers)
}

func hasAnyFinalizer(obj metav1.Object, finalizers []string) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), func(name string) bool { return slices.Contains(finalizers, name) })
}

// mustStrip is also true of an object that does not decode, which no reconciler can read.
func (d *drain) mustStrip(s caches.Collection, obj metav1.Object) bool {
	if d.isTerminating || obj.GetDeletionTimestamp() != nil {
		return false
	}
	return d.strips || s.IsMalformed(obj.GetName())
}

// mayHaveFinalizers is asked about a kind that the server refuses to list. An operator may well
// have rights in the whole cluster to the kinds that it finalizes, and have lost the others.
func (d *drain) mayHaveFinalizers(s caches.Collection) bool {
	cached, err := s.Objects()
	if errors.Is(err, informerset.ErrNotSynced) {
		return s.IsRequired() && !slices.Contains(d.tenants.servingStatusOf(d.namespace).unserved, s.Resource())
	}
	return err != nil || slices.ContainsFunc(cached, func(obj client.Object) bool { return hasAnyFinalizer(obj, d.finalizers) })
}

// await has the reconcilers see the objects again, and blocks until the cache has none of them.
func (d *drain) await(ctx context.Context, left []leftover, changed <-chan struct{}) error {
	for _, l := range left {
		if obj, err := l.collection.Get(l.name); err == nil && !d.isTerminating {
			l.collection.Replay(obj)
		}
	}
	select { // until then the cache may lag behind the server's answer, and lack them
	case <-changed:
	case <-time.After(watchLag):
	case <-ctx.Done():
	}
	left = d.tenant.awaitLeftovers(ctx, left, stallTimeoutFor(ctx), func(obj client.Object) bool { return d.isBlockedBy(obj) })
	if len(left) == 0 {
		return ctx.Err()
	}
	_, unread := left[0].collection.Get(left[0].name)
	err := fmt.Errorf("%d objects are left, such as %s %s", len(left), left[0].collection.Kind(), left[0].name)
	if why := errors.Join(unread, d.tenant.lastFailure()); why != nil {
		// Not wrapped, because a 403 here does not show that all rights are of no use.
		return fmt.Errorf("%w: %s", err, why.Error())
	}
	return errors.Join(err, ctx.Err())
}
