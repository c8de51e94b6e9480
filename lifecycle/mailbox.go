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
	panicked  func(error) // is called under the lock, and may be nil
	backlog   []T
	active    bool
	cancelled atomic.Bool
}

func post[K comparable, T any](l *Lifecycle[K], m *mailbox[T], value T) {
	m.backlog = append(m.backlog, value)
	if !m.active {
		m.active = true
		l.delivering++
		deliver(l, m)
	}
}

// deliver works off m's backlog. After a panic, it goes on with the next value.
func deliver[K comparable, T any](l *Lifecycle[K], m *mailbox[T]) {
	batch := m.backlog
	m.backlog = nil
	l.dispatch(func() error {
		pprof.SetGoroutineLabels(context.Background()) // not those of the key that woke it
		for len(batch) > 0 && !m.cancelled.Load() {
			value := batch[0]
			batch = batch[1:]
			m.receive(value)
		}
		return nil
	}, func(out outcome) {
		l.lock()
		defer l.advanceAndUnlock()
		if out.err != nil && m.panicked != nil {
			m.panicked(out.err)
		}
		m.backlog = append(batch, m.backlog...)
		if len(m.backlog) > 0 && !m.cancelled.Load() {
			deliver(l, m)
			return
		}
		m.backlog = nil
		m.active = false
		l.delivering--
	})
}
