// Package weigh estimates the memory that an object holds.
package weigh

import (
	"math/bits"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// An object that is nested more deeply than usual may have a cycle. No object that an API
	// server accepts is nested as deeply as deepest.
	usualDepth, deepest = 64, 50_000

	// A map has a header, and room for eight entries or more, each with a control byte.
	mapHeader, fewestSlots = 48, 8
)

// Of returns the estimate in bytes. obj must not change meanwhile. Its encoded size would not do,
// because an empty container takes two bytes on the wire and four hundred in memory.
func Of[T any](obj T) int {
	var quick scale
	if bytes := quick.beyond(reflect.ValueOf(obj), usualDepth); !quick.isTooDeep {
		return bytes
	}
	careful := scale{seen: map[uintptr]bool{}}
	return careful.beyond(reflect.ValueOf(obj), deepest)
}

type scale struct {
	isTooDeep bool
	seen      map[uintptr]bool // nil unless it looks out for cycles
}

// isNew takes a pointer, a map or a slice.
func (s *scale) isNew(v reflect.Value) bool {
	if s.seen == nil {
		return true
	}
	wasSeen := s.seen[v.Pointer()]
	s.seen[v.Pointer()] = true
	return !wasSeen
}

// beyond returns the bytes that v refers to.
func (s *scale) beyond(v reflect.Value, depth int) (bytes int) {
	s.isTooDeep = s.isTooDeep || depth == 0
	if s.isTooDeep {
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
		if !v.IsNil() && mayFollow(v) && s.isNew(v) {
			return s.whole(exported(v).Elem(), depth-1)
		}
	}
	return bytes
}

func (s *scale) whole(v reflect.Value, depth int) int {
	return rounded(sizeOf(v.Type())) + s.beyond(v, depth)
}

func (s *scale) slice(v reflect.Value, depth int) int {
	if v.Cap() == 0 || !s.isNew(v) {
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
	case v.IsNil() || !s.isNew(v):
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

// mayFollow is true of a pointer in an unexported field only if it leads to an API type, because
// another may lead to something shared which does change.
func mayFollow(pointer reflect.Value) bool {
	return pointer.CanInterface() || pointer.Type().Implements(reflect.TypeFor[runtime.Object]())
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
