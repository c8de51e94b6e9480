// Package resolver says which keys are live, and has the sources that feed a
// lifecycle.Lifecycle: namespaces by label, a fixed list, and more.
//
// A [Resolver] is the union of its sources, and is a source itself:
//
//	live := resolver.New(resolver.Namespaces(client, "team=blue"), resolver.Static("default"))
//	err := lc.Run(ctx, live)
//
// A key of type string is a namespace, and must be a valid name for one. Give
// other keys, such as clusters, a type of their own.
package resolver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Resolver is the set of keys that at least one of its sources wants. It
// drops a key before the key's teardown begins, under either removal strategy,
// and is empty from the moment that shutdown does. It is safe for concurrent
// use.
type Resolver[K comparable] struct {
	sources []lifecycle.Source[K]

	// order keeps the sink's calls in the order of the changes. Readers never
	// take it.
	order    sync.Mutex
	troubles problems.Set

	mu       sync.RWMutex
	ctx      context.Context // Run's
	live     map[K][]claim   // oldest first
	unsynced map[int]bool
	unsure   map[int]func(K) bool
}

// A claim is what one source wants of a key.
type claim struct {
	source    int
	version   string
	elsewhere bool // it wants the key, but on another replica
}

func (c claim) isLocal() bool { return !c.elsewhere }

// New returns the union of sources. A key stops when the last of them drops it,
// and is replaced only when its version changes between two non-empty values.
func New[K comparable](sources ...lifecycle.Source[K]) *Resolver[K] {
	r := &Resolver[K]{sources: slices.Clone(sources), live: map[K][]claim{}, unsynced: map[int]bool{}, unsure: map[int]func(K) bool{}}
	for i := range sources {
		r.unsynced[i] = true
	}
	return r
}

// Snapshot returns a copy of the live keys, in no order. Until Synced, it may
// lack some.
func (r *Resolver[K]) Snapshot() []K {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if !r.running() {
		return nil
	}
	live := make([]K, 0, len(r.live))
	for key, claims := range r.live {
		if slices.ContainsFunc(claims, claim.isLocal) {
			live = append(live, key)
		}
	}
	return live
}

// Has reports whether key is live.
func (r *Resolver[K]) Has(key K) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.running() && slices.ContainsFunc(r.live[key], claim.isLocal)
}

// Synced reports whether Snapshot is complete: every source has synced and can
// name all its keys, and shutdown has not begun. Check it before acting on the absence of a key.
func (r *Resolver[K]) Synced() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.running() && len(r.unsynced)+len(r.unsure) == 0
}

func (r *Resolver[K]) running() bool { return r.ctx != nil && r.ctx.Err() == nil }

// Run implements lifecycle.Source. It blocks until ctx ends or a source fails,
// and then waits for all of them. A Resolver runs once.
func (r *Resolver[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	if slices.Contains(r.sources, nil) {
		return errors.New("resolver: a source is nil")
	}
	group, ctx := errgroup.WithContext(ctx)
	r.mu.Lock()
	again := r.ctx != nil
	if !again {
		r.ctx = ctx
	}
	r.mu.Unlock()
	if again {
		return errors.New("resolver: Run was called twice")
	}
	if len(r.sources) == 0 {
		sink.Synced()
	}
	for i, source := range r.sources {
		group.Go(func() error { return inner.Run(ctx, source, member[K]{r, i, sink}) })
	}
	<-ctx.Done()
	return group.Wait()
}

// sourceFunc makes a function a lifecycle.Source.
type sourceFunc[K comparable] func(context.Context, lifecycle.Sink[K]) error

func (f sourceFunc[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	if err := f(ctx, sink); err != nil {
		return fmt.Errorf("resolver: %w", err)
	}
	return nil
}
