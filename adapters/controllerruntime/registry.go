package controllerruntime

import (
	"slices"
	"sync"
)

// A registry is a set of values that are added and removed while others iterate over them. The zero
// value is ready to use.
type registry[T any] struct {
	mu      sync.Mutex
	entries []*T // copied on write
}

func (r *registry[T]) add(value T) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = append(slices.Clip(r.entries), &value)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.entries = slices.DeleteFunc(slices.Clone(r.entries), func(entry *T) bool { return entry == &value })
	}
}

// all yields the values that were there when it was called. It holds no lock while it yields.
func (r *registry[T]) all(yield func(T) bool) {
	r.mu.Lock()
	entries := r.entries
	r.mu.Unlock()
	for _, entry := range entries {
		if !yield(*entry) {
			return
		}
	}
}
