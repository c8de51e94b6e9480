package store

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/panics"
)

// An Index is built by its first query, so that adding one need not coordinate
// with keys that are starting. Its Store's lock guards it.
type Index[T metav1.Object] struct {
	values  func(T) []string
	objects map[string]map[string]T // by value and ID
}

// Index returns nil unless the named index is built.
func (s *Store[T]) Index(name string) *Index[T] { return s.indexes[name] }

// BuildIndex fails if values panics.
func (s *Store[T]) BuildIndex(name string, values func(T) []string) (*Index[T], error) {
	if ix := s.indexes[name]; ix != nil {
		return ix, nil
	}
	ix := &Index[T]{values: values, objects: map[string]map[string]T{}}
	err := panics.Catch(func() error {
		for id, obj := range s.objects {
			ix.add(id, obj)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if s.indexes == nil {
		s.indexes = map[string]*Index[T]{}
	}
	s.indexes[name] = ix
	return ix, nil
}

func (s *Store[T]) index(id string, obj T)   { s.eachIndex((*Index[T]).add, id, obj) }
func (s *Store[T]) unindex(id string, obj T) { s.eachIndex((*Index[T]).remove, id, obj) }

// eachIndex drops an index whose function panics. The next query builds it
// again, and gets the panic as its error.
func (s *Store[T]) eachIndex(update func(*Index[T], string, T), id string, obj T) {
	for name, ix := range s.indexes {
		if panics.Catch(func() error { update(ix, id, obj); return nil }) != nil {
			delete(s.indexes, name)
		}
	}
}

// LookUp returns the objects for which the function gives value.
func (ix *Index[T]) LookUp(value string) []T {
	return slices.AppendSeq(make([]T, 0, len(ix.objects[value])), maps.Values(ix.objects[value]))
}

// Values returns all that the function has given.
func (ix *Index[T]) Values() []string { return slices.Collect(maps.Keys(ix.objects)) }

func (ix *Index[T]) add(id string, obj T) {
	for _, value := range ix.values(obj) {
		if ix.objects[value] == nil {
			ix.objects[value] = map[string]T{}
		}
		ix.objects[value][id] = obj
	}
}

func (ix *Index[T]) remove(id string, obj T) {
	for _, value := range ix.values(obj) {
		if delete(ix.objects[value], id); len(ix.objects[value]) == 0 {
			delete(ix.objects, value)
		}
	}
}
