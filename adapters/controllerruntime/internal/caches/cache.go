package caches

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// A Cache has the methods of cache.Cache but List. This file has its life, kinds.go its
// informers, and read.go and query.go its reads.
type Cache struct {
	settings
	group *Group
	// ctx ends when Start returns, or the root scope stops.
	ctx    context.Context
	cancel context.CancelFunc

	// started is released once reads may begin. tried follows when each kind has synced or
	// failed in each initial namespace, and synced when no cluster-scoped kind is missing.
	started, tried, synced, ended signals.Latch
	wasStarted                    atomic.Bool
	isFrozen                      atomic.Bool // it has been told to stop, and reads get what it last held
	hasFailed                     atomic.Bool // Start has ended unasked, with an error
	types                         sync.Map    // from the reflect.Type of a typed object to its kindID

	mu    sync.RWMutex
	kinds map[kindID]*Informer
}

// NewCache returns a cache of the Group. prepare is called before the Group knows of it, and
// may refuse it.
func (g *Group) NewCache(config *rest.Config, opts cache.Options, prepare func(*Cache) error) (*Cache, error) {
	s, err := newSettings(config, opts, g.opts)
	if err != nil {
		return nil, err
	}
	c := &Cache{
		settings: s, group: g, kinds: map[kindID]*Informer{},
		started: signals.NewLatch("start"), tried: signals.NewLatch("attempt"), synced: signals.NewLatch("sync"), ended: signals.NewLatch("end"),
	}
	if err := prepare(c); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(g.lifecycle.Root().Context()) // Start cancels it
	g.runner.mu.Lock()
	defer g.runner.mu.Unlock()
	caches := append(slices.Clone(g.Caches()), c)
	g.caches.Store(&caches)
	return c, nil
}

// Start blocks until ctx ends and, unless another cache goes on, every namespace has stopped.
// Reads then get what the cache last held, because a manager stops its webhooks after its caches.
func (c *Cache) Start(ctx context.Context) (err error) {
	if c.wasStarted.Swap(true) {
		return errors.New("controllerruntime: informer already started: the cache was started twice")
	}
	defer func() {
		c.hasFailed.Store(err != nil && ctx.Err() == nil)
		c.cancel()
		c.ended.Release()
	}()
	g := c.group
	if err := g.join(ctx); err != nil {
		return err
	}
	pinErr := c.pinKeys()
	c.started.Release()
	g.inBackground(c.awaitFirstSync)
	if pinErr == nil && !g.runner.ended.Wait(ctx, nil) {
		c.freeze()
	}
	if g.leave() {
		return errors.Join(g.runner.err, pinErr)
	}
	for _, inf := range c.informers() {
		inf.markRemoved()
		inf.uninstall(context.WithoutCancel(ctx))
	}
	return pinErr
}

// pinKeys blocks until the root scope runs.
func (c *Cache) pinKeys() (err error) {
	g, done := c.group, make(chan struct{})
	started := g.inBackground(func() {
		defer close(done)
		for _, key := range append(slices.Collect(maps.Keys(c.pinned)), clusterKey) {
			err = errors.Join(err, g.pinned.Pin(g.lifecycle.Root(), key))
		}
	})
	if started {
		<-done
	}
	return err
}

func (c *Cache) freeze() {
	c.isFrozen.Store(true)
	for _, inf := range c.informers() {
		if p := inf.parts.Load(); p != nil {
			for _, part := range p.all {
				part.view.Freeze()
			}
		}
	}
}

func (c *Cache) awaitFirstSync() {
	if c.group.lifecycle.WaitReady(c.ctx) != nil {
		return
	}
	informers := c.informers()
	for _, inf := range informers {
		inf.tried.Wait(inf.ctx, nil)
	}
	if c.ctx.Err() != nil {
		return
	}
	c.tried.Release()
	for _, inf := range informers {
		if inf.isRequired.Load() {
			inf.synced.Wait(inf.ctx, nil)
		}
	}
	if c.ctx.Err() == nil {
		c.synced.Release()
	}
}

// WaitForCacheSync is also true once Start has failed: a manager reads that error
// only afterwards, and would otherwise hang in silence.
func (c *Cache) WaitForCacheSync(ctx context.Context) bool {
	if c.syncWaitsFor(ctx) {
		return false
	}
	return c.synced.Wait(ctx, c.ended.Done()) || c.hasFailed.Load()
}

// syncWaitsFor reports whether ctx is a subscriber's, which the first sync is
// still waiting for.
func (c *Cache) syncWaitsFor(ctx context.Context) bool {
	ended, cancel := context.WithCancel(ctx)
	cancel() // WaitReady then answers at once.
	return errors.Is(c.group.lifecycle.WaitReady(ended), lifecycle.ErrSelfWait)
}

// NeedLeaderElection keeps the cache warm on standby replicas.
func (c *Cache) NeedLeaderElection() bool { return false }

// IsRunning reports whether Start has begun, and has not returned.
func (c *Cache) IsRunning() bool { return c.started.IsDone() && !c.ended.IsDone() }

// Ready returns nil once each kind has synced or failed, unless a cluster-scoped one has
// been refused. Other failures must not count, because the server may need this very process
// to be ready, as for a conversion webhook.
func (c *Cache) Ready() error {
	if c.synced.IsDone() {
		return nil
	}
	if !c.tried.IsDone() {
		return errors.New("the initial namespaces are still starting")
	}
	for _, inf := range c.informers() {
		if p := inf.parts.Load(); p != nil && p.whole != nil && inf.isRequired.Load() && !inf.synced.IsDone() {
			if err := inf.checkRights(p.whole, clusterKey); err != nil {
				return fmt.Errorf("the cache has not synced: %w", err)
			}
		}
	}
	return nil
}
