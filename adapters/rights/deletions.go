package rights

import (
	"context"
	"errors"
	"maps"
	"slices"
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

	mu        sync.Mutex
	versions  map[string]string // by namespace, the resource version of the object that is being deleted
	isRefused bool              // the server has refused the watch since the last list, so versions may be out of date
}

// A deletion is what a list keeps of one object.
type deletion struct{ namespace, version string }

func newDeletions(h *Holder, kind string, root *lifecycle.Scope[string], changed func(namespace string)) *deletions {
	return &deletions{holder: h, kind: kind, root: root, changed: changed, versions: map[string]string{}}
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
	_, isHeldUp := d.versions[namespace]
	return isHeldUp
}

// needsRetry reports whether work on a deletion in namespace must be retried if the server refuses its read.
// An open watch outlasts the loss of its rights, and gives no sign of their return. A refused one lists at
// their return, and calls changed for every deletion then.
func (d *deletions) needsRetry(namespace string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, isHeldUp := d.versions[namespace]
	return isHeldUp && !d.isRefused
}

// Keep returns the deletion of an object that has the finalizer and is being deleted, and nil for any other.
func (d *deletions) Keep(obj runtime.Object) *deletion {
	found, _ := obj.(object)
	if !d.holder.isHeldDeletion(found) {
		return nil
	}
	return &deletion{namespace: found.GetNamespace(), version: found.GetResourceVersion()}
}

// Replace leaves out of its calls to changed the objects that are as they were. Without the right to watch,
// lists come often, and would cut every wait short.
func (d *deletions) Replace(list []*deletion) {
	var changed []string
	d.mu.Lock()
	former := d.versions
	d.versions = map[string]string{}
	for _, found := range list {
		if found == nil {
			continue
		}
		version, wasKnown := former[found.namespace]
		if !wasKnown || version != found.version || d.isRefused {
			changed = append(changed, found.namespace)
		}
		d.versions[found.namespace] = found.version
		delete(former, found.namespace)
	}
	d.isRefused = false
	d.mu.Unlock()

	ended := maps.Keys(former)
	for _, namespace := range slices.AppendSeq(changed, ended) {
		d.changed(namespace)
	}
}

func (d *deletions) Put(obj runtime.Object)    { d.set(obj, d.Keep(obj) != nil) }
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
		d.versions[namespace] = found.GetResourceVersion()
	} else {
		delete(d.versions, namespace)
	}
	d.mu.Unlock()
	d.changed(namespace)
}

func (d *deletions) Watching() { d.Trouble(nil) }

// Trouble reports err in the root scope. It leaves out a refusal, because a program may have its rights in
// each namespace only, or none to Roles. The watch is still retried, in case they are granted later.
func (d *deletions) Trouble(err error) {
	if apierrors.IsForbidden(err) {
		d.mu.Lock()
		// With the right to list, polling takes the watch's place.
		d.isRefused = !errors.Is(err, listwatch.ErrUnwatched)
		d.mu.Unlock()
		err = nil
	}
	d.root.Report("rights: "+d.kind+"s named "+d.holder.opts.Binding, err)
}
