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
	census  Census                  // nil unless one has been set
}

// A Census is told which values an Index has. It is called under the Store's lock.
type Census interface {
	Gained(value string)
	Lost(value string)
	// Begun follows the values that the Index had when the Census was set.
	Begun()
	// Ended says that the Index is being dropped. Lost follows for each of its values.
	Ended()
}

// A Term asks for the objects for which the named index gives Value.
type Term struct{ Index, Value string }

// A build is an Index that is being made from a copy of the objects, without the lock.
type build struct {
	changed map[string]bool // the IDs of the objects that the copy no longer has right
	done    chan struct{}
}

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
		for id, held := range copied {
			ix.add(id, held.object, values(held.object))
		}
	})
	for id := range b.changed {
		if old, had := copied[id]; had {
			ix.remove(id, values(old.object))
		}
		if held, has := s.objects[id]; has {
			ix.add(id, held.object, values(held.object))
		}
	}
	if s.indexes == nil {
		s.indexes = map[string]*Index[T]{}
	}
	s.indexes[name] = ix
	return nil
}

// reindex drops an index whose function panics. The next query builds it again, and gets the
// panic as its error.
func (s *Store[T]) reindex(c Change[T]) {
	if s.builds == nil && s.indexes == nil {
		return
	}
	for _, b := range s.builds {
		b.changed[c.ID] = true
	}
	for name, ix := range s.indexes {
		err := panics.Catch(func() error {
			ix.update(c)
			return nil
		})
		if err != nil {
			s.dropIndex(name)
		}
	}
}

func (s *Store[T]) dropIndex(name string) {
	ix := s.indexes[name]
	delete(s.indexes, name)
	if ix.census == nil {
		return
	}
	ix.census.Ended()
	for value := range ix.objects {
		ix.census.Lost(value)
	}
}

// LookUp returns the objects that match all of the terms, of which there must be one or more. If
// an index is not built, it returns that one's name instead.
func (s *Store[T]) LookUp(terms []Term) (objs []T, unbuilt string, ok bool) {
	var fewest map[string]T
	for i, term := range terms {
		ix := s.indexes[term.Index]
		if ix == nil {
			return nil, term.Index, false
		}
		if matches := ix.objects[term.Value]; i == 0 || len(matches) < len(fewest) {
			fewest = matches
		}
	}
	objs = make([]T, 0, len(fewest))
	for id, obj := range fewest {
		if len(terms) == 1 || s.matches(id, terms) {
			objs = append(objs, obj)
		}
	}
	return objs, "", true
}

func (s *Store[T]) matches(id string, terms []Term) bool {
	for _, term := range terms {
		if _, has := s.indexes[term.Index].objects[term.Value][id]; !has {
			return false
		}
	}
	return true
}

// LookUp returns the objects for which the function gives value.
func (ix *Index[T]) LookUp(value string) []T {
	return slices.AppendSeq(make([]T, 0, len(ix.objects[value])), maps.Values(ix.objects[value]))
}

// Values returns all that the function has given.
func (ix *Index[T]) Values() []string { return slices.Collect(maps.Keys(ix.objects)) }

// SetCensus does nothing if ix has one, or s is closed. It needs the lock for writing.
func (s *Store[T]) SetCensus(ix *Index[T], c Census) {
	if ix.census != nil || s.isClosed {
		return
	}
	ix.census = c
	for value := range ix.objects {
		c.Gained(value)
	}
	c.Begun()
}

// update keeps a value that the object still has, because a Census is read without the Store's
// lock, and must not lose it even for a moment.
func (ix *Index[T]) update(c Change[T]) {
	var before, after []string
	if c.Kind != Added {
		before = ix.values(c.Old)
	}
	if c.Kind != Deleted {
		after = ix.values(c.Object)
	}
	for _, value := range before {
		delete(ix.objects[value], c.ID)
	}
	ix.add(c.ID, c.Object, after)
	ix.dropEmpty(before)
}

func (ix *Index[T]) add(id string, obj T, values []string) {
	for _, value := range values {
		if ix.objects[value] == nil {
			ix.objects[value] = map[string]T{}
			if ix.census != nil {
				ix.census.Gained(value)
			}
		}
		ix.objects[value][id] = obj
	}
}

func (ix *Index[T]) remove(id string, values []string) {
	for _, value := range values {
		delete(ix.objects[value], id)
	}
	ix.dropEmpty(values)
}

func (ix *Index[T]) dropEmpty(values []string) {
	for _, value := range values {
		if objs, has := ix.objects[value]; !has || len(objs) > 0 {
			continue
		}
		delete(ix.objects, value)
		if ix.census != nil {
			ix.census.Lost(value)
		}
	}
}
