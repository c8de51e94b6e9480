package rights

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// orphanWait is the shortest time between two looks at a Role that is left to a hold or the sweeper.
// Those nearly always release it sooner, so it is long.
const orphanWait = 30 * time.Second

// An orphan is a Role that is being deleted, and whose finalizer neither a hold nor the sweeper will remove,
// as when an earlier process had no right to Roles at the release of the binding. Nothing need name such a
// Role, so orphans looks for it by the binding's name.
type orphans struct {
	holder       *Holder
	lc           *lifecycle.Lifecycle[string]
	queue        *kit.Queue[string, string]
	deletedRoles *deletions
}

// watchOrphans releases orphans in the root scope of lc, which cancels the work and waits for it.
func watchOrphans(h *Holder, lc *lifecycle.Lifecycle[string]) {
	o := &orphans{holder: h, lc: lc}
	o.queue = kit.NewQueue(lc.Root(), "rights: release the Role in", sweepWorkers, o.reconcile)
	o.deletedRoles = newDeletions(h, roleKind, lc.Root(), o.queue.Add)
	o.deletedRoles.watch()
}

// reconcile releases the Role in namespace if it is an orphan, and otherwise looks again later.
func (o *orphans) reconcile(ctx context.Context, namespace string) error {
	if !o.deletedRoles.has(namespace) {
		return nil
	}
	if o.lc.Desire(namespace) == lifecycle.Unknown {
		// A revocation must follow as soon as the source has synced.
		o.queue.AddAfter(namespace, pollEvery)
		return nil
	}
	role, err := o.holder.find(ctx, gate.Request{Class: gate.Repair}, roleKind, namespace, o.holder.opts.Binding)
	switch {
	case apierrors.IsForbidden(err) && !o.deletedRoles.needsRetry(namespace):
		return nil
	case err != nil:
		return err
	case !o.holder.isHeldDeletion(role):
		return nil
	}
	isKept, err := o.release(ctx, role)
	if isKept || apierrors.IsConflict(err) {
		// Every replica does this work, so a conflict is to be expected, and is not reported.
		o.queue.AddAfter(namespace, nextLook(role, orphanWait))
		return nil
	}
	return err
}

// release removes the finalizer from role, unless a program may still need the rights that it gives.
func (o *orphans) release(ctx context.Context, role object) (isKept bool, err error) {
	p := &pair{Holder: o.holder, namespace: role.GetNamespace()}
	binding, err := p.findUrgently(ctx, bindingKind, p.namespace, p.opts.Binding)
	switch {
	case err != nil:
		return false, err
	case roleOf(binding) != role.GetName():
		// The Role grants nothing.
		return false, p.removeFinalizer(ctx, role)
	case o.lc.Desire(p.namespace) != lifecycle.Undesired:
		return true, nil
	}
	namespace, err := p.findUrgently(ctx, namespaceKind, "", p.namespace)
	switch {
	case err != nil:
		return false, err
	case isBeingDeleted(namespace):
		return true, nil
	}
	return false, p.revokeRole(ctx, snapshot{binding: binding, role: role})
}
