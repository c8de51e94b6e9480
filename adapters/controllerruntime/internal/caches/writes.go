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
	Answer     client.Object
	IsCreation bool
}

// placesOf returns where an object would be cached, in any form or version.
func (g *Group) placesOf(kind schema.GroupKind, namespace string) (all []place) {
	for k := range g.informers {
		p := k.parts.Load()
		if p == nil || k.id.gvk.GroupKind() != kind {
			continue
		}
		found := place{informer: k, parts: p}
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

func (g *Group) raise(p place, name string, edit func(*barrier)) {
	p.part.barriers.change(p.object(name), p.revision(), edit)
	g.sweeps.AddAfter(p, sweepEvery)
}

// NoteWrite makes later calls of ReadAfterWrites wait for w, which has succeeded.
func (g *Group) NoteWrite(w Write) {
	obj, revision := w.Object, revisionOf(w.Answer.GetResourceVersion())
	// The write that takes the last finalizer deletes the object, and answers with its old version.
	mayBeGone := obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0
	for _, p := range g.placesOf(w.Kind, obj.GetNamespace()) {
		isSelected, isSure := p.selects(w)
		held, _ := p.held(obj.GetName())
		if w.IsCreation && isSure && !isSelected && held == nil {
			continue
		}
		g.raise(p, obj.GetName(), func(b *barrier) {
			if isSelected {
				b.reaches = max(b.reaches, revision)
			} else {
				b.leaves = max(b.leaves, revision)
			}
			b.wasHeld = b.wasHeld || held != nil || b.reaches > 0
			b.mayBeSelected = b.mayBeSelected || !isSure
			b.mayBeGone = b.mayBeGone && !w.IsCreation || mayBeGone
		})
	}
}

// PrepareBlindWrite comes before a write whose answer has no resource version, such as a deletion.
// It returns what to call once that has succeeded.
func (g *Group) PrepareBlindWrite(kind schema.GroupKind, obj client.Object) (succeeded func()) {
	holders := slices.DeleteFunc(g.placesOf(kind, obj.GetNamespace()), func(p place) bool {
		held, _ := p.held(obj.GetName())
		return held == nil
	})
	return func() {
		for _, p := range g.placesOf(kind, obj.GetNamespace()) {
			g.raise(p, obj.GetName(), func(b *barrier) {
				b.wasHeld = b.wasHeld || slices.Contains(holders, p)
				b.mayBeGone = true
			})
		}
	}
}

// selects reports whether the place's selectors are known to accept the written object, and whether
// that can be known here at all.
// Each kind has its own rules for fields other than the name and the namespace.
func (p place) selects(w Write) (isSelected, isSure bool) {
	obj, config := w.Object, p.part.config
	if config.LabelSelector != nil && !config.LabelSelector.Empty() {
		if w.Answer != obj { // the caller's labels may be anything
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
