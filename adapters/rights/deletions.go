package rights

import (
	"context"
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
)

// deletions knows in which namespaces the finalizer holds up the deletion of a RoleBinding, or else of a
// Role, that has the binding's name. It is the listwatch.Sink of a cluster-wide watch. It keeps no object,
// because a tenant can make one large.
type deletions struct {
	holder *Holder
	kind   string
	root   *lifecycle.Scope[string]
	// changed is called, without mu, when the object in a namespace may have changed.
	changed func(namespace string)

	mu         sync.Mutex
	namespaces map[string]bool
}

func newDeletions(h *Holder, kind string, root *lifecycle.Scope[string], changed func(namespace string)) *deletions {
	return &deletions{holder: h, kind: kind, root: root, changed: changed, namespaces: map[string]bool{}}
}

// watch begins the watch in the root scope, which cancels it and waits for it.
func (d *deletions) watch() {
	d.root.Go(func(ctx context.Context) error {
		opts := listwatch.Options{FieldSelector: byName(d.holder.opts.Binding), Small: true}
		listwatch.Run(ctx, d.holder.resource(d.kind, ""), opts, d)
		return nil
	})
}

// has reports whether the finalizer holds up a deletion in namespace, as far as the watch has seen.
func (d *deletions) has(namespace string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.namespaces[namespace]
}

// Keep returns the namespace of an object that has the finalizer and is being deleted, and "" for any other.
func (d *deletions) Keep(obj runtime.Object) (namespace string) {
	found, _ := obj.(object)
	if !d.holder.isHeldDeletion(found) {
		return ""
	}
	return found.GetNamespace()
}

func (d *deletions) Replace(namespaces []string) {
	current := map[string]bool{}
	for _, namespace := range namespaces {
		if namespace != "" {
			current[namespace] = true
		}
	}
	d.mu.Lock()
	former := d.namespaces
	d.namespaces = current
	d.mu.Unlock()

	for namespace := range former {
		d.changed(namespace)
	}
	for _, namespace := range namespaces {
		if namespace != "" {
			d.changed(namespace)
		}
	}
}

func (d *deletions) Put(obj runtime.Object)    { d.set(obj, d.Keep(obj) != "") }
func (d *deletions) Delete(obj runtime.Object) { d.set(obj, false) }

// set notes whether the finalizer holds up the deletion of obj.
func (d *deletions) set(obj runtime.Object, isHeldUp bool) {
	found, ok := obj.(object)
	if !ok || found.GetName() != d.holder.opts.Binding {
		return
	}
	namespace := found.GetNamespace()
	d.mu.Lock()
	if isHeldUp {
		d.namespaces[namespace] = true
	} else {
		delete(d.namespaces, namespace)
	}
	d.mu.Unlock()
	d.changed(namespace)
}

func (d *deletions) Watching() { d.Trouble(nil) }

// Trouble reports err in the root scope. It leaves out a refusal, because a program may have its rights in
// each namespace only, or none to Roles. The watch is still retried, in case they are granted later.
func (d *deletions) Trouble(err error) {
	isRefused := apierrors.IsForbidden(err)
	if isRefused && !errors.Is(err, listwatch.ErrUnwatched) {
		// Not even a list can tell when a deletion ends. The first that is allowed finds those that go on.
		d.Replace(nil)
	}
	if isRefused {
		err = nil
	}
	d.root.Report("rights: "+d.kind+"s named "+d.holder.opts.Binding, err)
}
