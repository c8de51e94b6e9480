package informerset

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/panics"
)

// A store holds one key's objects of one kind. Its stream's lock guards it.
type store[T metav1.Object] struct {
	objects   map[objectID]T
	malformed map[objectID]error
	namespace string // of every object so far, unless mixed
	mixed     bool
	// An index is built by its first query, so that adding one need not
	// coordinate with keys that are starting.
	indexes map[string]*index[T]
}

type index[T metav1.Object] struct {
	values func(T) []string
	ids    map[string]map[objectID]struct{}
}

func (s *store[T]) note(id objectID) {
	if s.objects == nil {
		s.objects, s.namespace = map[objectID]T{}, id.namespace
	}
	s.mixed = s.mixed || id.namespace != s.namespace
}

func (s *store[T]) put(id objectID, obj T) {
	s.note(id)
	if len(s.indexes) > 0 {
		s.unindex(id)
		s.eachIndex(func(ix *index[T]) { ix.add(id, obj) })
	}
	s.objects[id] = obj
}

func (s *store[T]) remove(id objectID) {
	s.unindex(id)
	delete(s.objects, id)
}

func (s *store[T]) list() []T {
	return slices.AppendSeq(make([]T, 0, len(s.objects)), maps.Values(s.objects))
}

func (s *store[T]) unindex(id objectID) {
	if old, ok := s.objects[id]; ok {
		s.eachIndex(func(ix *index[T]) { ix.remove(id, old) })
	}
}

// eachIndex drops an index whose function panics. The next query builds it
// again, and gets the panic as its error.
func (s *store[T]) eachIndex(update func(*index[T])) {
	for name, ix := range s.indexes {
		if panics.Catch(func() error { update(ix); return nil }) != nil {
			delete(s.indexes, name)
		}
	}
}

func (s *store[T]) buildIndex(name string, values func(T) []string) (*index[T], error) {
	if ix := s.indexes[name]; ix != nil {
		return ix, nil
	}
	ix := &index[T]{values: values, ids: map[string]map[objectID]struct{}{}}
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
		s.indexes = map[string]*index[T]{}
	}
	s.indexes[name] = ix
	return ix, nil
}

func (s *store[T]) lookUp(ix *index[T], value string) []T {
	objs := make([]T, 0, len(ix.ids[value]))
	for id := range ix.ids[value] {
		if obj, ok := s.objects[id]; ok {
			objs = append(objs, obj)
		}
	}
	return objs
}

func (ix *index[T]) add(id objectID, obj T) {
	for _, value := range ix.values(obj) {
		if ix.ids[value] == nil {
			ix.ids[value] = map[objectID]struct{}{}
		}
		ix.ids[value][id] = struct{}{}
	}
}

func (ix *index[T]) remove(id objectID, obj T) {
	for _, value := range ix.values(obj) {
		if delete(ix.ids[value], id); len(ix.ids[value]) == 0 {
			delete(ix.ids, value)
		}
	}
}
