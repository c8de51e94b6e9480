// Package signals lets goroutines wait for each other's progress without polling.
package signals

import (
	"context"
	"sync/atomic"
)

// A Latch is an event that happens once, and that any number of goroutines can wait for. It implements
// client-go's cache.DoneChecker.
type Latch struct {
	name     string
	released context.Context
	// Release releases the Latch for good. It may be called more than once.
	Release context.CancelFunc
}

// NewLatch returns a Latch that has not been released.
func NewLatch(name string) Latch {
	released, release := context.WithCancel(context.Background())
	return Latch{name: name, released: released, Release: release}
}

// Name says what the Latch waits for.
func (l Latch) Name() string { return l.name }

// Done returns a channel that closes at the release.
func (l Latch) Done() <-chan struct{} { return l.released.Done() }

// IsDone reports whether the Latch has been released.
func (l Latch) IsDone() bool { return l.released.Err() != nil }

// Wait blocks until the release, until ctx ends or until abort closes. It reports whether the Latch
// has been released. abort may be nil.
func (l Latch) Wait(ctx context.Context, abort <-chan struct{}) bool {
	select {
	case <-l.Done():
	case <-abort:
	case <-ctx.Done():
	}
	return l.IsDone()
}

// Bound returns a context that also ends at the release.
func (l Latch) Bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return Either(ctx, l.released)
}

// Either returns a context that has the values of ctx, and ends when ctx or other does.
func Either(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// A Change wakes all who wait for some state to change. The zero value is ready to use.
type Change struct{ next atomic.Pointer[chan struct{}] }

// Notify wakes all who wait. Call it after each change to the state. It costs one atomic read while
// nobody waits.
func (c *Change) Notify() {
	if c.next.Load() == nil {
		return
	}
	next := c.next.Swap(nil)
	if next != nil {
		close(*next)
	}
}

// Await calls isDone at once and after each change, and blocks until it returns true or ctx ends.
func (c *Change) Await(ctx context.Context, isDone func() bool) error {
	for {
		next := c.Next()
		if isDone() {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Next returns a channel that closes at the next change. Get it before you read the state.
func (c *Change) Next() <-chan struct{} {
	for {
		if next := c.next.Load(); next != nil {
			return *next
		}
		next := make(chan struct{})
		c.next.CompareAndSwap(nil, &next)
	}
}
