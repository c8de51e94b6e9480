// Package weigh estimates the memory that an object holds, closely enough to tell a
// kilobyte from a megabyte.
package weigh

import (
	"reflect"
	"strings"
)

// mostValues ends the walk of an object whose pointers form a cycle.
const mostValues = 100_000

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

// beyond returns the bytes that v refers to. It follows no pointer or map in an unexported
// field, because that may lead to something shared which does change.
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
	case reflect.Pointer, reflect.Interface:
		if v.CanInterface() && !v.IsNil() {
			return s.whole(v.Elem())
		}
	case reflect.Map:
		for entries := v.MapRange(); v.CanInterface() && entries.Next(); {
			bytes += s.whole(entries.Key()) + s.whole(entries.Value())
		}
	}
	return bytes
}

func (s *scale) whole(v reflect.Value) int {
	return int(v.Type().Size()) + s.beyond(v)
}
