// Package weigh estimates the memory that an object holds, closely enough to tell a
// kilobyte from a megabyte.
package weigh

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// mostValues ends the walk of an object whose pointers form a cycle.
	mostValues = 100_000
	// A map has room for eight entries, however few it holds.
	mapOverhead = 256
)

// Of returns the estimate in bytes. obj must not change meanwhile.
func Of[T any](obj T) int {
	v := reflect.ValueOf(obj)
	// Another type's Size may be that of the ObjectMeta which it embeds.
	isBuiltIn := v.Kind() == reflect.Pointer && strings.HasPrefix(v.Type().Elem().PkgPath(), "k8s.io/api/")
	if sized, ok := any(obj).(interface{ Size() int }); ok && isBuiltIn {
		return sized.Size()
	}
	s := scale{left: mostValues}
	return s.beyond(v)
}

type scale struct{ left int }

// beyond returns the bytes that v refers to. It follows a pointer in an unexported field only to
// an API type, because another may lead to something shared which does change.
func (s *scale) beyond(v reflect.Value) (bytes int) {
	s.left--
	if !v.IsValid() || s.left < 0 {
		return 0
	}
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Struct:
		for i := range v.NumField() {
			bytes += s.beyond(v.Field(i))
		}
	case reflect.Slice:
		bytes = v.Len() * int(v.Type().Elem().Size())
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			bytes += s.beyond(v.Index(i))
		}
	case reflect.Interface:
		if !v.IsNil() {
			return s.whole(v.Elem())
		}
	case reflect.Pointer:
		if !v.IsNil() && (v.CanInterface() || v.Type().Implements(reflect.TypeFor[runtime.Object]())) {
			return s.whole(reflect.NewAt(v.Type().Elem(), v.UnsafePointer()).Elem())
		}
	case reflect.Map:
		if !v.IsNil() {
			bytes = mapOverhead
		}
		for entries := v.MapRange(); entries.Next(); {
			bytes += s.whole(entries.Key()) + s.whole(entries.Value())
		}
	}
	return bytes
}

func (s *scale) whole(v reflect.Value) int {
	return int(v.Type().Size()) + s.beyond(v)
}
