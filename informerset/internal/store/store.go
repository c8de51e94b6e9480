// Package store holds one key's objects of one kind, and works out what each event or list changes.
// It knows nothing of feeds or handlers.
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

// A Store holds objects and their indexes. The zero value is empty and ready to use.
//
// An object is malformed if its latest version could not be decoded. The Store then keeps that
// error, and the last good version if there was one.
//
// Apply, Replace, Reuse, Holds and WithIndex take its lock, and Len and Bytes need none. The caller
// holds it for all other methods, for writing if they change anything.
type Store[T metav1.Object] struct {
	sync.RWMutex
	objects   map[string]entry[T] // by ID
	bytes     atomic.Int64        // of the objects, and of the errors in malformed
	count     atomic.Int64        // of the objects
	malformed problems.Set        // by malformedTopic
	namespace string              // of the first object
	isMixed   bool                // a later object has had another namespace
	isClosed  bool
	indexes   map[string]*Index[T] // by name
	builds    map[string]*build    // by the index's name; nil while there is none
	listener  Listener[T]
}

type entry[T metav1.Object] struct {
	object T
	bytes  int32
}

// malformedBytes is what the error of a malformed object counts as.
const malformedBytes = 1 << 10

// malformedTopic returns the topic of an object's error. It is hidden, because the error's text
// names the object already.
func malformedTopic(id string) string { return problems.Hidden(id) }

// idOfTopic undoes malformedTopic.
func idOfTopic(topic string) string { return strings.TrimPrefix(topic, malformedTopic("")) }

// A Listener is called under the Store's lock, and must not block.
type Listener[T metav1.Object] interface {
	// Changed is called for each object that is added, updated or deleted.
	Changed(Change[T])
	// Malformed receives the errors of all malformed objects whenever those change, or nil for none.
	Malformed(error)
}

// A Name identifies an object.
type Name struct{ Namespace, Name string }

// String returns "namespace/name", or only the name if there is no namespace.
func (n Name) String() string {
	if n.Namespace == "" {
		return n.Name
	}
	return n.Namespace + "/" + n.Name
}

// An Item is what an event or a list says about one object.
type Item[T metav1.Object] struct {
	Name
	UID     types.UID
	Object  T
	Err     error // why Object is not set, if it should have been
	Bytes   int32 // of the memory that Object holds
	Decoded bool  // Object is set
	Gone    bool  // the object has been deleted, or is not selected
}

