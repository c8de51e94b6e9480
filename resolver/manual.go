package resolver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// Static returns a source that always wants the given keys. An invalid one
// makes its Run fail before any is added.
func Static[K comparable](desired ...K) lifecycle.Source[K] {
	desired = slices.Clone(desired)
	return newSource("static keys", shape{}, func(_ context.Context, node *claims.Node[K]) error {
		for _, key := range desired {
			if err := keys.Check(key); err != nil {
				return err
			}
		}
		for _, key := range desired {
			node.Add(key, "")
		}
		node.Synced()
		return nil
	})
}

// Manual is a source whose keys the program sets. Put it in a union to add keys
// by hand beside those of other sources. The zero value is ready to use, also
// before Run, and is safe for concurrent use.
type Manual[K comparable] struct {
	mu      sync.Mutex
	desired map[K]struct{}
	node    *claims.Node[K]
}

// Add wants key. It does not wait; Lifecycle.WaitSettled does.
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

// Remove takes Add back. Unless another source wants key, it stops under either
// removal strategy. Remove does not wait; Lifecycle.WaitSettled does.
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
