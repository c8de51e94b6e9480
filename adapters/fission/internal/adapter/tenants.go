package adapter

import (
	"context"
	"fmt"
	"sync"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/standalone"
	"github.com/tenure/tenure/lifecycle"
)

// Tenants holds an adapter's state for each namespace that it serves. The zero
// value is ready to use once it is bound, as a part of the adapter's Driver.
type Tenants[S any] struct {
	standalone.Owners[string]
	states Map[*S]
}

// Publish makes state visible until scope stops.
func (t *Tenants[S]) Publish(scope *lifecycle.Scope[string], state *S) {
	t.states.Set(scope.Key(), state)
	scope.Defer(func(context.Context) error {
		t.states.Delete(scope.Key())
		return nil
	})
}

// Get returns nil for a namespace that is not served.
func (t *Tenants[S]) Get(namespace string) *S { return t.states.Get(namespace) }

// Find is Get with informerset.ErrNotWatched or ErrNotSynced in place of nil.
func (t *Tenants[S]) Find(namespace string) (*S, error) {
	if state := t.Get(namespace); state != nil {
		return state, nil
	}
	why := informerset.ErrNotWatched
	if t.MayWant(namespace) {
		why = informerset.ErrNotSynced
	}
	return nil, fmt.Errorf("namespace %s: %w", namespace, why)
}

// Namespaces returns those that are served.
func (t *Tenants[S]) Namespaces() []string { return t.states.Names() }

// A Map holds values by name, and is safe for concurrent use. The zero value is
// ready to use.
type Map[V any] struct{ values sync.Map }

// Get returns the zero value for an unknown name.
func (m *Map[V]) Get(name string) V {
	found, _ := m.values.Load(name)
	value, _ := found.(V)
	return value
}

// Set stores value under name.
func (m *Map[V]) Set(name string, value V) { m.values.Store(name, value) }

// Delete forgets name.
func (m *Map[V]) Delete(name string) { m.values.Delete(name) }

// Names returns the names in no order.
func (m *Map[V]) Names() (names []string) {
	for name := range m.values.Range {
		names = append(names, name.(string))
	}
	return names
}
