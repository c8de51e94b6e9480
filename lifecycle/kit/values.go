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
	values map[K]*V
}

// Put makes value visible under scope's key. It goes during the stop, in order
// among the scope's Defers.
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

// Bind implements lifecycle.Binder. Put learns the Lifecycle from its scope, so Bind
// only lets Find tell an undesired key before the first Put.
func (v *Values[K, V]) Bind(l *lifecycle.Lifecycle[K]) { v.owners.bind(l) }

// Find is Get with the errors of an informerset.View's reads: ErrNotSynced if key
// is or may be desired, and otherwise ErrNotWatched. Until v knows its Lifecycle,
// any key may be desired.
func (v *Values[K, V]) Find(key K) (V, error) {
	value, ok := v.Get(key)
	if ok {
		return value, nil
	}
	owners, why := v.owners.all(), unread.ErrNotWatched
	if len(owners) == 0 {
		why = unread.ErrNotSynced
	}
	for _, l := range owners {
		switch desire := l.Desire(key); {
		case desire == lifecycle.Desired || desire == lifecycle.Unknown && !l.Health().ShutDown:
			return value, fmt.Errorf("key %v: %w", key, unread.ErrNotSynced)
		case desire == lifecycle.HeldElsewhere:
			why = unread.Elsewhere()
		}
	}
	return value, fmt.Errorf("key %v: %w", key, why)
}
