package controllerruntime

import (
	"context"
	"errors"
	"sync"
)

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
	l.tenants.replayFixed("")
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
