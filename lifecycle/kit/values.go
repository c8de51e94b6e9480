package kit

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/tenure/tenure/internal/unread"
	"github.com/tenure/tenure/lifecycle"
)

// Values holds a subscriber's state for each key that it serves. The zero value
// is ready to use, and is safe for concurrent use.
type Values[K comparable, V any] struct {
	owners owners[K]
	mu     sync.RWMutex
	values map[K]*V // pointers, so that a cleanup can tell its own value from a later one
}

// Put makes value visible under scope's key, in place of any earlier one. It adds a
// cleanup to the scope that removes the value, so cleanups that were deferred after
// Put still find it.
func (v *Values[K, V]) Put(scope *lifecycle.Scope[K], value V) {
	v.owners.bind(scope.Lifecycle())
	v.mu.Lock()
	if v.values == nil {
		v.values = map[K]*V{}
	}
	v.values[scope.Key()] = &value
	v.mu.Unlock()
	scope.Defer(func(context.Context) error {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.values[scope.Key()] == &value {
			delete(v.values, scope.Key())
		}
		return nil
	})
}

// Get returns key's value, if it has one.
func (v *Values[K, V]) Get(key K) (value V, ok bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	found, ok := v.values[key]
	if ok {
		value = *found
	}
	return value, ok
}

// All yields the keys and their values, in no order. The loop's body may call v.
func (v *Values[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		v.mu.RLock()
		keys := slices.Collect(maps.Keys(v.values))
		v.mu.RUnlock()
		for _, key := range keys {
			if value, ok := v.Get(key); ok && !yield(key, value) {
				return
			}
		}
	}
}

// Bind tells v its Lifecycle. Call it from your subscriber's own Bind (see
// [lifecycle.Binder]). Put learns the Lifecycle from its scope, so Bind only lets Find
// tell an undesired key before the first Put.
func (v *Values[K, V]) Bind(l *lifecycle.Lifecycle[K]) { v.owners.bind(l) }

// Find is Get with the errors of an informerset.View's reads: ErrNotSynced if key
// is or may be desired, and otherwise ErrNotWatched. Until v knows its Lifecycle,
// any key may be desired.
func (v *Values[K, V]) Find(key K) (V, error) {
	value, ok := v.Get(key)
	if ok {
		return value, nil
	}
	return value, fmt.Errorf("key %v: %w", key, v.whyMissing(key))
}

// whyMissing returns the error that says why key has no value.
func (v *Values[K, V]) whyMissing(key K) error {
	owners := v.owners.all()
	if len(owners) == 0 {
		return unread.ErrNotSynced
	}
	why := unread.ErrNotWatched
	for _, l := range owners {
		switch l.Desire(key) {
		case lifecycle.Desired:
			return unread.ErrNotSynced
		case lifecycle.Unknown:
			// Every key is Unknown during a shutdown, but none will get a value.
			if !l.Health().ShutDown {
				return unread.ErrNotSynced
			}
		case lifecycle.HeldElsewhere:
			why = unread.Elsewhere()
		}
	}
	return why
}
