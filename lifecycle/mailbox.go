package lifecycle

import (
	"context"
	"runtime/pprof"
	"sync/atomic"
)

// A mailbox passes values to user code, in order and outside the Lifecycle's lock, which
// guards it. It has a goroutine only while it has a backlog.
type mailbox[T any] struct {
	receive   func(T)
	onPanic   func(error) // called under the lock if receive panics; may be nil
	backlog   []T         // the values that no goroutine has taken yet
	active    bool        // it has a goroutine
	cancelled atomic.Bool // nothing more is delivered; used without the lock
}

// post adds value to m's backlog, and starts m's goroutine if it has none. The lock is held.
func post[K comparable, T any](l *Lifecycle[K], m *mailbox[T], value T) {
	m.backlog = append(m.backlog, value)
	if !m.active {
		m.active = true
		l.activeMailboxes++
		deliver(l, m)
	}
}

// deliver passes m's backlog to receive on a new goroutine, and repeats until none is left. After a
// panic, it goes on with the next value. The lock is held.
func deliver[K comparable, T any](l *Lifecycle[K], m *mailbox[T]) {
	batch := m.backlog
	m.backlog = nil
	l.dispatch(func() error {
		// The goroutine would otherwise inherit the labels of the key whose change started it.
		pprof.SetGoroutineLabels(context.Background())
		for len(batch) > 0 && !m.cancelled.Load() {
			value := batch[0]
			batch = batch[1:]
			m.receive(value)
		}
		return nil
	}, func(out outcome) {
		l.lock()
		defer l.advanceAndUnlock()
		if out.err != nil && m.onPanic != nil {
			m.onPanic(out.err)
		}
		// What a panic has left of the batch goes before the values that were posted meanwhile.
		m.backlog = append(batch, m.backlog...)
		if len(m.backlog) > 0 && !m.cancelled.Load() {
			deliver(l, m)
			return
		}
		m.backlog = nil
		m.active = false
		l.activeMailboxes--
	})
}
