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
	// Answer has the new resource version. It is Object, unless a subresource has a body of its own.
	Response   client.Object
	IsCreation bool
}

// configsByNamespace returns where an object would be cached, in any form or version.
func (g *Group) collectionsOf(kind schema.GroupKind, namespace string) (all []Collection) {
	for inf := range g.informers {
		p := inf.parts.Load()
		if p == nil || inf.id.gvk.GroupKind() != kind {
			continue
		}
		found := Collection{informer: inf, parts: p}
		if !p.clusterScoped {
			found.namespace = namespace
		}
		found.part, _ = p.locate(found.namespace)
		if found.part != nil && found.isWatched() {
			all = append(all, found)
		}
	}
	return all
}

func (g *Group) updateBarrier(p Collection, name string, edit func(*barrier)) {
	p.part.barriers.change(p.object(name), p.revision(), edit)
	g.sweeps.AddAfter(p, sweepInterval)
}

// TrackWrite makes later calls of ReadAfterWrites wait for w, which has succeeded.
func (g *Group) TrackWrite(w Write) {
	obj, revision := w.Object, revisionOf(w.Response.GetResourceVersion())
	// The write that takes the last finalizer deletes the object, and answers with its old version.
	mayBeGone := obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0
	for _, p := range g.collectionsOf(w.Kind, obj.GetNamespace()) {
		isSelected, isSure := p.selects(w)
		cached, _ := p.cached(obj.GetName())
		if w.IsCreation && isSure && !isSelected && cached == nil {
			continue
		}
		g.updateBarrier(p, obj.GetName(), func(b *barrier) {
			if isSelected {
				b.reaches = max(b.reaches, revision)
			} else {
				b.leaves = max(b.leaves, revision)
			}
			b.wasCached = b.wasCached || cached != nil || b.reaches > 0
			b.mayBeSelected = b.mayBeSelected || !isSure
			b.mayBeGone = b.mayBeGone && !w.IsCreation || mayBeGone
		})
	}
}

// PrepareUnversionedWrite comes before a write whose answer has no resource version, such as a deletion.
// It returns what to call once that has succeeded.
func (g *Group) PrepareUnversionedWrite(kind schema.GroupKind, obj client.Object) (succeeded func()) {
	holders := slices.DeleteFunc(g.collectionsOf(kind, obj.GetNamespace()), func(p Collection) bool {
		cached, _ := p.cached(obj.GetName())
		return cached == nil
	})
	return func() {
		for _, p := range g.collectionsOf(kind, obj.GetNamespace()) {
			g.updateBarrier(p, obj.GetName(), func(b *barrier) {
				b.wasCached = b.wasCached || slices.Contains(holders, p)
				b.mayBeGone = true
			})
		}
	}
}

// selects reports whether the place's selectors are known to accept the written object, and whether
// that can be known here at all.
// Each kind has its own rules for fields other than the name and the namespace.
func (c Collection) selects(w Write) (isSelected, isSure bool) {
	obj, config := w.Object, c.part.config
	if config.LabelSelector != nil && !config.LabelSelector.Empty() {
		if w.Response != obj { // the caller's labels may be anything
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
		} else if (known[term.Field] == term.Value) == isInexact(term) {
			return false, true
		}
	}
	return isSure, isSure
}
