package controllerruntime

import (
	"context"
	"sync"
)

type callKey struct{}

// A call is a reconcile, as the reads that it makes see it. Its context may outlast it. The
// methods work on nil, which is the call behind a context that is no reconcile's.
type call struct {
	tenants   *Tenants
	namespace string
	cancel    context.CancelCauseFunc
	noteList  func() // nil if the request cannot be run again

	mu       sync.Mutex
	hasEnded bool
	failure  error
}

func callBehind(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func (c *call) isInFlight() bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.hasEnded
}

func (c *call) isFor(t *Tenants, namespace string) bool {
	return c.isInFlight() && c.tenants == t && c.namespace == namespace
}

// willList has the request reconciled again when the tenants change. It comes before the List,
// so that no change is missed.
func (c *call) willList() {
	if c.isInFlight() && c.noteList != nil {
		c.noteList()
	}
}

// fail cancels the reconcile and makes err its outcome, because real reconcilers take the error
// of a List for an empty list. A loop that the reconcile has left running is not cancelled.
func (c *call) fail(err error) {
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
func (c *call) end() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasEnded = true
	return c.failure
}
