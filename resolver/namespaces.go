package resolver

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Client lists and watches one kind. Typed, dynamic and metadata clients all
// fit; L is their list type.
type Client[L runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Namespaces returns a source that wants the namespaces that match selector,
// which is in kubectl's syntax; an empty one matches all. A namespace's version
// is its UID, and a terminating one stays wanted until it is gone, so that the
// program can clear its own finalizers.
//
// client is usually clientset.CoreV1().Namespaces(), and needs the rights to
// list and watch them. An invalid selector makes Run fail.
func Namespaces[L runtime.Object](client Client[L], selector string) lifecycle.Source[string] {
	return sourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
		if client == nil {
			return errors.New("the namespace client is nil")
		}
		matches, err := labels.Parse(selector)
		if err != nil {
			return fmt.Errorf("invalid label selector %q: %w", selector, err)
		}
		seen := map[string]seenNamespace{}
		for name, version := range inner.Remembered[string](ctx) {
			if version != "" {
				seen[name] = seenNamespace{uid: types.UID(version)}
			}
		}
		// All namespaces are watched, which takes the same rights. With the
		// selector on the server, unlabelling would look like deletion.
		listwatch.Run[L](ctx, client, listwatch.Options{}, &namespaceWatch{
			SourceHealth: inner.SourceHealth[string]{Sink: sink, Resource: "namespaces"},
			selector:     matches,
			seen:         seen,
		})
		return nil
	})
}

type namespaceWatch struct {
	inner.SourceHealth[string]
	selector labels.Selector
	// seen holds the namespaces that match or once did: those may still be
	// retained or draining, and the sink must learn when they go.
	seen map[string]seenNamespace
}

type seenNamespace struct {
	uid      types.UID
	selected bool
}

func (w *namespaceWatch) Put(obj runtime.Object) {
	ns, err := meta.Accessor(obj)
	if err != nil {
		w.Trouble(err)
		return
	}
	name, now := ns.GetName(), seenNamespace{ns.GetUID(), w.selector.Matches(labels.Set(ns.GetLabels()))}
	before, seen := w.seen[name]
	switch {
	case now == before:
	case now.selected:
		w.seen[name] = now
		w.Sink.Add(name, string(now.uid))
	case seen && now.uid != before.uid:
		w.forget(name)
	case seen:
		w.seen[name] = now
		w.Sink.Remove(name, lifecycle.Deselected)
	}
}

func (w *namespaceWatch) Delete(obj runtime.Object) { w.forget(nameOf(obj)) }

func (w *namespaceWatch) Replace(objs []runtime.Object) {
	listed := make(map[string]bool, len(objs))
	for _, obj := range objs {
		listed[nameOf(obj)] = true
		w.Put(obj)
	}
	for name := range w.seen {
		if !listed[name] {
			w.forget(name)
		}
	}
}

func (w *namespaceWatch) forget(name string) {
	if _, seen := w.seen[name]; seen {
		delete(w.seen, name)
		w.Sink.Remove(name, lifecycle.Deleted)
	}
}

func nameOf(obj runtime.Object) string {
	if m, ok := obj.(metav1.Object); ok {
		return m.GetName()
	}
	return ""
}
