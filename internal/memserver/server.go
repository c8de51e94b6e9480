// Package memserver is the in-memory API server that tests share. Unlike the fake clientset it has UIDs,
// resource versions, conflicts, finalizers, selectors on watches and watches that resume. It works inside a
// testing/synctest bubble.
//
// A test changes the cluster through the methods of its [Server]. The code under test reaches that in one of
// two ways, each with faults that the test can switch on and off:
//
//   - A [Conn] gives it a [Client], which stands in for a typed client.
//   - A [Wire] gives it a rest.Config for a real client, and has a [Middlebox] in the way.
package memserver

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/signals"
)

// An Object is of any kind that the server can hold.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Server is one cluster. No fault affects its own methods, which are for the test to call.
type Server struct {
	name string

	mu       sync.Mutex
	tables   map[reflect.Type]*table
	revision int
	oldest   int // a watch from before this revision has expired
	uids     int // how many it has given out
}

// A table holds the objects of one kind, and their changes since the last compaction.
// Its objects are never changed once they are stored.
type table struct {
	objects map[types.NamespacedName]Object
	history []change
	changed signals.Change // wakes the kind's watches
}

// matching returns the stored objects that match, in the order of their namespaces and names.
func (t *table) matching(matches func(Object) bool) []Object {
	var objects []Object
	for _, obj := range t.objects {
		if matches(obj) {
			objects = append(objects, obj)
		}
	}
	slices.SortFunc(objects, func(a, b Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

func (t *table) hasChangedSince(revision int) bool {
	return len(t.history) > 0 && t.history[len(t.history)-1].revision > revision
}

// A change has a nil before for a creation, and a nil after for a deletion.
type change struct {
	revision      int
	before, after Object
}

// New returns a Server that holds only the namespace kube-system. The UIDs that it gives
// out begin with name.
func New(name string) *Server {
	s := &Server{name: name, tables: map[reflect.Type]*table{}}
	s.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
	return s
}

func nameOf(obj Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func clone[T Object](obj T) T { return obj.DeepCopyObject().(T) }

// table returns the table of a kind, and makes it if it is new. s.mu is held.
func (s *Server) table(kind reflect.Type) *table {
	if s.tables[kind] == nil {
		s.tables[kind] = &table{objects: map[types.NamespacedName]Object{}}
	}
	return s.tables[kind]
}

// find returns the stored object with the kind and name of like, or nil. s.mu is held.
func (s *Server) find(like Object) Object { return s.table(reflect.TypeOf(like)).objects[nameOf(like)] }

// commit stores after, which it then owns, in place of before. Either may be nil. s.mu is held.
func (s *Server) commit(before, after Object) {
	s.revision++
	either := cmp.Or(after, before)
	t := s.table(reflect.TypeOf(either))
	switch {
	case after == nil:
		delete(t.objects, nameOf(before))
	case before == nil:
		s.uids++
		after.SetUID(cmp.Or(after.GetUID(), types.UID(fmt.Sprint(s.name, "-", s.uids))))
		after.SetCreationTimestamp(metav1.NewTime(time.Now().Truncate(time.Second)))
	default:
		after.SetUID(before.GetUID())
		after.SetCreationTimestamp(before.GetCreationTimestamp())
	}
	if after != nil {
		after.SetResourceVersion(strconv.Itoa(s.revision))
		t.objects[nameOf(after)] = after
	}
	t.history = append(t.history, change{revision: s.revision, before: before, after: after})
	t.changed.Notify()
}

// Put creates or replaces an object, and returns its UID. It keeps a UID that obj has,
// and first deletes an object that has another.
func (s *Server) Put(obj Object) types.UID {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.find(obj)
	isAnotherObject := before != nil && obj.GetUID() != "" && obj.GetUID() != before.GetUID()
	if isAnotherObject {
		s.commit(before, nil)
		before = nil
	}
	after := clone(obj)
	s.commit(before, after)
	return after.GetUID()
}

// Remove deletes the object with obj's kind and name, whatever its finalizers.
func (s *Server) Remove(obj Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if before := s.find(obj); before != nil {
		s.commit(before, nil)
	}
}

// All returns copies of the objects of one kind, in the order of their names.
func All[T Object](s *Server) (all []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, obj := range s.table(reflect.TypeFor[T]()).objects {
		all = append(all, clone(obj.(T)))
	}
	slices.SortFunc(all, func(a, b T) int { return cmp.Compare(nameOf(a).String(), nameOf(b).String()) })
	return all
}
