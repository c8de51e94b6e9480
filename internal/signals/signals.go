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

// Closed returns a channel that nobody has to wait for.
func Closed() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}

// Poke wakes c's reader, unless a wake-up is already waiting in its buffer.
func Poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// A Change wakes all who wait for some state to change. The lock of that state
// guards it. The zero value is ready to use, and one word long.
type Change struct{ next chan struct{} }

// Notify wakes those who wait.
func (c *Change) Notify() {
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}

// Await blocks until done returns true or ctx ends. mu is held, but not meanwhile.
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
