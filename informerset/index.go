package informerset

import (
	"fmt"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/problems"
)

// AddIndex adds an index to all keys, present and future, for ByIndex, ByIndexes, KeysByIndex and
// Indexer. values returns the values under which an object is to be found. It runs under a lock, so
// it must be pure and must not call this library. If it panics, queries of the index fail in that
// key.
//
// AddIndex may be called at any time, and does not block: each key builds the index at its first
// query. It fails if name is empty or taken, or values is nil. Calls of Watch that share a View
// share its index names too.
func (v *View[K, T]) AddIndex(name string, values func(T) []string) error {
	if name == "" || values == nil {
		return fmt.Errorf("%s: an index needs a name and a function", v.topic)
	}
	_, isTaken := v.indexes.LoadOrStore(name, values)
	if isTaken {
		return fmt.Errorf("%s: duplicate index %q", v.topic, name)
	}
	return nil
}

// ByIndex returns key's objects for which the named index gives value, in no order. It fails as
// List does, and also if the index has not been added or its function panics.
func (v *View[K, T]) ByIndex(key K, name, value string) ([]T, error) {
	return v.ByIndexes(key, Term{Index: name, Value: value})
}

// A Term is one condition of ByIndexes or KeysByIndex. It matches the objects for which an index
// gives a value. Its fields are:
//
//	Index string // the name that was given to AddIndex
//	Value string // must be among the values that the index gives for an object
type Term = store.Term

// ByIndexes is ByIndex for the objects that match all of the terms. Without terms, it is List. Once
// the indexes are built it calls no index function, and visits only the objects of the rarest term.
func (v *View[K, T]) ByIndexes(key K, terms ...Term) ([]T, error) {
	if len(terms) == 0 {
		return v.List(key)
	}
	// Each round builds one index that is missing, which needs the write lock.
	for {
		objects, err := v.lockForRead(key)
		if err != nil {
			return nil, err
		}
		objs, unbuilt, ok := objects.LookUp(terms)
		objects.RUnlock()
		if ok {
			return objs, nil
		}
		// The empty store is shared by all keys, and gets no index.
		if objects == &v.empty {
			return []T{}, v.checkTerms(terms)
		}
		if err := v.withIndex(objects, unbuilt, func(*store.Index[T]) {}); err != nil {
			return nil, err
		}
	}
}

// checkTerms fails if a term names an index that has not been added.
func (v *View[K, T]) checkTerms(terms []Term) error {
	for _, term := range terms {
		if _, err := v.indexFunc(term.Index); err != nil {
			return err
		}
	}
	return nil
}

func (v *View[K, T]) indexFunc(name string) (func(T) []string, error) {
	values, ok := v.indexes.Load(name)
	if !ok {
		return nil, fmt.Errorf("%s: no index is named %q", v.topic, name)
	}
	return values.(func(T) []string), nil
}

// withIndex calls read under the write lock of objects, which it takes. It first builds the named
// index if need be.
func (v *View[K, T]) withIndex(objects *store.Store[T], name string, read func(*store.Index[T])) error {
	values, err := v.indexFunc(name)
	if err != nil {
		return err
	}
	return problems.About(v.topic+" index "+name, objects.WithIndex(name, values, read))
}
