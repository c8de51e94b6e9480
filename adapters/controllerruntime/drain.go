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
	// drainPatience is how long a drain may go without progress before status says so.
	drainPatience = 30 * time.Second
	// mostRounds is how often in a row a drain may find new work before it backs off.
	mostRounds = 10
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
	d.slices = func(ctx context.Context) (all []caches.Slice, err error) {
		for _, kind := range kinds {
			forms, kindErr := c.SlicesOf(ctx, kind, namespace)
			all, err = append(all, forms...), errors.Join(err, kindErr)
		}
		return all, err
	}
	return d.run(ctx)
}

// drainFinalizers is the offboard.Options.Drain of Options.Finalizers.
func (t *Tenants) drainFinalizers(ctx context.Context, namespace string) error {
	d := t.drainOfAllKinds(namespace)
	d.strips = true
	return d.run(ctx)
}

// awaitFinalized is the default of rights.Options.Finished.
func (t *Tenants) awaitFinalized(ctx context.Context, namespace string) error {
	d := t.drainOfAllKinds(namespace)
	d.isTerminating = true
	return d.run(ctx)
}

func (t *Tenants) drainOfAllKinds(namespace string) *drain {
	return &drain{tenants: t, namespace: namespace, finalizers: t.opts.Finalizers, slices: func(context.Context) ([]caches.Slice, error) {
		all, unknown := t.group.Slices(namespace)
		return slices.DeleteFunc(all, caches.Slice.IsPinned), unknown
	}}
}

// undoDrain lets the reconcilers put back their finalizers when a drain is called off.
func (t *Tenants) undoDrain(n *tenant) {
	n.setSealed(false)
	n.forgetSettled()
	all, _ := t.group.Slices(n.name)
	for _, s := range all {
		objs, _ := s.Objects() // the handlers get those of a kind that has yet to sync anyway
		s.Replay(objs...)
	}
}

// A drain is one wait for a namespace to be free of some finalizers. Each round asks the server
// what is left, while no reconcile can add to that, and then follows the cache until it has gone.
type drain struct {
	tenants    *Tenants
	namespace  string
	finalizers []string
	slices     func(context.Context) ([]caches.Slice, error)
	// strips says that it removes the finalizers of live objects itself.
	strips bool
	// isTerminating says that the namespace is not draining, but is being deleted.
	isTerminating bool

	tenant *tenant
}

// run blocks until nothing is left, ctx ends, or it has made no progress for drainPatience.
func (d *drain) run(ctx context.Context) (err error) {
	if err := d.begin(ctx); err != nil {
		return err
	}
	defer func() {
		if err != nil || !d.strips { // otherwise the tenant stops, and no finalizer must come back
			d.unseal()
		}
	}()
	for range mostRounds {
		changed := d.tenant.changed.Next()
		r, err := d.look(ctx)
		switch {
		case err != nil:
			return err
		case len(r.left) > 0:
			d.unseal()
			if err := d.await(ctx, r.left, changed); err != nil {
				return errors.Join(err, r.failure)
			}
		case r.failure != nil:
			return r.failure
		case r.refusal != nil:
			return r.refusal // alone, so that a holder can tell that its rights are of no use
		case !r.isOutdated:
			return nil
		}
	}
	return errors.New("objects keep getting the finalizers back, or keep changing")
}

// begin waits for the controllers, which alone know the kinds, and for the deletions so far.
func (d *drain) begin(ctx context.Context) error {
	t := d.tenants
	status, _ := t.lifecycle.Status(d.namespace)
	d.isTerminating = d.isTerminating || !status.Draining && !lifecycle.IsDraining(ctx)
	patient, cancel := context.WithTimeout(ctx, drainPatience)
	defer cancel()
	if t.progress.Await(patient, t.controllersAreWorking) != nil {
		return errors.Join(errors.New("the controllers have not all started"), ctx.Err())
	}
	n, isRunning := t.running.Get(d.namespace)
	if !isRunning { // no reconcile runs, but the server may have nothing left all the same
		d.tenant = &tenant{name: d.namespace}
		return nil
	}
	d.tenant = n
	d.unseal()
	t.finishDeletions(patient, n)
	return nil
}

