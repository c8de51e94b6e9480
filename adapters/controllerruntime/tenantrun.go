package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// A tenantRun is one run of a namespace's cache. It decides which of the namespace's requests are
// reconciled now, and counts those in flight.
type tenantRun struct {
	name      string
	startedAt time.Time
	// cache is the scope of the subscriber CacheSubscriber.
	cache *lifecycle.Scope[string]
	// reconcilers is the scope that its reconciles run in. It is nil until the cache is up.
	reconcilers atomic.Pointer[lifecycle.Scope[string]]
	// wasNeverServed says that the tenant had never been served when this run began.
	wasNeverServed bool
	// unservedMu orders the changes to its unserved kinds.
	unservedMu sync.Mutex

	isServed      atomic.Bool  // something may have been built from its objects
	hasJoined     atomic.Bool  // its join has been announced, or is about to be
	isTerminating atomic.Bool  // its namespace is being deleted
	wasStripped   atomic.Bool  // a drain has removed finalizers in it
	delivering    atomic.Int32 // how many handlers are receiving a deletion
	// changed is notified after each event that a handler has received, and after each reconcile.
	changed signals.Change

	mu        sync.Mutex
	inFlight  int             // how many reconciles run
	drainMode drainMode       // matters only while it drains
	isClean   bool            // its drain has finished, and no reconcile has run since
	stopCtx   context.Context // set once its stop admits deletions, and ends when the stop waits no longer
	failure   error           // the last error of a deletion's reconcile
	tally     drainTally      // of the drain that is under way
	deletions
}

// A drainMode says which requests of a draining tenant are reconciled.
type drainMode int

const (
	// admitDeletions keeps the reconcilers from putting back the finalizers that tenure removes.
	admitDeletions drainMode = iota
	// admitAll is for reconcilers that remove their finalizers themselves, and for a drain that has
	// stalled.
	admitAll
	// admitNone pauses the reconciles while the server is asked what is left.
	admitNone
)

// initialDrainMode returns the mode that a drain begins with.
func (t *Tenants) initialDrainMode() drainMode {
	if len(t.opts.Finalizers) > 0 {
		return admitDeletions
	}
	return admitAll
}

// startCache is the Start of the subscriber CacheSubscriber. It starts every cache's watches in the
// tenant.
func (t *Tenants) startCache(ctx context.Context, scope *lifecycle.Scope[string]) error {
	scope.SetServing(false)
	before, _ := t.lifecycle.Status(scope.Key())
	t.running.Put(scope, &tenantRun{
		name:           scope.Key(),
		startedAt:      time.Now(),
		cache:          scope,
		wasNeverServed: before.History == lifecycle.NeverServed,
		drainMode:      t.initialDrainMode(),
	})
	err := t.group.Start(ctx, scope)
	if !apierrors.IsForbidden(err) {
		return err
	}
	if status, _ := t.lifecycle.Status(scope.Key()); status.Terminating {
		return fmt.Errorf("the namespace is being deleted and accepts no new RoleBinding, "+
			"so any objects that hold the operator's finalizers will keep it from going: %w", t.withRemedy(err))
	}
	return err
}

// admitReconciles is the Start of the subscriber "reconcilers", which follows the cache. It makes
// scope the one that the tenant's reconciles run in, and queues the requests that have waited for
// that.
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

// replayShared replays to the handlers those objects of a namespace that are cached whether it is a
// tenant or not. No new list brings them, and their requests may have been dropped or cut short.
func (t *Tenants) replayShared(namespace string) {
	all, _ := t.group.Collections(namespace)
	for _, collection := range all {
		if !collection.FollowsTenant() {
			collection.ReplayAll()
		}
	}
}

// An admission says where an admitted request runs.
type admission struct {
	scope *lifecycle.Scope[string]
	// stopCtx is set if scope has stopped, and ends when the stop waits no longer.
	stopCtx context.Context
}

// admits reports whether a request may run now, and where. isWired says that its controller is wired:
// one that is not cannot tell its deletions, so a drain takes any of its requests for one. The caller
// holds r.mu.
func (r *tenantRun) admits(isDeletion, isWired bool) (admission, bool) {
	scope := r.reconcilers.Load()
	switch {
	case scope == nil:
		return admission{}, false
	case scope.Context().Err() != nil:
		isStopWaiting := r.stopCtx != nil && r.stopCtx.Err() == nil
		return admission{scope: scope, stopCtx: r.stopCtx}, isDeletion && isStopWaiting
	case !lifecycle.IsDraining(scope.Context()) || r.drainMode == admitAll:
		return admission{scope: scope}, true
	}
	mayBeDeletion := isDeletion || !isWired
	return admission{scope: scope}, r.drainMode == admitDeletions && mayBeDeletion
}

func (r *tenantRun) isDraining() bool { return lifecycle.IsDraining(r.cache.Context()) }

func (r *tenantRun) setDrainMode(mode drainMode) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drainMode = mode
}

// awaitIdle blocks until no reconcile is in flight, or ctx ends.
func (r *tenantRun) awaitIdle(ctx context.Context) error {
	return r.changed.Await(ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.inFlight == 0
	})
}

// lastFailure returns the last error of a deletion's reconcile, or nil if all have succeeded since.
func (r *tenantRun) lastFailure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
}