// Weight returns the bytes that a Store counts for holding the item.
func (item Item[T]) Weight() int64 {
	if item.Err != nil {
		return malformedBytes
	}
	return int64(item.Bytes)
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

// ID returns the string that stands for n within s. It is smaller than a Name, which matters in
// thousands of small maps.
func (s *Store[T]) ID(n Name) string {
	if n.Namespace == s.namespace {
		return n.Name
	}
	return n.Namespace + "/" + n.Name
}

// Listen replaces the Listener with l, which may be nil, and tells l of the objects that are
// malformed already.
func (s *Store[T]) Listen(l Listener[T]) {
	s.listener = l
	if l != nil && s.malformed.Len() > 0 {
		l.Malformed(s.malformed.Err())
	}
}

// Apply adds, updates or deletes one object.
func (s *Store[T]) Apply(item Item[T]) {
	s.Lock()
	defer s.Unlock()
	if s.isClosed {
		return
	}
	malformedChanged := s.apply(item)
	if malformedChanged {
		s.notifyMalformed()
	}
}

// Replace applies the difference between a new list and what s holds. Deletions come first.
func (s *Store[T]) Replace(list []Item[T]) {
	s.Lock()
	defer s.Unlock()
	if s.isClosed {
		return
	}
	malformedChanged := false
	for id := range s.missingFrom(list) {
		changed := s.change(id, Item[T]{Gone: true})
		malformedChanged = malformedChanged || changed
	}
	for _, item := range list {
		if s.isCurrent(item) {
			continue
		}
		changed := s.apply(item)
		malformedChanged = malformedChanged || changed
	}
	if malformedChanged {
		s.notifyMalformed()
	}
}

// missingFrom returns the IDs of the objects, good or malformed, that s has and list lacks.
func (s *Store[T]) missingFrom(list []Item[T]) map[string]bool {
	missing := map[string]bool{}
	for id := range s.objects {
		missing[id] = true
	}
	for topic := range s.malformed.All {
		missing[idOfTopic(topic)] = true
	}
	for i := range list {
		if len(missing) == 0 {
			break
		}
		delete(missing, s.ID(list[i].Name))
	}
	return missing
}

// isCurrent reports whether s holds item's object already, and has no error to clear for it.
func (s *Store[T]) isCurrent(item Item[T]) bool {
	id := s.ID(item.Name)
	held, found := s.objects[id]
	return found && isUnchanged(held.object, item) && s.malformedErr(id) == nil
}

// apply is Apply with the lock held. It leaves the call of Listener.Malformed to its caller.
func (s *Store[T]) apply(item Item[T]) (malformedChanged bool) {
	if !item.Gone {
		if s.objects == nil {
			s.objects = map[string]entry[T]{}
			s.namespace = item.Namespace
		}
		s.isMixed = s.isMixed || item.Namespace != s.namespace
	}
	return s.change(s.ID(item.Name), item)
}

// change applies item to the object with the given ID. An object with a new UID is a deletion and
// then an addition.
func (s *Store[T]) change(id string, item Item[T]) (malformedChanged bool) {
	if item.Gone {
		item.Err = nil
	}
	if before := s.malformed.Len(); item.Err != nil || before > 0 {
		malformedChanged = s.malformed.Put(malformedTopic(id), item.Err)
		s.bytes.Add(int64(s.malformed.Len()-before) * malformedBytes)
	}
	if old, had := s.objects[id]; had {
		if item.Gone || isReplacedBy(old.object, item) {
			s.remove(id, old, item)
		}
	}
	if !item.Gone && item.Decoded {
		s.put(id, item)
	}
	return malformedChanged
}

// remove deletes an object. The Listener receives its last version if item has that, as both Object
// and Old. If the Change kept the old version too, a key that deletes its objects would need twice
// their memory.
func (s *Store[T]) remove(id string, old entry[T], item Item[T]) {
	c := Change[T]{Kind: Deleted, ID: id, Object: old.object, Old: old.object, Outdated: old.bytes}
	delete(s.objects, id)
	s.count.Store(int64(len(s.objects)))
	s.bytes.Add(-int64(old.bytes))
	s.reindex(c)
	if item.Decoded && !isReplacedBy(old.object, item) {
		c.Object = item.Object
		c.Old = item.Object
		c.Outdated = item.Bytes
	}
	s.notify(c)
}

func (s *Store[T]) put(id string, item Item[T]) {
	c := Change[T]{Kind: Added, ID: id, Object: item.Object}
	old, had := s.objects[id]
	if had {
		c.Kind = Updated
		c.Old = old.object
	}
	if had && !isResync(old.object, item.Object) {
		c.Outdated = old.bytes
	}
	s.objects[id] = entry[T]{object: item.Object, bytes: item.Bytes}
	s.count.Store(int64(len(s.objects)))
	s.bytes.Add(int64(item.Bytes - old.bytes))
	s.reindex(c)
	s.notify(c)
}

// isResync reports whether obj is the version that is held, as when an informer passes it on again.
// The update then keeps no outdated version alive.
func isResync[T metav1.Object](held, obj T) bool {
	version := obj.GetResourceVersion()
	return version != "" && version == held.GetResourceVersion()
}

func (s *Store[T]) notify(c Change[T]) {
	if s.listener != nil {
		s.listener.Changed(c)
	}
}

func (s *Store[T]) notifyMalformed() {
	if s.listener != nil {
		s.listener.Malformed(s.malformed.Err())
	}
}

// isReplacedBy reports whether item is a different object that has taken the name of held.
func isReplacedBy[T metav1.Object](held T, item Item[T]) bool {
	uid := held.GetUID()
	return uid != "" && item.UID != "" && uid != item.UID
}

// Get returns the last good version of an object. If there is none because the object is malformed,
// it returns that error.
func (s *Store[T]) Get(n Name) (obj T, found bool, malformed error) {
	id := s.ID(n)
	held, found := s.objects[id]
	if !found {
		malformed = s.malformedErr(id)
	}
	return held.object, found, malformed
}

func (s *Store[T]) malformedErr(id string) error {
	if s.malformed.Len() == 0 {
		return nil
	}
	return s.malformed.Get(malformedTopic(id))
}

// Namespace returns the namespace of the first object, and whether all objects so far have had it.
func (s *Store[T]) Namespace() (namespace string, only bool) { return s.namespace, !s.isMixed }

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

// MissingErr returns the error of one malformed object that has no good version, and so is missing
// from lists. It returns nil if there is none.
func (s *Store[T]) MissingErr() error {
	for topic, err := range s.malformed.All {
		if _, held := s.objects[idOfTopic(topic)]; !held {
			return err
		}
	}
	return nil
}

// Close drops the Listener and the indexes. The objects stay as they are, and later calls of Apply
// and Replace do nothing.
func (s *Store[T]) Close() {
	s.isClosed = true
	s.listener = nil
	for name := range s.indexes {
		s.dropIndex(name)
	}
}
