package controllerruntime

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
)

// leadership is the shard.Leader of Tenants. It says whether this replica is the one
// that reconciles the requests that are for no tenant.
type leadership struct {
	tenants *Tenants
	// hasElection says that the manager has a leader election.
	hasElection atomic.Bool
	// electsControllers says that the manager's controllers wait for that election by default.
	electsControllers atomic.Bool

	mu sync.RWMutex
	// group names the shard source whose shard 0 decides, or is "" without shards. If there are
	// several sources, all replicas choose the name that sorts first.
	group string
	terms map[string]*term // by group
}

// A term is a time for which this replica holds shard 0 of one group.
type term struct {
	ctx        context.Context
	reconciles sync.WaitGroup
}

// Join implements shard.Leader. A shard source calls it when it starts.
func (l *leadership) Join(group string) error {
	if l.electsControllers.Load() {
		return errors.New("the manager's leader election is on, so only one replica would reconcile, " +
			"and only its share of the tenants; turn it off, or set Controller.NeedLeaderElection to false")
	}
	if l.hasElection.Load() {
		lc := l.tenants.lifecycle
		// The shards say who takes a tenant's departure steps, whoever wins the election.
		lc.Root().Go(func(ctx context.Context) error {
			lc.Lead(ctx)
			return nil
		})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.group == "" {
		l.group = group
		l.terms = map[string]*term{}
	}
	l.group = min(l.group, group)
	return nil
}

// Lead implements shard.Leader. It queues the requests that have waited for shard 0, and blocks until
// ctx has ended and the reconciles that it admitted have returned.
func (l *leadership) Lead(ctx context.Context, group string) {
	current := &term{ctx: ctx}
	l.mu.Lock()
	l.terms[group] = current
	l.mu.Unlock()
	for c := range l.tenants.controllers.all {
		c.wakeAll()
	}
	l.tenants.group.ReplayPinned()

	<-ctx.Done()
	l.mu.Lock()
	delete(l.terms, group)
	l.mu.Unlock()
	current.reconciles.Wait()
}

// isSharded reports whether a shard source has joined.
func (l *leadership) isSharded() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.group != ""
}

// isLeading reports whether this replica holds shard 0.
func (l *leadership) isLeading() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.current() != nil
}

// current returns the term that runs, or nil unless this replica leads. The caller holds l.mu.
func (l *leadership) current() *term {
	if current := l.terms[l.group]; current != nil && current.ctx.Err() == nil {
		return current
	}
	return nil
}

// do calls f if this replica leads. f gets a child of ctx that ends with the term, and the term's own
// context. do reports whether f was called, and the term lasted until it returned.
func (l *leadership) do(ctx context.Context, f func(inTerm, term context.Context)) bool {
	l.mu.RLock()
	current := l.current()
	if current != nil {
		current.reconciles.Add(1)
	}
	l.mu.RUnlock()
	if current == nil {
		return false
	}
	defer current.reconciles.Done()
	ctx, cancel := signals.Either(ctx, current.ctx)
	defer cancel()
	f(ctx, current.ctx)
	return current.ctx.Err() == nil
}
