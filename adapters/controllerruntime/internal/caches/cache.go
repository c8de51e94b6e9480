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

// A Cache has all methods of cache.Cache but List. This file has its start and stop, kinds.go its
// informers, and read.go and query.go its reads.
type Cache struct {
	settings
	group *Group
	// ctx ends when Start returns, or the root scope stops.
	ctx    context.Context
	cancel context.CancelFunc

	started signals.Latch // reads may begin
	tried   signals.Latch // each kind has synced or failed in each initial namespace
	synced  signals.Latch // in addition, each required cluster-scoped kind has synced
	ended   signals.Latch // Start has returned
	givenUp signals.Latch // Start has failed, or the manager has been told to stop

	wasStarted atomic.Bool
	isFrozen   atomic.Bool // it has been told to stop, and reads get what it last held
	types      sync.Map    // from the reflect.Type of a typed object to its kindID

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
		settings: s,
		group:    g,
		started:  signals.NewLatch("start"),
		tried:    signals.NewLatch("attempt"),
		synced:   signals.NewLatch("sync"),
		ended:    signals.NewLatch("end"),
		givenUp:  signals.NewLatch("giving up"),
		kinds:    map[kindID]*Informer{},
	}
	if err := prepare(c); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(g.lifecycle.Root().Context())
	g.runner.mu.Lock()
	defer g.runner.mu.Unlock()
	caches := append(slices.Clone(g.Caches()), c)
	g.caches.Store(&caches)
	return c, nil
}

// Start blocks until ctx ends and, unless another cache goes on, every namespace has stopped.
// Reads then get what the cache last held, because a manager stops its webhooks after its caches.
func (c *Cache) Start(ctx context.Context) (err error) {
	wasStarted := c.wasStarted.Swap(true)
	if wasStarted {
		return errors.New("controllerruntime: informer already started: the cache was started twice")
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			c.GiveUpSync()
		}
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
	if pinErr == nil {
		hasLifecycleEnded := g.runner.ended.Wait(ctx, nil)
		if !hasLifecycleEnded {
			c.freeze()
		}
	}
	isOver := g.leave()
	if isOver {
		return errors.Join(g.runner.err, pinErr)
	}
	// The Lifecycle runs on for other caches, so this one must stop its own watches.
	for _, inf := range c.informers() {
		inf.markRemoved()
		inf.uninstall(context.WithoutCancel(ctx))
	}
	return pinErr
}

// pinKeys starts the keys of the pinned Set: the cache's pinned namespaces, and clusterKey. It blocks
// until the root scope runs.
func (c *Cache) pinKeys() (err error) {
	g := c.group
	done := make(chan struct{})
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

// freeze keeps what the cache holds readable after its namespaces have stopped.
func (c *Cache) freeze() {
	c.isFrozen.Store(true)
	for _, inf := range c.informers() {
		if parts := inf.parts.Load(); parts != nil {
			for _, part := range parts.all {
				part.view.Freeze()
			}
		}
	}
}

// awaitFirstSync releases c.tried and then c.synced. It blocks until then, or until the cache stops.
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

// GiveUpSync ends every wait in WaitForCacheSync, which then returns true. A manager leaves its
// wait for the caches in no other way: it reads the error of Start only afterwards, and ignores the
// end of its context. Reads of what has not synced still fail.
func (c *Cache) GiveUpSync() { c.givenUp.Release() }

// WaitForCacheSync implements cache.Informers. It also returns true after GiveUpSync.
func (c *Cache) WaitForCacheSync(ctx context.Context) bool {
	if c.syncWaitsFor(ctx) {
		return false
	}
	select {
	case <-c.synced.Done():
	case <-c.givenUp.Done():
	case <-c.ended.Done():
	case <-ctx.Done():
	}
	return c.synced.IsDone() || c.givenUp.IsDone()
}

// syncWaitsFor reports whether ctx is that of a subscriber's Start which the first sync is still
// waiting for. Such a caller must not wait for that sync.
func (c *Cache) syncWaitsFor(ctx context.Context) bool {
	// With a context that has ended, WaitReady answers at once.
	ended, cancel := context.WithCancel(ctx)
	cancel()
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
		parts := inf.parts.Load()
		if parts == nil || parts.whole == nil || !inf.isRequired.Load() || inf.synced.IsDone() {
			continue
		}
		if err := inf.checkRights(parts.whole, clusterKey); err != nil {
			return fmt.Errorf("the cache has not synced: %w", err)
		}
	}
	return nil
}
