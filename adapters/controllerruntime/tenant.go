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
type tenant struct {
	name  string
	cache *lifecycle.Scope[string]
	// reconcilers is the scope that its reconciles run in. It is nil until the cache is up.
	reconcilers atomic.Pointer[lifecycle.Scope[string]]
	// wasNeverServed is about the time before this run of its cache.
	wasNeverServed bool
	reviewing      sync.Mutex // orders the changes to its unserved kinds

	isServed      atomic.Bool  // something may have been built from its objects
	hasJoined     atomic.Bool  // its join has been announced, or is about to be
	isTerminating atomic.Bool  // its namespace is being deleted
	wasStripped   atomic.Bool  // a drain has removed finalizers in it
	delivering    atomic.Int32 // handlers that are receiving a deletion
	// changed follows each event that a handler has received, and each reconcile.
	changed signals.Change

	mu       sync.Mutex
	inFlight int
	gate     gate            // counts only while it drains
	isClean  bool            // its drain has finished, and no reconcile has run since
	lastCall context.Context // set while its stop lets deletions be reconciled
	failure  error           // of the last reconcile of a deletion
	deletions
}

// A gate says which requests of a draining tenant are reconciled.
type gate int

const (
	// deletionsOnly keeps the reconcilers from putting back the finalizers that tenure removes.
	deletionsOnly gate = iota
	open
	// sealed is for the time in which the server is asked what is left.
	sealed
)

// firstGate is the one that a drain begins with.
func (t *Tenants) firstGate() gate {
	if len(t.opts.Finalizers) > 0 {
		return deletionsOnly
	}
	return open
}

func (t *Tenants) startCache(ctx context.Context, scope *lifecycle.Scope[string]) error {
	scope.SetServing(false)
	before, _ := t.lifecycle.Status(scope.Key())
	t.running.Put(scope, &tenant{
		name:           scope.Key(),
		cache:          scope,
		wasNeverServed: before.History == lifecycle.NeverServed,
		gate:           t.firstGate(),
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
	n, ok := t.running.Get(scope.Key())
	if !ok {
		return errors.New("the cache has stopped")
	}
	scope.Defer(func(ctx context.Context) error {
		t.stopReconciles(ctx, n)
		return nil
	})
	n.reconcilers.Store(scope)
	t.wake(n.name)
	if !t.group.IsPinned(n.name) || t.lead.isSharded() {
		t.replayShared(n.name)
	}
	if status, _ := t.lifecycle.Status(n.name); status.Terminating {
		t.noteTerminating(n)
	}
	scope.Go(func(ctx context.Context) error {
		t.announceJoin(ctx, n)
		return nil
	})
	return nil
}

// replayShared gives handlers again the objects of a namespace that are cached whether it is a
// tenant or not, for when their requests have been dropped or cut short.
func (t *Tenants) replayShared(namespace string) {
	all, _ := t.group.Slices(namespace)
	for _, s := range all {
		if !s.FollowsTenant() {
			s.ReplayAll()
		}
	}
}

// A pass is what lets one reconcile through a tenant's gate.
type pass struct {
	scope *lifecycle.Scope[string]
	// lastCall is set if scope has stopped, and ends when the stop waits no longer.
	lastCall context.Context
}

// admits reports whether a request may run now. A controller that the manager has not wired cannot
// tell its deletions, so any of its requests may be one. n.mu is held.
func (n *tenant) admits(isDeletion, isWired bool) (pass, bool) {
	scope := n.reconcilers.Load()
	switch {
	case scope == nil:
		return pass{}, false
	case scope.Context().Err() != nil:
		return pass{scope, n.lastCall}, isDeletion && n.lastCall != nil && n.lastCall.Err() == nil
	case lifecycle.IsDraining(scope.Context()):
		return pass{scope: scope}, n.gate == open || n.gate == deletionsOnly && (isDeletion || !isWired)
	}
	return pass{scope: scope}, true
}

func (n *tenant) isDraining() bool { return lifecycle.IsDraining(n.cache.Context()) }

func (n *tenant) setGate(g gate) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.gate = g
}

// awaitIdle blocks until no reconcile is in flight, or ctx ends.
func (n *tenant) awaitIdle(ctx context.Context) error {
	return n.changed.Await(ctx, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.inFlight == 0
	})
}
