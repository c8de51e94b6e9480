package controllerruntime

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// replayPause spaces out the replays that a stream of handovers asks for.
const replayPause = 2 * time.Second

// leadership is the shard.Leader of Tenants. It says whether this replica is the one
// that reconciles the requests that are for no tenant.
type leadership struct {
	tenants *Tenants

	mu    sync.RWMutex
	group string // of several shard sources, all replicas go by the first in order
	terms map[string]*term
}

type term struct {
	ctx        context.Context
	reconciles sync.WaitGroup
}

func (l *leadership) Join(group string) error {
	if l.tenants.elected.Load() {
		return errors.New("the manager's leader election is on, so only one replica would reconcile, and only its share of the tenants; " +
			"turn it off, or set Controller.NeedLeaderElection to false")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.group == "" {
		l.group, l.terms = group, map[string]*term{}
	}
	l.group = min(l.group, group)
	return nil
}

// Lead blocks until ctx has ended and the reconciles that it admitted have returned.
func (l *leadership) Lead(ctx context.Context, group string) {
	current := &term{ctx: ctx}
	l.mu.Lock()
	l.terms[group] = current
	l.mu.Unlock()
	l.tenants.replayFixed()
	<-ctx.Done()
	l.mu.Lock()
	delete(l.terms, group)
	l.mu.Unlock()
	current.reconciles.Wait()
}

func (l *leadership) isSharded() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.group != ""
}

// do calls f, and reports whether this replica has led all the while.
func (l *leadership) do(ctx context.Context, f func(context.Context)) bool {
	l.mu.RLock()
	current := l.terms[l.group]
	if current == nil || current.ctx.Err() != nil {
		l.mu.RUnlock()
		return false
	}
	current.reconciles.Add(1)
	l.mu.RUnlock()
	defer current.reconciles.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(current.ctx, func() { cancel(context.Cause(current.ctx)) })()
	f(ctx)
	return current.ctx.Err() == nil
}

// replayFixed is for when this replica takes on requests that it has been dropping.
func (t *Tenants) replayFixed() {
	for _, c := range *t.caches.Load() {
		select {
		case c.replays <- struct{}{}:
		default:
		}
	}
}

// replayOnRequest gives handlers, as new, the objects that are cached on every replica.
func (c *tenantCache) replayOnRequest(ctx context.Context) {
	var requests <-chan struct{} = c.replays
	var rested <-chan time.Time
	for {
		select {
		case <-requests:
			for _, k := range c.informers() {
				k.replayFixed()
			}
			requests, rested = nil, time.After(replayPause)
		case <-rested:
			requests = c.replays
		case <-ctx.Done():
			return
		}
	}
}

func (k *informer) replayFixed() {
	k.mu.Lock()
	p, registrations := k.parts.Load(), slices.Collect(maps.Keys(k.registrations))
	k.mu.Unlock()
	for _, r := range registrations {
		r.asAdds.Store(true)
		r.resync(func(part *part) bool { return p != nil && part != p.tenants })
	}
}
