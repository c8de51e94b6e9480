package controllerruntime

import (
	"context"
	"sync"
)

type reconcileCallKey struct{}

// A call is a reconcile, as the reads that it makes see it. Its context may outlast it. The
// methods work on nil, which is the call behind a context that is no reconcile's.
type reconcileCall struct {
	tenants   *Tenants
	namespace string
	cancel    context.CancelCauseFunc
	onList    func() // nil if the request cannot be run again

	mu       sync.Mutex
	hasEnded bool
	failure  error
}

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

func (c *reconcileCall) isFor(t *Tenants, namespace string) bool {
	return c.isInFlight() && c.tenants == t && c.namespace == namespace
}

// beforeListAll has the request reconciled again when the tenants change. It comes before the List,
// so that no change is missed.
func (c *reconcileCall) beforeListAll() {
	if c.isInFlight() && c.onList != nil {
		c.onList()
	}
}

// fail cancels the reconcile and makes err its outcome, because real reconcilers take the error
// of a List for an empty list. A loop that the reconcile has left running is not cancelled.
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

// end returns the error that the call has failed with, if any.
func (c *reconcileCall) end() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasEnded = true
	return c.failure
}
