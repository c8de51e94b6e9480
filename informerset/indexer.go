package informerset

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset/internal/store"
)

var errReadOnly = errors.New("informerset: the indexer is read-only")

// Indexer returns a read-only view of key's objects for a generated lister. It
// has the View's indexes and cache.NamespaceIndex.
//
// A lister's List cannot fail, so the errors come from here: get an Indexer for
// each piece of work, and do not keep it. Once key has stopped, one that was
// kept fails its Gets with ErrNotWatched and lists the objects it last held.
func (v *View[K, T]) Indexer(key K) (cache.Indexer, error) {
	retained := v.retain(key)
	if retained.objects == nil {
		return nil, v.readError(key)
	}
	return indexer[K, T]{Indexer: v.emptyIndexer, retainedStore: retained}, nil
}

// An indexer is a cache.Indexer that reads one key's store.
type indexer[K comparable, T metav1.Object] struct {
	cache.Indexer // an empty one, for the methods that newer client-go versions add
	retainedStore[K, T]
}

func (indexer[K, T]) Add(any) error                    { return errReadOnly }
func (indexer[K, T]) Update(any) error                 { return errReadOnly }
func (indexer[K, T]) Delete(any) error                 { return errReadOnly }
func (indexer[K, T]) Replace([]any, string) error      { return errReadOnly }
func (indexer[K, T]) Resync() error                    { return errReadOnly }
func (indexer[K, T]) AddIndexers(cache.Indexers) error { return errReadOnly }

func (x indexer[K, T]) List() []any {
	x.objects.RLock()
	defer x.objects.RUnlock()
	return untyped(x.objects.AppendTo(nil))
}

func (x indexer[K, T]) ListKeys() []string { return cacheKeys(x.List()) }

func (x indexer[K, T]) Get(obj any) (any, bool, error) {
	key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	if err != nil {
		return nil, false, err
	}
	return x.GetByKey(key)
}

func (x indexer[K, T]) GetByKey(key string) (any, bool, error) {
	namespace, name, err := cache.SplitMetaNamespaceKey(key)
	if err != nil {
		return nil, false, err
	}
	x.objects.RLock()
	obj, found, malformed := x.objects.Get(store.Name{Namespace: namespace, Name: name})
	x.objects.RUnlock()
	s := x.stream
	switch {
	case !s.isReadable():
		return nil, false, s.view.keyError(s.run.key, ErrNotWatched)
	case !found:
		return nil, false, neverNotFound(malformed)
	}
	return obj, true, nil
}

func (x indexer[K, T]) ByIndex(name, value string) ([]any, error) {
	if name == cache.NamespaceIndex {
		return slices.DeleteFunc(x.List(), func(obj any) bool { return obj.(T).GetNamespace() != value }), nil
	}
	var objs []T
	err := x.stream.view.withIndex(x.objects, name, func(*store.Index[T]) {
		objs, _, _ = x.objects.LookUp([]Term{{Index: name, Value: value}})
	})
	return untyped(objs), err
}

func (x indexer[K, T]) Index(name string, obj any) ([]any, error) {
	valuesOf, ok := x.GetIndexers()[name]
	if !ok {
		return nil, fmt.Errorf("%s: no index is named %q", x.stream.view.topic, name)
	}
	values, err := valuesOf(obj)
	if err != nil {
		return nil, err
	}
	if len(values) == 1 {
		return x.ByIndex(name, values[0])
	}
	union := map[string]any{}
	for _, value := range values {
		objs, err := x.ByIndex(name, value)
		if err != nil {
			return nil, err
		}
		for i, key := range cacheKeys(objs) {
			union[key] = objs[i]
		}
	}
	return slices.Collect(maps.Values(union)), nil
}

func (x indexer[K, T]) IndexKeys(name, value string) ([]string, error) {
	objs, err := x.ByIndex(name, value)
	return cacheKeys(objs), err
}

func (x indexer[K, T]) ListIndexFuncValues(name string) []string {
	var values []string
	if name != cache.NamespaceIndex {
		// Like client-go's, this has no way to report an unknown index.
		_ = x.stream.view.withIndex(x.objects, name, func(ix *store.Index[T]) { values = ix.Values() })
		return values
	}
	for _, obj := range x.List() {
		values = append(values, obj.(T).GetNamespace())
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func (x indexer[K, T]) GetIndexers() cache.Indexers {
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	for name, values := range x.stream.view.indexes.Range {
		// Listers query this index with a bare ObjectMeta, which a user's function cannot take.
		if name == cache.NamespaceIndex {
			continue
		}
		indexers[name.(string)] = func(obj any) ([]string, error) {
			typed, ok := obj.(T)
			if !ok {
				return nil, fmt.Errorf("index %q cannot take a %T", name, obj)
			}
			return values.(func(T) []string)(typed), nil
		}
	}
	return indexers
}

func untyped[T metav1.Object](objs []T) []any {
	out := make([]any, len(objs))
	for i, obj := range objs {
		out[i] = obj
	}
	return out
}

// cacheKeys returns the "namespace/name" of each object.
func cacheKeys(objs []any) []string {
	keys := make([]string, len(objs))
	for i, obj := range objs {
		keys[i] = cache.MetaObjectToName(obj.(metav1.Object)).String()
	}
	return keys
}
