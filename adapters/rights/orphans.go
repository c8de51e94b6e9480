package rights

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// orphanWait is the shortest time between two looks at a Role that is left to a hold or the sweeper.
// Those nearly always release it sooner, so it is long.
const orphanWait = 30 * time.Second

// An orphan is a Role that is being deleted, and whose finalizer neither a hold nor the sweeper will remove,
// as when an earlier process had no right to Roles at the release of the binding. Nothing need name such a
// Role, so orphans looks for it by the binding's name. It is the listwatch.Sink of that cluster-wide watch.
type orphans struct {
	holder *Holder
	lc     *lifecycle.Lifecycle[string]
	queue  *kit.Queue[string, string]

	mu    sync.Mutex
	roles map[string]object // by namespace, those that have the finalizer and are being deleted
}

// watchOrphans releases orphans in the root scope of lc, which cancels the work and waits for it.
func watchOrphans(h *Holder, lc *lifecycle.Lifecycle[string]) {
	o := &orphans{holder: h, lc: lc, roles: map[string]object{}}
	o.queue = kit.NewQueue(lc.Root(), "rights: release the Role in", sweepWorkers, o.reconcile)
	lc.Root().Go(func(ctx context.Context) error {
		opts := listwatch.Options{FieldSelector: byName(h.opts.Binding), Small: true}
		listwatch.Run(ctx, h.resource(roleKind, ""), opts, o)
		return nil
	})
}

// reconcile releases the Role in namespace if it is an orphan, and otherwise looks again later.
func (o *orphans) reconcile(ctx context.Context, namespace string) error {
	o.mu.Lock()
	role := o.roles[namespace]
	o.mu.Unlock()
	if role == nil {
		return nil
	}
	isKept, err := o.release(ctx, role)
	if isKept || apierrors.IsConflict(err) {
		// Every replica does this work, so a conflict is to be expected, and is not reported.
		age := time.Since(role.GetDeletionTimestamp().Time)
		o.queue.AddAfter(namespace, min(max(age/4, orphanWait), longestWait))
		return nil
	}
	return err
}

// release removes the finalizer from role, unless a program may still need the rights that it gives.
func (o *orphans) release(ctx context.Context, role object) (isKept bool, err error) {
	p := &pair{Holder: o.holder, namespace: role.GetNamespace()}
	binding, err := p.find(ctx, gate.Request{Class: gate.Repair}, bindingKind, p.namespace, p.opts.Binding)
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

// Keep returns a Role that has the finalizer and is being deleted, and nil for any other.
func (o *orphans) Keep(obj runtime.Object) object {
	role, _ := obj.(object)
	if !o.holder.isHeldDeletion(role) {
		return nil
	}
	return role
}

func (o *orphans) Replace(roles []object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for namespace := range o.roles {
		o.forget(namespace)
	}
	for _, role := range roles {
		if role != nil {
			o.remember(role)
		}
	}
}

func (o *orphans) Put(obj runtime.Object) {
	role := o.Keep(obj)
	if role == nil {
		o.Delete(obj)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.remember(role)
}

func (o *orphans) Delete(obj runtime.Object) {
	role, ok := obj.(object)
	if !ok || role.GetName() != o.holder.opts.Binding {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.forget(role.GetNamespace())
}

func (o *orphans) Watching() { o.Trouble(nil) }

// Trouble forgets all Roles once the watch is refused, because it could not tell when they go. The list
// that follows a refusal finds them again.
func (o *orphans) Trouble(err error) {
	if apierrors.IsForbidden(err) {
		o.Replace(nil)
	}
	o.holder.reportWatch(o.lc.Root(), roleKind, err)
}

// remember queues role. The caller holds o.mu.
func (o *orphans) remember(role object) {
	o.roles[role.GetNamespace()] = role
	o.queue.Add(role.GetNamespace())
}

// forget drops the Role in namespace, and queues that once more to clear its error. The caller holds o.mu.
func (o *orphans) forget(namespace string) {
	if o.roles[namespace] != nil {
		delete(o.roles, namespace)
		o.queue.Add(namespace)
	}
}
