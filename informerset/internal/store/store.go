// Package store holds one key's objects of one kind, and works out what each piece
// of news changes. It knows nothing of feeds or handlers.
package store

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/problems"
)

// A Store's zero value is empty. Apply, Replace, Reuse, Holds and WithIndex take its lock, and
// Len and Bytes need none. The caller holds it for all other methods, for writing if they change anything.
type Store[T metav1.Object] struct {
	sync.RWMutex
	objects   map[string]entry[T] // by ID
	bytes     atomic.Int64        // of the objects and the malformed ones
	count     atomic.Int64        // of the objects
	malformed problems.Set        // by hidden ID
	namespace string              // of the first object
	mixed     bool                // others have had another
	isClosed  bool
	indexes   map[string]*Index[T]
	builds    map[string]*build // nil while there is none
	listener  Listener[T]
}

type entry[T metav1.Object] struct {
	object T
	bytes  int32
}

// refusalBytes stands for the error that is kept of a malformed object.
const refusalBytes = 1 << 10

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
	Bytes   int32 // of the memory that Object holds
	Decoded bool  // Object is set
	Gone    bool
}

// Weight returns what a Store counts for holding it.
func (it Item[T]) Weight() int64 {
	if it.Err != nil {
		return refusalBytes
	}
	return int64(it.Bytes)
}

// A Change is what became of one object. Old is set unless it was Added.
type Change[T metav1.Object] struct {
	ID          string // stands for its Name within the Store
	Object, Old T
	Outdated    int32 // the bytes of the objects that only the Change still holds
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
	if !s.isClosed {
		s.tellMalformed(s.apply(it))
	}
}

// Replace applies the difference between a new list and what s holds.
func (s *Store[T]) Replace(list []Item[T]) {
	s.Lock()
	defer s.Unlock()
	if s.isClosed {
		return
	}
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
		if old, ok := s.objects[s.ID(it.Name)]; !ok || !unchanged(old.object, it) || s.refusal(s.ID(it.Name)) != nil {
			malformedChanged = s.apply(it) || malformedChanged
		}
	}
	s.tellMalformed(malformedChanged)
}

func (s *Store[T]) apply(it Item[T]) (malformedChanged bool) {
	if !it.Gone {
		if s.objects == nil {
			s.objects, s.namespace = map[string]entry[T]{}, it.Namespace
		}
		s.mixed = s.mixed || it.Namespace != s.namespace
	}
	return s.change(s.ID(it.Name), it)
}

func (s *Store[T]) change(id string, it Item[T]) (malformedChanged bool) {
	if it.Gone {
		it.Err = nil
	}
	if before := s.malformed.Len(); it.Err != nil || before > 0 {
		malformedChanged = s.malformed.Put(problems.Hidden(id), it.Err)
		s.bytes.Add(int64(s.malformed.Len()-before) * refusalBytes)
	}
	if old, had := s.objects[id]; had && (it.Gone || replaced(old.object, it)) {
		s.remove(id, old, it)
	}
	if !it.Gone && it.Decoded {
		s.put(id, it)
	}
	return malformedChanged
}

// remove gives the Listener the object's last version, if the news has it. That stands for the old one
// too, or a key that deletes its objects would need twice their memory.
func (s *Store[T]) remove(id string, old entry[T], it Item[T]) {
	c := Change[T]{Kind: Deleted, ID: id, Object: old.object, Old: old.object, Outdated: old.bytes}
	delete(s.objects, id)
	s.count.Store(int64(len(s.objects)))
	s.bytes.Add(-int64(old.bytes))
	s.reindex(c)
	if it.Decoded && !replaced(old.object, it) {
		c.Object = it.Object
		c.Old = it.Object
		c.Outdated = it.Bytes
	}
	s.tell(c)
}

func (s *Store[T]) put(id string, it Item[T]) {
	c := Change[T]{Kind: Added, ID: id, Object: it.Object}
	old, had := s.objects[id]
	if had {
		c.Kind = Updated
		c.Old = old.object
	}
	if had && !isResync(old.object, it.Object) {
		c.Outdated = old.bytes
	}
	s.objects[id] = entry[T]{it.Object, it.Bytes}
	s.count.Store(int64(len(s.objects)))
	s.bytes.Add(int64(it.Bytes - old.bytes))
	s.reindex(c)
	s.tell(c)
}

// isResync is true if an informer has passed on the object that is held.
func isResync[T metav1.Object](held, obj T) bool {
	version := obj.GetResourceVersion()
	return version != "" && version == held.GetResourceVersion()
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
	held, found := s.objects[id]
	if !found {
		refused = s.refusal(id)
	}
	return held.object, found, refused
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
func (s *Store[T]) All(yield func(string, T) bool) {
	for id, held := range s.objects {
		if !yield(id, held.object) {
			return
		}
	}
}

// Len returns the number of objects. s may be nil.
func (s *Store[T]) Len() int64 {
	if s == nil {
		return 0
	}
	return s.count.Load()
}

// Bytes estimates the memory of the objects. s may be nil.
func (s *Store[T]) Bytes() int64 {
	if s == nil {
		return 0
	}
	return s.bytes.Load()
}

// AppendTo appends the objects, in no order.
func (s *Store[T]) AppendTo(objs []T) []T {
	objs = slices.Grow(objs, len(s.objects))
	for _, held := range s.objects {
		objs = append(objs, held.object)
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

// Close drops the Listener and the indexes. The objects stay as they are, whatever news follows.
func (s *Store[T]) Close() {
	s.isClosed = true
	s.listener = nil
	for name := range s.indexes {
		s.dropIndex(name)
	}
}
