package store

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Reuse returns item with the object that s holds in place of its own, if the two are equal. The
// copy that a relist has brought is then garbage at once, and not only when the list is complete.
// Reuse takes the lock, and s may be nil.
func (s *Store[T]) Reuse(item Item[T]) Item[T] {
	held, isEqual := s.findEqual(item)
	if !isEqual {
		return item
	}
	item.Object = held
	// The copy's strings can be freed too, unless a Transform has changed them.
	name := Name{Namespace: held.GetNamespace(), Name: held.GetName()}
	if name == item.Name && held.GetUID() == item.UID {
		item.Name = name
		item.UID = held.GetUID()
	}
	return item
}

// Holds reports whether s has an object that equals item's. It takes the lock, and s may be nil.
func (s *Store[T]) Holds(item Item[T]) bool {
	_, isEqual := s.findEqual(item)
	return isEqual
}

func (s *Store[T]) findEqual(item Item[T]) (held T, isEqual bool) {
	if s == nil || !item.Decoded {
		return held, false
	}
	s.RLock()
	held, found, _ := s.Get(item.Name)
	s.RUnlock()
	return held, found && isUnchanged(held, item)
}

// isUnchanged reports whether a new list brought what is held. The resource version does not
// settle that: the server applies a CRD's new defaults on reading, and a restored etcd gives
// out versions again.
func isUnchanged[T metav1.Object](held T, item Item[T]) bool {
	return item.Decoded && held.GetResourceVersion() == item.Object.GetResourceVersion() && areEqual(held, item.Object)
}

// areEqual is reflect.DeepEqual, but ignores a typed object's TypeMeta, which a client clears in a
// watch but not in a list.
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
	// The objects are shared, so b's TypeMeta is set on a shallow copy of a.
	shallow := reflect.New(original.Type().Elem())
	shallow.Elem().Set(original.Elem())
	copied := shallow.Interface().(T)
	// A TypeMeta that lies behind a pointer is still a's, and must not be changed.
	if kind, _ := kindOf(copied); kind != kindA {
		*kind = *kindB
	}
	return reflect.DeepEqual(copied, b)
}

func kindOf[T metav1.Object](obj T) (kind *metav1.TypeMeta, hasKind bool) {
	if typed, ok := metav1.Object(obj).(runtime.Object); ok {
		kind, hasKind = typed.GetObjectKind().(*metav1.TypeMeta)
	}
	return kind, hasKind && kind != nil
}
