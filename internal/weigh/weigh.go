// Package weigh estimates the memory that an object holds.
package weigh

import (
	"math/bits"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// These end the walk of an object whose pointers form a cycle. No object that an API server
	// accepts has this many values, or nests them this deeply.
	mostValues, deepest = 4 << 20, 50_000

	// A map has a header, and room for eight entries or more, each with a control byte.
	mapHeader, fewestSlots = 48, 8
)

// Of returns the estimate in bytes. obj must not change meanwhile. Its encoded size would not do,
// because an empty container takes two bytes on the wire and four hundred in memory.
func Of[T any](obj T) int {
	s := scale{left: mostValues}
	return s.beyond(reflect.ValueOf(obj), deepest)
}

type scale struct{ left int }

// beyond returns the bytes that v refers to. It follows a pointer in an unexported field only to
// an API type, because another may lead to something shared which does change.
func (s *scale) beyond(v reflect.Value, depth int) (bytes int) {
	s.left--
	if s.left < 0 || depth == 0 {
		return 0
	}
	switch v.Kind() {
	case reflect.String:
		return rounded(v.Len())
	case reflect.Struct:
		for i := range v.NumField() {
			bytes += s.beyond(v.Field(i), depth-1)
		}
	case reflect.Slice:
		return s.slice(v, depth-1)
	case reflect.Map:
		return s.mapping(v, depth-1)
	case reflect.Interface:
		if !v.IsNil() {
			return s.whole(v.Elem(), depth-1)
		}
	case reflect.Pointer:
		if !v.IsNil() && (v.CanInterface() || v.Type().Implements(reflect.TypeFor[runtime.Object]())) {
			return s.whole(exported(v).Elem(), depth-1)
		}
	}
	return bytes
}

func (s *scale) whole(v reflect.Value, depth int) int {
	return rounded(sizeOf(v.Type())) + s.beyond(v, depth)
}

func (s *scale) slice(v reflect.Value, depth int) int {
	if v.Cap() == 0 {
		return 0
	}
	element := v.Type().Elem()
	bytes := rounded(v.Cap() * sizeOf(element))
	if element.Kind() == reflect.Uint8 {
		return bytes
	}
	for i := range v.Len() {
		bytes += s.beyond(v.Index(i), depth)
	}
	return bytes
}

func (s *scale) mapping(v reflect.Value, depth int) int {
	switch {
	case v.IsNil():
		return 0
	case v.Len() == 0:
		return mapHeader
	}
	slots := fewestSlots
	if v.Len() > fewestSlots { // it doubles when it is seven eighths full
		slots = 1 << bits.Len(uint(v.Len()*8/7))
	}
	bytes := mapHeader + slots*(1+sizeOf(v.Type().Key())+sizeOf(v.Type().Elem()))

	// Labels, annotations and data are most of the maps, and reflection would copy each entry.
	if v.Type() == reflect.TypeFor[map[string]string]() && v.CanInterface() {
		for key, value := range v.Interface().(map[string]string) {
			bytes += rounded(len(key)) + rounded(len(value))
		}
		return bytes
	}
	for entries := v.MapRange(); entries.Next(); {
		bytes += s.beyond(entries.Key(), depth) + s.beyond(entries.Value(), depth)
	}
	return bytes
}

// exported returns a pointer that no longer shows that it came from an unexported field.
func exported(pointer reflect.Value) reflect.Value {
	if pointer.CanInterface() {
		return pointer
	}
	return reflect.NewAt(pointer.Type().Elem(), pointer.UnsafePointer())
}

func sizeOf(t reflect.Type) int { return int(t.Size()) }

// rounded returns about what the allocator takes for a request.
func rounded(bytes int) int { return (bytes + 7) &^ 7 }
