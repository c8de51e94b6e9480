package rights

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// An orphan is a Role that has kept the finalizer after its binding has lost it, as when the Holder had no
// right to Roles at the release. Only the process that left it behind remembers it, so orphans finds it
// again when it is deleted, by the binding's name. orphans is the listwatch.Sink of that cluster-wide watch.
type orphans struct {
	holder *Holder
	root   *lifecycle.Scope[string]
	queue  *kit.Queue[string, string]
}

// watchOrphans releases orphans in the root scope of a Lifecycle, which cancels the work and waits for it.
func watchOrphans(h *Holder, root *lifecycle.Scope[string]) {
	o := &orphans{holder: h, root: root}
	o.queue = kit.NewQueue(root, "rights: release the Role in", sweepWorkers, o.reconcile)
	root.Go(func(ctx context.Context) error {
		opts := listwatch.Options{FieldSelector: byName(h.opts.Binding), Small: true}
		listwatch.Run(ctx, h.resource(roleKind, ""), opts, o)
		return nil
	})
}

// reconcile releases the Role in namespace if it is an orphan. It need not ask who serves the namespace,
// because an orphan protects no rights.
func (o *orphans) reconcile(ctx context.Context, namespace string) error {
	h := o.holder
	name := h.opts.Binding
	// The Role is read first. If a hold takes a new pair meanwhile, the patch then fails with a conflict.
	role, err := h.find(ctx, gate.Request{Class: gate.Repair}, roleKind, namespace, name)
	if err != nil || h.namespaceOfHeldDeletion(role) == "" {
		return err
	}
	binding, err := h.findUrgently(ctx, bindingKind, namespace, name)
	if err != nil {
		return err
	}
	if h.hasFinalizer(binding) && roleOf(binding) == name {
		// The pair is whole, so it is for a hold or the sweeper to release.
		return nil
	}
	err = h.removeFinalizer(ctx, role)
	if apierrors.IsConflict(err) {
		// The Role has changed, as when another replica came first, and the watch will tell of that.
		return nil
	}
	return err
}

// Keep returns the namespace of a Role that has the finalizer and is being deleted, and "" for any other.
func (o *orphans) Keep(obj runtime.Object) (namespace string) {
	role, _ := obj.(object)
	return o.holder.namespaceOfHeldDeletion(role)
}

func (o *orphans) Replace(namespaces []string) {
	for _, namespace := range namespaces {
		if namespace != "" {
			o.queue.Add(namespace)
		}
	}
}

func (o *orphans) Put(obj runtime.Object) { o.Replace([]string{o.Keep(obj)}) }
func (o *orphans) Delete(runtime.Object)  {}
func (o *orphans) Watching()              { o.Trouble(nil) }
func (o *orphans) Trouble(err error)      { o.holder.reportWatch(o.root, roleKind, err) }
