// Package signals handles channels that carry no value.
package signals

import (
	"context"
	"sync"
)

// IsClosed reports whether c, on which nothing is ever sent, is closed.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Closed returns a channel that is already closed.
func Closed() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}

// Poke wakes c's reader, unless a wake-up is already waiting in its buffer. It never blocks.
func Poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// A Change is a sync.Cond whose wait can be cancelled. The lock of the state that it is
// about guards it. The zero value is ready to use, and one word long.
type Change struct{ next chan struct{} }

// Notify wakes every call of Await. Call it with the lock held, after changing the state.
func (c *Change) Notify() {
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}

// Await blocks until done returns true, or returns ctx's error if that ends first. The caller holds
// mu. Await releases it while it waits, and holds it whenever it calls done and when it returns.
func (c *Change) Await(ctx context.Context, mu sync.Locker, done func() bool) error {
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if c.next == nil {
			c.next = make(chan struct{})
		}
		next := c.next
		mu.Unlock()
		select {
		case <-next:
		case <-ctx.Done():
		}
		mu.Lock()
	}
	return nil
}
