package fission

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// Handle gives a client-go handler the events of one of c's Views, with objects of the
// fork's own types. At each start of a namespace h receives the objects that exist, once
// c's lookups and its Do and Go work there. A namespace that stops sends h nothing, so
// its DeleteFunc may destroy things. h is called for several namespaces at once. If two
// tenants share the namespace of a View's objects, it receives each event once for each.
//
// Handle fails once c has started a namespace.
func Handle[T metav1.Object](c Component, view *informerset.View[string, T], h cache.ResourceEventHandler) error {
	if c == nil || view == nil || h == nil {
		return errors.New("fission: Handle needs a component, a View and a handler")
	}
	handler := view.Bridge(originalsHandler{h}, informerset.IgnoreLeftScope)
	d := c.driver()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hasStarted {
		return fmt.Errorf("%s: a handler must be added before the first namespace starts", d.name)
	}
	d.handlers = append(d.handlers, func(ctx context.Context, scope *lifecycle.Scope[string]) error {
		registration, err := view.HandleScope(scope, handler)
		if err != nil {
			return err
		}
		return registration.Wait(ctx)
	})
	return nil
}

// Lister returns a generated lister on one namespace of a View, with objects of the
// fork's own types:
//
//	functions, err := fission.Lister(shared.Functions(), namespace, listers.NewFunctionLister)
//
// It fails with informerset.ErrNotWatched or ErrNotSynced unless the namespace is
// served. Get a lister for each piece of work, and do not keep it.
func Lister[T metav1.Object, L any](
	view *informerset.View[string, T], namespace string, newLister func(cache.Indexer) L,
) (lister L, err error) {
	if view == nil || newLister == nil {
		return lister, errors.New("fission: Lister needs a View and a constructor")
	}
	indexer, err := view.Indexer(namespace)
	if err != nil {
		return lister, err
	}
	return newLister(originalsIndexer{indexer}), nil
}

// originalOf returns the Original of one of this package's objects, such as a Function. It returns
// any other object, such as a Pod, as it is.
func originalOf(obj any) any {
	if converted, ok := obj.(interface{ original() runtime.Object }); ok {
		return converted.original()
	}
	return obj
}

// originalsOf replaces each of objs with its originalOf, in place.
func originalsOf(objs []any) []any {
	for i, obj := range objs {
		objs[i] = originalOf(obj)
	}
	return objs
}

// An originalsHandler passes each event on to next, with objects of the fork's own types.
type originalsHandler struct{ next cache.ResourceEventHandler }

func (h originalsHandler) OnAdd(obj any, isInitial bool) { h.next.OnAdd(originalOf(obj), isInitial) }
func (h originalsHandler) OnUpdate(old, obj any)         { h.next.OnUpdate(originalOf(old), originalOf(obj)) }
func (h originalsHandler) OnDelete(obj any)              { h.next.OnDelete(originalOf(obj)) }

// An originalsIndexer is a cache.Indexer that returns objects of the fork's own types.
type originalsIndexer struct{ cache.Indexer }

func (x originalsIndexer) List() []any { return originalsOf(x.Indexer.List()) }

func (x originalsIndexer) Get(like any) (any, bool, error) {
	obj, exists, err := x.Indexer.Get(like)
	return originalOf(obj), exists, err
}

func (x originalsIndexer) GetByKey(key string) (any, bool, error) {
	obj, exists, err := x.Indexer.GetByKey(key)
	return originalOf(obj), exists, err
}

func (x originalsIndexer) Index(name string, like any) ([]any, error) {
	objs, err := x.Indexer.Index(name, like)
	return originalsOf(objs), err
}

func (x originalsIndexer) ByIndex(name, value string) ([]any, error) {
	objs, err := x.Indexer.ByIndex(name, value)
	return originalsOf(objs), err
}
