package store

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Reuse returns it with the object that s holds, if that is the same. The copy that a relist
// has brought is then garbage at once, and not only when the list is complete. Reuse takes the
// lock, and s may be nil.
func (s *Store[T]) Reuse(it Item[T]) Item[T] {
	held, isSame := s.same(it)
	if !isSame {
		return it
	}
	it.Object = held
	if name := (Name{held.GetNamespace(), held.GetName()}); name == it.Name && held.GetUID() == it.UID {
		it.Name = name
		it.UID = held.GetUID()
	}
	return it
}

// Holds reports whether it would change nothing. It takes the lock, and s may be nil.
func (s *Store[T]) Holds(it Item[T]) bool {
	_, isSame := s.same(it)
	return isSame
}

func (s *Store[T]) same(it Item[T]) (held T, isSame bool) {
	if s == nil || !it.Decoded {
		return held, false
	}
	s.RLock()
	held, found, _ := s.Get(it.Name)
	s.RUnlock()
	return held, found && unchanged(held, it)
}

// unchanged reports whether a new list brought what is held. The resource version does not
// settle that: the server applies a CRD's new defaults on reading, and a restored etcd gives
// out versions again.
func unchanged[T metav1.Object](held T, it Item[T]) bool {
	return it.Decoded && held.GetResourceVersion() == it.Object.GetResourceVersion() && areEqual(held, it.Object)
}

// areEqual leaves out a typed object's kind, which a client clears in a watch but not in a list.
func areEqual[T metav1.Object](a, b T) bool {
	kindA, hasKind := kindOf(a)
	kindB, _ := kindOf(b)
	if !hasKind || kindB == nil || *kindA == *kindB {
		return reflect.DeepEqual(a, b)
	}
	original := reflect.ValueOf(a)
	if original.Kind() != reflect.Pointer {
		return false
	}
	shallow := reflect.New(original.Type().Elem())
	shallow.Elem().Set(original.Elem())
	like := shallow.Interface().(T)
	if kind, _ := kindOf(like); kind != kindA { // otherwise it lies behind a pointer, and is shared
		*kind = *kindB
	}
	return reflect.DeepEqual(like, b)
}

func kindOf[T metav1.Object](obj T) (kind *metav1.TypeMeta, hasKind bool) {
	if typed, ok := metav1.Object(obj).(runtime.Object); ok {
		kind, hasKind = typed.GetObjectKind().(*metav1.TypeMeta)
	}
	return kind, hasKind && kind != nil
}
