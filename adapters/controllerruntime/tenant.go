package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// A tenant is one run of a namespace's cache, and the gate that its reconciles pass.
// deletions.go has the rest of its methods.
type tenantRun struct {
	name  string
	cache *lifecycle.Scope[string]
	// reconcilers is the scope that its reconciles run in. It is nil until the cache is up.
	reconcilers atomic.Pointer[lifecycle.Scope[string]]
	// wasNeverServed is about the time before this run of its cache.
	wasNeverServed bool
	unservedMu     sync.Mutex // orders the changes to its unserved kinds

	isServed      atomic.Bool  // something may have been built from its objects
	hasJoined     atomic.Bool  // its join has been announced, or is about to be
	isTerminating atomic.Bool  // its namespace is being deleted
	wasStripped   atomic.Bool  // a drain has removed finalizers in it
	delivering    atomic.Int32 // handlers that are receiving a deletion
	// changed follows each event that a handler has received, and each reconcile.
	changed signals.Change

	mu        sync.Mutex
	inFlight  int
	drainMode drainMode       // counts only while it drains
	isClean   bool            // its drain has finished, and no reconcile has run since
	stopCtx   context.Context // set while its stop lets deletions be reconciled
	failure   error           // of the last reconcile of a deletion
	deletions
}

// A gate says which requests of a draining tenant are reconciled.
type drainMode int

const (
	// admitDeletions keeps the reconcilers from putting back the finalizers that tenure removes.
	admitDeletions drainMode = iota
	admitAll
	// sealed is for the time in which the server is asked what is left.
	admitNone
)

// initialDrainMode is the one that a drain begins with.
func (t *Tenants) initialDrainMode() drainMode {
	if len(t.opts.Finalizers) > 0 {
		return admitDeletions
	}
	return admitAll
}

func (t *Tenants) startCache(ctx context.Context, scope *lifecycle.Scope[string]) error {
	scope.SetServing(false)
	before, _ := t.lifecycle.Status(scope.Key())
	t.running.Put(scope, &tenantRun{
		name:           scope.Key(),
		cache:          scope,
		wasNeverServed: before.History == lifecycle.NeverServed,
		drainMode:      t.initialDrainMode(),
	})
	err := t.group.Start(ctx, scope)
	if !apierrors.IsForbidden(err) {
		return err
	}
	if status, _ := t.lifecycle.Status(scope.Key()); status.Terminating {
		return fmt.Errorf("the namespace is being deleted and accepts no new RoleBinding, so objects that hold the operator's finalizers keep it from going: %w", err)
	}
	return err
}

func (t *Tenants) admitReconciles(_ context.Context, scope *lifecycle.Scope[string]) error {
	scope.SetServing(false)
	tenant, ok := t.running.Get(scope.Key())
	if !ok {
		return errors.New("the cache has stopped")
	}
	scope.Defer(func(ctx context.Context) error {
		t.stopReconciles(ctx, tenant)
		return nil
	})
	tenant.reconcilers.Store(scope)
	t.wake(tenant.name)
	if !t.group.IsPinned(tenant.name) || t.leadership.isSharded() {
		t.replayShared(tenant.name)
	}
	if status, _ := t.lifecycle.Status(tenant.name); status.Terminating {
		t.onTerminating(tenant)
	}
	scope.Go(func(ctx context.Context) error {
		t.announceJoin(ctx, tenant)
		return nil
	})
	return nil
}

// replayShared gives handlers again the objects of a namespace that are cached whether it is a
// tenant or not, for when their requests have been dropped or cut short.
func (t *Tenants) replayShared(namespace string) {
	all, _ := t.group.Collections(namespace)
	for _, s := range all {
		if !s.FollowsTenant() {
			s.ReplayAll()
		}
	}
}

// A pass is what lets one reconcile through a tenant's gate.
type admission struct {
	scope *lifecycle.Scope[string]
	// stopCtx is set if scope has stopped, and ends when the stop waits no longer.
	stopCtx context.Context
}

// admits reports whether a request may run now. A controller that the manager has not wired cannot
// tell its deletions, so any of its requests may be one. n.mu is held.
func (r *tenantRun) admits(isDeletion, isWired bool) (admission, bool) {
	scope := r.reconcilers.Load()
	switch {
	case scope == nil:
		return admission{}, false
	case scope.Context().Err() != nil:
		return admission{scope, r.stopCtx}, isDeletion && r.stopCtx != nil && r.stopCtx.Err() == nil
	case lifecycle.IsDraining(scope.Context()):
		return admission{scope: scope}, r.drainMode == admitAll || r.drainMode == admitDeletions && (isDeletion || !isWired)
	}
	return admission{scope: scope}, true
}

func (r *tenantRun) isDraining() bool { return lifecycle.IsDraining(r.cache.Context()) }

func (r *tenantRun) setDrainMode(g drainMode) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drainMode = g
}

// awaitIdle blocks until no reconcile is in flight, or ctx ends.
func (r *tenantRun) awaitIdle(ctx context.Context) error {
	return r.changed.Await(ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.inFlight == 0
	})
}
