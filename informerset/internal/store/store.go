// Package store holds one key's objects of one kind, and works out what each piece
// of news changes. It knows nothing of feeds or handlers.
package store

import (
	"maps"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/problems"
)

// A Store's zero value is empty. Apply, Replace, Reuse and WithIndex take its lock. The
// caller holds it for all other methods, for writing if they change anything.
type Store[T metav1.Object] struct {
	sync.RWMutex
	objects   map[string]T // by ID
	malformed problems.Set // by hidden ID
	namespace string       // of the first object
	mixed     bool         // others have had another
	indexes   map[string]*Index[T]
	builds    map[string]*build // nil while there is none
	listener  Listener[T]
}

// A Listener is called under the Store's lock, and must not block.
type Listener[T metav1.Object] interface {
	Changed(Change[T])
	// Malformed gets the errors of all objects whose latest version was refused.
	Malformed(error)
}

// A Name is an object's.
type Name struct{ Namespace, Name string }

func (n Name) String() string {
	if n.Namespace == "" {
		return n.Name
	}
	return n.Namespace + "/" + n.Name
}

// An Item is the news about one object.
type Item[T metav1.Object] struct {
	Name
	UID     types.UID
	Object  T
	Err     error // why Object is not set, if it should have been
	Decoded bool  // Object is set
	Gone    bool
}

// A Change is what became of one object. Old is set unless it was Added.
type Change[T metav1.Object] struct {
	ID          string // stands for its Name within the Store
	Object, Old T
	Kind        Kind
}

// A Kind is a sort of Change.
type Kind uint8

// The Kinds.
const (
	Added Kind = iota + 1
	Updated
	Deleted
)

// ID returns what stands for n. It is shorter than a Name, which matters in thousands of small maps.
func (s *Store[T]) ID(n Name) string {
	if n.Namespace == s.namespace {
		return n.Name
	}
	return n.Namespace + "/" + n.Name
}

// Listen replaces the Listener, which may be nil.
func (s *Store[T]) Listen(l Listener[T]) {
	s.listener = l
	if l != nil && s.malformed.Len() > 0 {
		l.Malformed(s.malformed.Err())
	}
}

// Apply takes in the news about one object.
func (s *Store[T]) Apply(it Item[T]) {
	s.Lock()
	defer s.Unlock()
	s.tellMalformed(s.apply(it))
}

// Replace applies the difference between a new list and what s holds.
func (s *Store[T]) Replace(list []Item[T]) {
	s.Lock()
	defer s.Unlock()
	missing, malformedChanged := map[string]bool{}, false
	for id := range s.objects {
		missing[id] = true
	}
	for topic := range s.malformed.All {
		missing[strings.TrimPrefix(topic, problems.Hidden(""))] = true
	}
	for i := 0; i < len(list) && len(missing) > 0; i++ {
		delete(missing, s.ID(list[i].Name))
	}
	for id := range missing {
		malformedChanged = s.change(id, Item[T]{Gone: true}) || malformedChanged
	}
	for _, it := range list {
		if old, ok := s.objects[s.ID(it.Name)]; !ok || !unchanged(old, it) || s.refusal(s.ID(it.Name)) != nil {
			malformedChanged = s.apply(it) || malformedChanged
		}
	}
	s.tellMalformed(malformedChanged)
}

func (s *Store[T]) apply(it Item[T]) (malformedChanged bool) {
	if !it.Gone {
		if s.objects == nil {
			s.objects, s.namespace = map[string]T{}, it.Namespace
		}
		s.mixed = s.mixed || it.Namespace != s.namespace
	}
	return s.change(s.ID(it.Name), it)
}

func (s *Store[T]) change(id string, it Item[T]) (malformedChanged bool) {
	if it.Gone {
		it.Err = nil
	}
	if it.Err != nil || s.malformed.Len() > 0 {
		malformedChanged = s.malformed.Put(problems.Hidden(id), it.Err)
	}
	old, had := s.objects[id]
	if another := had && replaced(old, it); another || had && it.Gone {
		last := old
		if it.Decoded && !another {
			last = it.Object
		}
		s.unindex(id, old)
		delete(s.objects, id)
		s.tell(Change[T]{Kind: Deleted, ID: id, Object: last, Old: old})
		had = false
	}
	if it.Gone || !it.Decoded {
		return malformedChanged
	}
	c := Change[T]{Kind: Added, ID: id, Object: it.Object}
	if had {
		c.Kind, c.Old = Updated, old
		s.unindex(id, old)
	}
	s.objects[id] = it.Object
	s.index(id, it.Object)
	s.tell(c)
	return malformedChanged
}

func (s *Store[T]) tell(c Change[T]) {
	if s.listener != nil {
		s.listener.Changed(c)
	}
}

func (s *Store[T]) tellMalformed(changed bool) {
	if changed && s.listener != nil {
		s.listener.Malformed(s.malformed.Err())
	}
}

// replaced reports whether it is another object than held, under its name.
func replaced[T metav1.Object](held T, it Item[T]) bool {
	uid := held.GetUID()
	return uid != "" && it.UID != "" && uid != it.UID
}

// Get returns the last good version of an object, or else why there is none.
func (s *Store[T]) Get(n Name) (obj T, found bool, refused error) {
	id := s.ID(n)
	obj, found = s.objects[id]
	if !found {
		refused = s.refusal(id)
	}
	return obj, found, refused
}

func (s *Store[T]) refusal(id string) error {
	if s.malformed.Len() == 0 {
		return nil
	}
	return s.malformed.Get(problems.Hidden(id))
}

// Namespace returns that of every object so far, unless they span several.
func (s *Store[T]) Namespace() (namespace string, only bool) { return s.namespace, !s.mixed }

// All yields the objects by ID.
func (s *Store[T]) All(yield func(string, T) bool) { maps.All(s.objects)(yield) }

// AppendTo appends the objects, in no order.
func (s *Store[T]) AppendTo(objs []T) []T {
	objs = slices.Grow(objs, len(s.objects))
	for _, obj := range s.objects {
		objs = append(objs, obj)
	}
	return objs
}

// Lacks returns the error of one object that exists, but has no good version.
func (s *Store[T]) Lacks() error {
	for topic, err := range s.malformed.All {
		if _, held := s.objects[strings.TrimPrefix(topic, problems.Hidden(""))]; !held {
			return err
		}
	}
	return nil
}

// Empty reports whether s knows of no object, good or malformed.
func (s *Store[T]) Empty() bool { return len(s.objects) == 0 && s.malformed.Len() == 0 }

// Detach drops the Listener and the indexes, and returns a copy of the objects that
// nothing will change.
func (s *Store[T]) Detach() *Store[T] {
	s.listener, s.indexes = nil, nil
	detached := &Store[T]{objects: maps.Clone(s.objects), namespace: s.namespace, mixed: s.mixed}
	for topic, err := range s.malformed.All {
		detached.malformed.Put(topic, err)
	}
	return detached
}
