// Package signals handles channels that carry no value.
package signals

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
