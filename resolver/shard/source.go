package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A Source desires those of another source's keys whose shard this replica holds. Wrap it in
// resolver.New for a Snapshot of them. Its methods are safe for concurrent use.
type Source[K comparable] struct {
	shape
	inner      lifecycle.Source[K]
	opts       Options
	leases     leaseClient
	disconnect func() // closes the connections of leases
	ran        atomic.Bool
	gate       *gate[K]
}

// shape is embedded under this name, so that it stays out of the API.
type shape = claims.Shape

// syncTimeout is how long a replica waits for all of its sources before it serves the
// keys of those that have answered.
const syncTimeout = 5 * time.Second

// New returns a Source over inner, which must not itself be sharded. A key's shard follows from how
// it prints with %v, which must therefore be the same in every replica and release.
//
// The Leases get a client of their own from config, with its own connection and rate limit, so that
// a busy program cannot starve their renewal. New makes no request.
func New[K comparable](config *rest.Config, inner lifecycle.Source[K], opts Options) (*Source[K], error) {
	if config == nil || inner == nil {
		return nil, errors.New("shard: the rest.Config or the inner source is nil")
	}
	within := claims.Sharded(claims.ShapeOf(inner))
	opts, err := opts.complete()
	err = cmp.Or(err, claims.Refusal(within))
	if err != nil {
		return nil, fmt.Errorf("shard: %w", err)
	}
	leases, disconnect, err := newLeaseClient(config, opts)
	if err != nil {
		return nil, fmt.Errorf("shard: %w", err)
	}
	return &Source[K]{
		shape:      within,
		inner:      inner,
		opts:       opts,
		leases:     leases,
		disconnect: disconnect,
		gate:       newGate[K](opts.Shards),
	}, nil
}

// Identity returns the holder name that this replica writes in Leases.
func (s *Source[K]) Identity() string { return s.opts.Replica }

// Held returns the shards whose Leases this replica holds, in order.
func (s *Source[K]) Held() []int { return s.gate.heldShards() }

// Of returns key's shard.
func (s *Source[K]) Of(key K) int { return s.gate.shardOf(key) }

// Run implements lifecycle.Source. The replica takes its share once the inner source
// has synced, and has synced itself when each of its shards is won or is waiting for
// another holder. So a standby replica turns ready. While only a part of the inner
// source has synced, the replica holds shards only if no other would.
//
// When ctx ends, Run keeps renewing each Lease until the shard's keys have
// stopped, then releases it. So a key that never stops keeps Run from returning.
// It fails if the live replicas have another number of shards. A Source runs once.
func (s *Source[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	if s.ran.Swap(true) {
		return errors.New("shard: Run was called twice")
	}
	defer s.disconnect()
	leader, _ := ctx.Value(leaderKey{}).(Leader)
	if leader != nil {
		if err := leader.Join(s.opts.Name); err != nil {
			return fmt.Errorf("shard: %w", err)
		}
		// A Source within this one, as in a Nest, holds only a part of the keys, so it must not lead.
		ctx = WithLeader(ctx, nil)
	}
	return inner.Serve(ctx, sink, "shards "+s.opts.Name, s.shape, func(node *claims.Node[K]) error {
		if err := s.gate.attach(node); err != nil {
			return fmt.Errorf("shard: %w", err)
		}
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return inner.Run(ctx, s.inner, s.gate.inner) })
		group.Go(func() error {
			if !s.awaitKeys(ctx) {
				return nil
			}
			return newReplica(s, leader).run(ctx)
		})
		return group.Wait()
	})
}

// awaitKeys blocks until the inner source has synced, or has taken syncTimeout and desires some
// key. It reports false if ctx ends first.
func (s *Source[K]) awaitKeys(ctx context.Context) bool {
	overdue := time.NewTicker(syncTimeout)
	defer overdue.Stop()
	for {
		select {
		case <-s.gate.innerSynced:
			return true
		case <-overdue.C:
			if s.gate.hasKeys() {
				return true
			}
		case <-ctx.Done():
			return false
		}
	}
}
