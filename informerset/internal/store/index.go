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

// A build is an Index that is being made from a copy of the objects, without the lock.
type build struct {
	changed map[string]bool // the IDs of the objects that the copy no longer has right
	done    chan struct{}
}

// Index returns nil unless the named index is built.
func (s *Store[T]) Index(name string) *Index[T] { return s.indexes[name] }

// WithIndex calls read under the lock, which it takes. It first builds the index if need be,
// or waits for the call that does, and fails if values panics.
func (s *Store[T]) WithIndex(name string, values func(T) []string, read func(*Index[T])) error {
	s.Lock()
	defer s.Unlock()
	for b := s.builds[name]; b != nil; b = s.builds[name] {
		s.unlocked(func() { <-b.done })
	}
	if s.indexes[name] == nil {
		if err := panics.Catch(func() error { return s.build(name, values) }); err != nil {
			return err
		}
	}
	read(s.indexes[name])
	return nil
}

func (s *Store[T]) unlocked(f func()) {
	s.Unlock()
	defer s.Lock()
	f()
}

// build lets go of the lock for most of its work, because a feed that all keys share would
// otherwise stand still for as long as the largest key takes.
func (s *Store[T]) build(name string, values func(T) []string) error {
	b := &build{changed: map[string]bool{}, done: make(chan struct{})}
	if s.builds == nil {
		s.builds = map[string]*build{}
	}
	s.builds[name] = b
	defer func() {
		delete(s.builds, name)
		if len(s.builds) == 0 {
			s.builds = nil
		}
		close(b.done)
	}()

	ix := &Index[T]{values: values, objects: map[string]map[string]T{}}
	copied := maps.Clone(s.objects)
	s.unlocked(func() {
		for id, obj := range copied {
			ix.add(id, obj)
		}
	})
	for id := range b.changed {
		if old, had := copied[id]; had {
			ix.remove(id, old)
		}
		if obj, has := s.objects[id]; has {
			ix.add(id, obj)
		}
	}
	if s.indexes == nil {
		s.indexes = map[string]*Index[T]{}
	}
	s.indexes[name] = ix
	return nil
}

func (s *Store[T]) index(id string, obj T)   { s.eachIndex((*Index[T]).add, id, obj) }
func (s *Store[T]) unindex(id string, obj T) { s.eachIndex((*Index[T]).remove, id, obj) }

// eachIndex drops an index whose function panics. The next query builds it
// again, and gets the panic as its error.
func (s *Store[T]) eachIndex(update func(*Index[T], string, T), id string, obj T) {
	if s.builds == nil && s.indexes == nil {
		return
	}
	for _, b := range s.builds {
		b.changed[id] = true
	}
	for name, ix := range s.indexes {
		err := panics.Catch(func() error {
			update(ix, id, obj)
			return nil
		})
		if err != nil {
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
		delete(ix.objects[value], id)
		if len(ix.objects[value]) == 0 {
			delete(ix.objects, value)
		}
	}
}
