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
	// stripsFinalizers says that a drain is tenure's work, and not the reconcilers'.
	stripsFinalizers bool

	isServed      atomic.Bool  // something may have been built from its objects
	hasJoined     atomic.Bool  // its join has been announced, or is about to be
	isTerminating atomic.Bool  // its namespace is being deleted
	delivering    atomic.Int32 // handlers that are receiving a deletion
	// changed follows each event that a handler has received, and each reconcile.
	changed signals.Change

	mu       sync.Mutex
	inFlight int
	isSealed bool            // its drain admits no reconcile
	lastCall context.Context // set while its stop lets deletions be reconciled
	failure  error           // of the last reconcile of a deletion
	deletions
}

func (t *Tenants) startCache(ctx context.Context, scope *lifecycle.Scope[string]) error {
	scope.SetServing(false)
	t.running.Put(scope, &tenant{name: scope.Key(), cache: scope, stripsFinalizers: len(t.opts.Finalizers) > 0})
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
	t.replayShared(n.name)
	status, _ := t.lifecycle.Status(n.name)
	t.noteTerminating(n, status.Terminating)
	scope.Go(func(ctx context.Context) error {
		t.announceJoin(ctx, n)
		return nil
	})
	return nil
}

// replayShared gives handlers the objects of a new tenant that were cached before it joined,
// and whose requests this replica has been dropping.
func (t *Tenants) replayShared(namespace string) {
	if t.group.IsPinned(namespace) && !t.lead.isSharded() {
		return
	}
	all, _ := t.group.Slices(namespace)
	for _, s := range all {
		if !s.FollowsTenant() {
			objs, _ := s.Objects() // the handlers get those of a kind that has yet to sync anyway
			s.Replay(objs...)
		}
	}
}

// markServed says that lists over all namespaces need n from now on, and that it needs a drain.
func (n *tenant) markServed() {
	if !n.isServed.Load() {
		n.cache.SetServing(true)
		n.isServed.Store(true)
	}
}

// markIfHealthy counts a tenant as served although it has nothing to reconcile. That must wait
// until the controllers have named their kinds, or a tenant that forbids them would pass.
func (t *Tenants) markIfHealthy(n *tenant) {
	if n.isServed.Load() || !t.controllersAreWorking() {
		return
	}
	all, _ := t.group.Slices(n.name)
	anySynced := false
	for _, s := range all {
		switch {
		case !s.FollowsTenant():
		case s.IsSynced():
			anySynced = true
		case s.IsAsked():
			return
		}
	}
	if anySynced {
		n.markServed()
	}
}

// A pass is what lets one reconcile through a tenant's gate.
type pass struct {
	scope *lifecycle.Scope[string]
	// lastCall is set if scope has stopped, and ends when the stop waits no longer.
	lastCall context.Context
}

// admits reports whether a request may run now. n.mu is held.
func (n *tenant) admits(isDeletion bool) (pass, bool) {
	scope := n.reconcilers.Load()
	switch {
	case scope == nil:
		return pass{}, false
	case scope.Context().Err() != nil:
		return pass{scope, n.lastCall}, isDeletion && n.lastCall != nil && n.lastCall.Err() == nil
	case lifecycle.IsDraining(scope.Context()):
		return pass{scope: scope}, !n.isSealed && (isDeletion || !n.stripsFinalizers)
	}
	return pass{scope: scope}, true
}

func (n *tenant) isDraining() bool { return lifecycle.IsDraining(n.cache.Context()) }

// seal admits no more reconciles while n drains, and blocks until those in flight have returned
// or ctx ends.
func (n *tenant) seal(ctx context.Context) error {
	n.setSealed(true)
	return n.awaitIdle(ctx)
}

func (n *tenant) setSealed(isSealed bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isSealed = isSealed
}

func (n *tenant) awaitIdle(ctx context.Context) error {
	return n.changed.Await(ctx, func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.inFlight == 0
	})
}
