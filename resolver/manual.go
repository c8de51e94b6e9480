package resolver

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// Manual is a source whose keys the program sets. Put it in a union to add keys
// by hand beside those of other sources. The zero value is ready to use, also
// before Run, and is safe for concurrent use.
type Manual[K comparable] struct {
	mu      sync.Mutex
	desired map[K]struct{}
	node    *claims.Node[K] // nil unless Run is running
}

// Add desires key, or returns an error if key is invalid. It does not wait for the key to start;
// Lifecycle.WaitSettled does.
func (m *Manual[K]) Add(key K) error {
	if err := keys.Check(key); err != nil {
		return fmt.Errorf("resolver: %w", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.desired == nil {
		m.desired = map[K]struct{}{}
	}
	m.desired[key] = struct{}{}
	if m.node != nil {
		m.node.Add(key, "")
	}
	return nil
}

// Remove undoes Add. Unless another source desires key, it stops under either removal strategy.
// Remove does not wait for that; Lifecycle.WaitSettled does.
func (m *Manual[K]) Remove(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.desired, key)
	if m.node != nil {
		m.node.Remove(key, claims.Dropped)
	}
}

// Run implements lifecycle.Source. It blocks until ctx ends.
func (m *Manual[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	return inner.Serve(ctx, sink, "manual keys", shape{}, func(node *claims.Node[K]) error {
		if !m.connect(node) {
			return errors.New("resolver: a Manual source is already running")
		}
		<-ctx.Done()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.node = nil
		return nil
	})
}

// connect gives node the keys that have been added so far, and has later changes passed to it. It
// reports false if the source is already running.
func (m *Manual[K]) connect(node *claims.Node[K]) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.node != nil {
		return false
	}
	m.node = node
	for key := range m.desired {
		node.Add(key, "")
	}
	node.Synced()
	return true
}
