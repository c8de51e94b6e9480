// Package memserver is the in-memory API server that tests share. Unlike the fake
// clientset it has UIDs, resource versions, conflicts, finalizers, selectors on watches
// and watches that resume, and each connection has faults that a test can switch. It
// works inside a testing/synctest bubble.
package memserver

import (
	"cmp"
	"fmt"
	"maps"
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

// A Server is one cluster. Its own methods are an administrator's, whom no fault affects.
type Server struct {
	mu       sync.Mutex
	tables   map[reflect.Type]*table
	revision int
	oldest   int // a watch from before this revision has expired
	uids     int
	name     string
}

// A table is one kind. Its objects are never changed once they are stored.
type table struct {
	objects map[types.NamespacedName]Object
	history []change
	changed signals.Change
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

func (s *Server) table(kind reflect.Type) *table {
	if s.tables[kind] == nil {
		s.tables[kind] = &table{objects: map[types.NamespacedName]Object{}}
	}
	return s.tables[kind]
}

func (s *Server) find(like Object) Object { return s.table(reflect.TypeOf(like)).objects[nameOf(like)] }

// commit stores after, which it then owns, in place of before. Either may be nil.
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
	t.history = append(t.history, change{s.revision, before, after})
	t.changed.Notify()
}

// Put creates or replaces an object, and returns its UID. It keeps a UID that obj has,
// and first deletes an object that has another.
func (s *Server) Put(obj Object) types.UID {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, after := s.find(obj), clone(obj)
	if before != nil && obj.GetUID() != "" && obj.GetUID() != before.GetUID() {
		s.commit(before, nil)
		before = nil
	}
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

// Restore creates objects as a backup tool does: with new UIDs, and leaving alone those
// that exist.
func Restore[T Object](s *Server, backup []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, obj := range backup {
		if s.find(obj) == nil {
			obj = clone(obj)
			obj.SetUID("")
			s.commit(nil, obj)
		}
	}
}

// Compact forgets the history. A watch that has yet to deliver some of it ends with 410
// Gone, and so does one that resumes from there.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.compact()
}

func (s *Server) compact() {
	s.oldest = s.revision
	for _, t := range s.tables {
		t.history = nil
		t.changed.Notify()
	}
}

// Snapshot saves etcd. restore takes the server back to that state, with its UIDs and its
// revision. The caller must have ended the watches first, as a real restore does.
func (s *Server) Snapshot() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	revision, saved := s.revision, map[*table]map[types.NamespacedName]Object{}
	for _, t := range s.tables {
		saved[t] = maps.Clone(t.objects)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, t := range s.tables {
			clear(t.objects)
			maps.Copy(t.objects, saved[t])
		}
		s.revision = revision
		s.compact()
	}
}

// Advance stands for writes to other kinds, which expire no watch.
func (s *Server) Advance(by int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision += by
}

// Bump moves the revision ahead and compacts, as a restore with --bump-revision does. That
// is one step, so every watch expires.
func (s *Server) Bump(by int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision += by
	s.compact()
}

// Rebuild makes the server a new and empty cluster at the same address. No watch sees
// the old objects deleted.
func (s *Server) Rebuild() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tables {
		clear(t.objects)
	}
	s.commit(nil, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
	s.compact()
}
