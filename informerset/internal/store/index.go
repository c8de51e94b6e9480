package store

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/panics"
)

// An Index finds objects by the values that a function gives for them. It is built by its first
// query, so that adding one need not coordinate with keys that are starting. Its Store's lock
// guards it.
type Index[T metav1.Object] struct {
	values   func(T) []string
	objects  map[string]map[string]T // by value and ID
	listener IndexListener           // nil unless one has been set
}

// An IndexListener is told which values an Index has. It is called under the Store's lock.
type IndexListener interface {
	// Gained is called when the first object has value.
	Gained(value string)
	// Lost is called when no object has value any more.
	Lost(value string)
	// Begun is called once Gained has been called for each value that the Index had at first.
	Begun()
	// Ended is called when the Index is dropped, before Lost is called for each of its values.
	Ended()
}

// A Term asks for the objects for which an index gives a value.
type Term struct {
	// Index is the name that the index was added with.
	Index string
	// Value must be among those that the index's function returns for an object.
	Value string
}

// A build is an Index that is being made from a copy of the objects, without the lock.
type build struct {
	changed map[string]bool // the IDs of the objects that have changed since the copy was made
	done    chan struct{}
}

// WithIndex calls read with the named index, under the write lock, which it takes. It first builds
// the index if need be, or waits for the call that does. It fails if values panics.
func (s *Store[T]) WithIndex(name string, values func(T) []string, read func(*Index[T])) error {
	s.Lock()
	defer s.Unlock()
	for s.builds[name] != nil {
		done := s.builds[name].done
		s.unlocked(func() { <-done })
	}
	if s.indexes[name] == nil {
		err := panics.Catch(func() error {
			s.build(name, values)
			return nil
		})
		if err != nil {
			return err
		}
	}
	read(s.indexes[name])
	return nil
}

// unlocked lets go of the write lock while it calls f.
func (s *Store[T]) unlocked(f func()) {
	s.Unlock()
	defer s.Lock()
	f()
}

// build makes the named index. The write lock is held, but build lets go of it for most of its
// work. A feed that all keys share would otherwise stand still for as long as the largest key
// takes.
func (s *Store[T]) build(name string, values func(T) []string) {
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
}

// reindex applies c to the indexes, and notes it for those that are being built. It drops an index
// whose function panics. The next query builds that again, and gets the panic as its error.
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
	if ix.listener == nil {
		return
	}
	ix.listener.Ended()
	for value := range ix.objects {
		ix.listener.Lost(value)
	}
}

// LookUp returns the objects that match all of the terms, of which there must be one or more. If an
// index is not built, ok is false and unbuilt is its name.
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

// Values returns each value that some object has, in no order.
func (ix *Index[T]) Values() []string { return slices.Collect(maps.Keys(ix.objects)) }

// ListenToIndex makes l the listener of ix, and tells it the present values. It does nothing if ix
// has a listener, or s is closed. The write lock is held.
func (s *Store[T]) ListenToIndex(ix *Index[T], l IndexListener) {
	if ix.listener != nil || s.isClosed {
		return
	}
	ix.listener = l
	for value := range ix.objects {
		l.Gained(value)
	}
	l.Begun()
}

// update applies c. It drops empty values only at the end, because what the listener records is
// read without the Store's lock. A value that the object still has must not be lost even for a
// moment.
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
			if ix.listener != nil {
				ix.listener.Gained(value)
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

// dropEmpty forgets those of values that no object has any more.
func (ix *Index[T]) dropEmpty(values []string) {
	for _, value := range values {
		if objs, has := ix.objects[value]; !has || len(objs) > 0 {
			continue
		}
		delete(ix.objects, value)
		if ix.listener != nil {
			ix.listener.Lost(value)
		}
	}
}
