// Package weigh estimates the memory that an object holds.
package weigh

import (
	"math/bits"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// An object that is nested more deeply than usualDepth may have a cycle.
	usualDepth = 64
	// No object that an API server accepts is nested as deeply as maxDepth.
	maxDepth = 50_000

	// A map has a header, and room for eight entries or more, each with a control byte.
	mapHeader   = 48
	fewestSlots = 8
)

// Of estimates the bytes that obj holds, by walking it with reflection. obj must not change
// meanwhile. Its encoded size would not do, because an empty container takes two bytes on the wire
// and four hundred in memory.
func Of[T any](obj T) int {
	// Looking out for cycles costs a map, so that is done only for an object that is unusually deep.
	var quick walker
	bytes := quick.referenced(reflect.ValueOf(obj), usualDepth)
	if !quick.isTooDeep {
		return bytes
	}
	careful := walker{seen: map[uintptr]bool{}}
	return careful.referenced(reflect.ValueOf(obj), maxDepth)
}

// A walker adds up the memory of one object.
type walker struct {
	isTooDeep bool             // the walk has reached its limit, and counts nothing more
	seen      map[uintptr]bool // nil unless it looks out for cycles
}

// visit marks a pointer, a map or a slice as counted, and reports whether this is the first time.
func (w *walker) visit(v reflect.Value) bool {
	if w.seen == nil {
		return true
	}
	wasSeen := w.seen[v.Pointer()]
	w.seen[v.Pointer()] = true
	return !wasSeen
}

// referenced returns the bytes that v refers to, without those of v itself. depth is the number of
// levels that it may still descend.
func (w *walker) referenced(v reflect.Value, depth int) (bytes int) {
	if depth == 0 {
		w.isTooDeep = true
	}
	if w.isTooDeep {
		return 0
	}
	switch v.Kind() {
	case reflect.String:
		return rounded(v.Len())
	case reflect.Struct:
		for i := range v.NumField() {
			bytes += w.referenced(v.Field(i), depth-1)
		}
	case reflect.Slice:
		return w.slice(v, depth-1)
	case reflect.Map:
		return w.mapping(v, depth-1)
	case reflect.Interface:
		if !v.IsNil() {
			return w.whole(v.Elem(), depth-1)
		}
	case reflect.Pointer:
		if v.IsNil() || !mayFollow(v) {
			return 0
		}
		if w.visit(v) {
			return w.whole(exported(v).Elem(), depth-1)
		}
	}
	return bytes
}

// whole returns the bytes of v itself, and of all that it refers to.
func (w *walker) whole(v reflect.Value, depth int) int {
	return rounded(sizeOf(v.Type())) + w.referenced(v, depth)
}

func (w *walker) slice(v reflect.Value, depth int) int {
	if v.Cap() == 0 {
		return 0
	}
	if !w.visit(v) {
		return 0
	}
	element := v.Type().Elem()
	bytes := rounded(v.Cap() * sizeOf(element))
	if element.Kind() == reflect.Uint8 {
		return bytes
	}
	for i := range v.Len() {
		bytes += w.referenced(v.Index(i), depth)
	}
	return bytes
}

func (w *walker) mapping(v reflect.Value, depth int) int {
	if v.IsNil() {
		return 0
	}
	if !w.visit(v) {
		return 0
	}
	if v.Len() == 0 {
		return mapHeader
	}
	slots := fewestSlots
	if v.Len() > fewestSlots {
		// A map doubles when it is seven eighths full.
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
	entries := v.MapRange()
	for entries.Next() {
		bytes += w.referenced(entries.Key(), depth) + w.referenced(entries.Value(), depth)
	}
	return bytes
}

// mayFollow reports whether what pointer leads to counts as the object's. In an unexported field
// that is so only for an API type, because another pointer may lead to something shared which does
// change.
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
