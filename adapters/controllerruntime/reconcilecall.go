package controllerruntime

import (
	"context"
	"sync"
)

type reconcileCallKey struct{}

// A reconcileCall is one call of a reconciler. It travels in the reconcile's context, so that a List
// can tell which reconcile it belongs to, and fail it. That context may outlast the call.
//
// A nil *reconcileCall stands for a context that is no reconcile's. All methods but end accept it.
type reconcileCall struct {
	tenants   *Tenants
	namespace string
	cancel    context.CancelCauseFunc
	onList    func() // nil if the controller is not wired, so that the request cannot be queued again

	mu       sync.Mutex
	hasEnded bool
	failure  error
}

// reconcileCallFrom returns the call that ctx descends from, or nil.
func reconcileCallFrom(ctx context.Context) *reconcileCall {
	c, _ := ctx.Value(reconcileCallKey{}).(*reconcileCall)
	return c
}

func (c *reconcileCall) isInFlight() bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.hasEnded
}

// isFor reports whether the call is in flight, for a request of t in namespace.
func (c *reconcileCall) isFor(t *Tenants, namespace string) bool {
	return c.isInFlight() && c.tenants == t && c.namespace == namespace
}

// beforeListAll arranges for the request to be reconciled again when the tenants change. Call it
// before a List over all namespaces, so that a change during the List is not missed.
func (c *reconcileCall) beforeListAll() {
	if c.isInFlight() && c.onList != nil {
		c.onList()
	}
}

// fail cancels the reconcile and makes err its outcome, because many reconcilers treat a failed List
// as an empty one. Once the reconciler has returned it does nothing, so a loop that the reconcile has
// left running is not cancelled.
func (c *reconcileCall) fail(err error) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hasEnded && c.failure == nil {
		c.failure = err
		c.cancel(nil)
	}
}

// end records that the reconciler has returned. It returns the first error given to fail, if any.
func (c *reconcileCall) end() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasEnded = true
	return c.failure
}
