package caches

import (
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Write is what a client knows of an object that it has written.
type Write struct {
	Kind   schema.GroupKind
	Object client.Object
	// Response has the new resource version. It is Object, unless a subresource has a body of its own.
	Response   client.Object
	IsCreation bool
}

// collectionsOf returns the watched collections in which an object would be cached, in any form or
// version.
func (g *Group) collectionsOf(kind schema.GroupKind, namespace string) (all []Collection) {
	for inf := range g.informers {
		parts := inf.parts.Load()
		if parts == nil || inf.id.gvk.GroupKind() != kind {
			continue
		}
		found := Collection{informer: inf, parts: parts}
		if !parts.clusterScoped {
			found.namespace = namespace
		}
		found.part, _ = parts.locate(found.namespace)
		if found.part != nil && found.isWatched() {
			all = append(all, found)
		}
	}
	return all
}

// updateBarrier calls edit with the barrier of an object, and schedules the sweep that removes it.
func (g *Group) updateBarrier(c Collection, name string, edit func(*barrier)) {
	c.part.barriers.change(c.object(name), c.revision(), edit)
	g.sweeps.AddAfter(c, sweepInterval)
}

// TrackWrite makes later calls of ReadAfterWrites wait for w, which has succeeded.
func (g *Group) TrackWrite(w Write) {
	obj := w.Object
	revision := revisionOf(w.Response.GetResourceVersion())
	// The write that removes the last finalizer deletes the object, and its response has the old
	// version.
	mayBeGone := obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0
	for _, c := range g.collectionsOf(w.Kind, obj.GetNamespace()) {
		isSelected, isSure := c.selects(w)
		cached, _ := c.cached(obj.GetName())
		isRefused := isSure && !isSelected
		if w.IsCreation && isRefused && cached == nil {
			// The store will never have this object.
			continue
		}
		g.updateBarrier(c, obj.GetName(), func(b *barrier) {
			if isSelected {
				b.reaches = max(b.reaches, revision)
			} else {
				b.leaves = max(b.leaves, revision)
			}
			b.wasCached = b.wasCached || cached != nil || b.reaches > 0
			b.mayBeSelected = b.mayBeSelected || !isSure
			if w.IsCreation {
				// A creation shows that any earlier deletion is complete.
				b.mayBeGone = false
			}
			b.mayBeGone = b.mayBeGone || mayBeGone
		})
	}
}

// PrepareUnversionedWrite is called before a write whose response has no resource version, such as a
// deletion, to see which stores have the object then. Call the result once the write has succeeded.
func (g *Group) PrepareUnversionedWrite(kind schema.GroupKind, obj client.Object) (succeeded func()) {
	holders := slices.DeleteFunc(g.collectionsOf(kind, obj.GetNamespace()), func(c Collection) bool {
		cached, _ := c.cached(obj.GetName())
		return cached == nil
	})
	return func() {
		for _, c := range g.collectionsOf(kind, obj.GetNamespace()) {
			g.updateBarrier(c, obj.GetName(), func(b *barrier) {
				b.wasCached = b.wasCached || slices.Contains(holders, c)
				b.mayBeGone = true
			})
		}
	}
}

// selects reports whether the Collection's selectors are known to accept the written object, and
// whether that can be known without the server. It cannot for fields other than the name and the
// namespace, because each kind has its own rules for those.
func (c Collection) selects(w Write) (isSelected, isSure bool) {
	obj := w.Object
	config := c.part.config
	if config.LabelSelector != nil && !config.LabelSelector.Empty() {
		if w.Response != obj {
			// The server has not sent obj back, so its labels are only what the caller had.
			return false, false
		}
		if !config.LabelSelector.Matches(labels.Set(obj.GetLabels())) {
			return false, true
		}
	}
	if config.FieldSelector == nil {
		return true, true
	}
	known := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
	isSure = true
	for _, term := range config.FieldSelector.Requirements() {
		if !known.Has(term.Field) {
			isSure = false
			continue
		}
		isEqual := known[term.Field] == term.Value
		mustBeEqual := !isInexact(term)
		if isEqual != mustBeEqual {
			return false, true
		}
	}
	return isSure, isSure
}