func (d *drain) unseal() {
	d.tenant.setSealed(false)
	d.tenants.wake(d.namespace)
}

// A round is what one look at the server has found.
type round struct {
	left []leftover
	// refusal is a 403, and failure any other error.
	refusal, failure error
	// isOutdated says that an object changed before its finalizers could be removed.
	isOutdated bool
}

func (r *round) note(s caches.Slice, err error) {
	switch {
	case err == nil:
	case apierrors.IsForbidden(err) && r.refusal == nil:
		r.refusal = fmt.Errorf("%s: %w", s.Kind(), err)
	case !apierrors.IsForbidden(err) && r.failure == nil:
		r.failure = fmt.Errorf("%s: %w", s.Kind(), err)
	}
}

// look goes on after an error, so that one kind or object strands no other.
func (d *drain) look(ctx context.Context) (*round, error) {
	if !d.isTerminating {
		patient, cancel := context.WithTimeout(ctx, drainPatience)
		defer cancel()
		if d.tenant.seal(patient) != nil {
			return nil, errors.Join(errors.New("a reconcile has not returned"), ctx.Err())
		}
	}
	r := &round{}
	all, err := d.slices(ctx)
	r.failure = err
	for _, s := range all {
		remover := &remover{slice: s, finalizers: d.finalizers}
		err := s.EachOnServer(ctx, func(obj metav1.Object) {
			switch {
			case !d.isBlockedBy(obj):
			case d.mustStrip(s, obj):
				isOutdated, err := remover.strip(ctx, obj)
				r.isOutdated = r.isOutdated || isOutdated
				r.note(s, err)
			default:
				r.left = append(r.left, leftover{s, obj.GetName(), obj.GetUID()})
			}
		})
		if !apierrors.IsForbidden(err) || d.mayHaveFinalizers(s) {
			r.note(s, err)
		}
	}
	return r, nil
}

// isBlockedBy counts each live object of a terminating namespace, as it may yet get a finalizer.
func (d *drain) isBlockedBy(obj metav1.Object) bool {
	return d.isTerminating && obj.GetDeletionTimestamp() == nil || holdsAny(obj, d.finalizers)
}

func holdsAny(obj metav1.Object, finalizers []string) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), func(name string) bool { return slices.Contains(finalizers, name) })
}

// mustStrip is also true of an object that does not decode, which no reconciler can read.
func (d *drain) mustStrip(s caches.Slice, obj metav1.Object) bool {
	if d.isTerminating || obj.GetDeletionTimestamp() != nil {
		return false
	}
	return d.strips || s.IsMalformed(obj.GetName())
}

// mayHaveFinalizers is asked about a kind that the server refuses to list. An operator may well
// have rights in the whole cluster to the kinds that it finalizes, and have lost the others.
func (d *drain) mayHaveFinalizers(s caches.Slice) bool {
	cached, err := s.Objects()
	if errors.Is(err, informerset.ErrNotSynced) {
		return s.IsAsked()
	}
	return err != nil || slices.ContainsFunc(cached, func(obj client.Object) bool { return holdsAny(obj, d.finalizers) })
}

// await has the reconcilers see the objects again, and blocks until the cache has none of them.
func (d *drain) await(ctx context.Context, left []leftover, changed <-chan struct{}) error {
	for _, l := range left {
		if obj, err := l.slice.Get(l.name); err == nil && !d.isTerminating {
			l.slice.Replay(obj)
		}
	}
	select { // until then the cache may lag behind the server's answer, and lack them
	case <-changed:
	case <-time.After(watchLag):
	case <-ctx.Done():
	}
	left = d.tenant.awaitLeftovers(ctx, left, drainPatience, func(obj client.Object) bool { return d.isBlockedBy(obj) })
	if len(left) == 0 {
		return ctx.Err()
	}
	_, unread := left[0].slice.Get(left[0].name)
	err := fmt.Errorf("%d objects are left, such as %s %s", len(left), left[0].slice.Kind(), left[0].name)
	if why := errors.Join(unread, d.tenant.lastFailure()); why != nil {
		// Not wrapped, because a 403 here does not show that all rights are of no use.
		return fmt.Errorf("%w: %s", err, why.Error())
	}
	return errors.Join(err, ctx.Err())
}
