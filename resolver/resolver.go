// Package resolver has the sources that say which keys a lifecycle.Lifecycle should run: namespaces
// by label, a fixed list, and more.
//
// A [Resolver] is the union of its sources, and is a source itself:
//
//	live := resolver.New(resolver.Namespaces(client, "team=blue"), resolver.Static("default"))
//	err := lc.Run(ctx, live)
//
// [Namespaces], [ConfigMap] and [FromObjects] follow objects on an API server. [Static] and
// [Manual] take their keys from the program. [New], [Filter], [Except] and [Nest] combine sources,
// in any order.
//
// A key of type string is a namespace, and must be a valid name for one. Give other keys, such as
// clusters, a type of their own.
package resolver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Resolver is the set of live keys: those that at least one of its sources desires on this
// replica. It drops a key before the key's teardown begins, under either removal strategy, and is
// empty from the moment that shutdown begins. It is safe for concurrent use.
type Resolver[K comparable] struct {
	shape
	sources []lifecycle.Source[K]

	// mu guards the fields below. It is apart from the Lifecycle's lock, so that Has and Snapshot
	// never wait for that.
	mu   sync.RWMutex
	ctx  context.Context // ends at shutdown, or when a source fails
	node *claims.Node[K] // nil until Run
	live map[K]bool
}

// New returns the union of sources. A key stops when the last of them drops it, or when
// one proves that its tenant is gone. A source that lags cannot bring that tenant back.
func New[K comparable](sources ...lifecycle.Source[K]) *Resolver[K] {
	return &Resolver[K]{shape: claims.ShapeOf(sources...), sources: slices.Clone(sources), live: map[K]bool{}}
}

// Snapshot returns a copy of the live keys, in no order. Until Synced, it may
// lack some.
func (r *Resolver[K]) Snapshot() []K {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if !r.running() {
		return nil
	}
	return slices.AppendSeq(make([]K, 0, len(r.live)), maps.Keys(r.live))
}

// Has reports whether key is live.
func (r *Resolver[K]) Has(key K) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.running() && r.live[key]
}

// Synced reports whether Snapshot is complete: every source has synced and can name all
// its keys, no departure is held, and shutdown has not begun. Check it before acting on
// the absence of a key.
func (r *Resolver[K]) Synced() bool {
	r.mu.RLock()
	node, running := r.node, r.running()
	r.mu.RUnlock()
	if !running {
		return false
	}
	node.Space().Lock()
	defer node.Space().Unlock()
	return node.IsSynced() && node.IsComplete() && !node.Space().HoldsDepartures
}

// running reports whether Run has begun and its context has not ended. mu is held.
func (r *Resolver[K]) running() bool { return r.node != nil && r.ctx.Err() == nil }

// Run implements lifecycle.Source. It blocks until ctx ends or a source fails,
// and then waits for all of them. A Resolver runs once.
func (r *Resolver[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	if slices.Contains(r.sources, nil) {
		return errors.New("resolver: a source is nil")
	}
	return inner.Serve(ctx, sink, "union", r.shape, func(node *claims.Node[K]) error {
		group, ctx := errgroup.WithContext(ctx)
		if !r.begin(ctx, node) {
			return errors.New("resolver: Run was called twice")
		}
		slots := node.Wrap(len(r.sources), func([]*claims.Node[K]) claims.Hooks[K] {
			return claims.Hooks[K]{Notice: r.notice}
		})
		if len(slots) == 0 {
			node.Synced()
		}
		inner.Go(ctx, group, r.sources, slots)
		<-ctx.Done()
		return group.Wait()
	})
}

// begin marks the Resolver as running. It reports false if it has run before.
func (r *Resolver[K]) begin(ctx context.Context, node *claims.Node[K]) (first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.node != nil {
		return false
	}
	r.ctx = ctx
	r.node = node
	return true
}

// notice is the hook that keeps live up to date. The Lifecycle's lock is held.
func (r *Resolver[K]) notice(key K) {
	isLive := r.node.Claim(key, claims.Identity{}).Desire == claims.Desired
	r.mu.Lock()
	defer r.mu.Unlock()
	if isLive {
		r.live[key] = true
	} else {
		delete(r.live, key)
	}
}
