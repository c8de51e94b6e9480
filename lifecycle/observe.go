package lifecycle

import (
	"context"
	"runtime/pprof"
	"slices"
	"sync/atomic"
)

// An Event is one change in the state of a key or of one of its subscribers.
// When the Phase differs, New.Since minus Old.Since is the time spent in Old.
type Event[K comparable] struct {
	Key K
	// Subscriber is empty for a change to the key as a whole.
	Subscriber string
	Old, New   State
}

// An observer has a goroutine only while it has a backlog.
type observer[K comparable] struct {
	receive   func(Event[K])
	backlog   []func()
	active    bool
	cancelled atomic.Bool
}

// Observe calls f with every later change, one at a time and in order, on a
// goroutine that Run waits for. f delays no key and may call the Lifecycle;
// while it blocks, its events queue up. stop drops that queue, and does not
// wait for a call that is under way.
func (l *Lifecycle[K]) Observe(f func(Event[K])) (stop func()) {
	l.lock()
	defer l.advanceAndUnlock()
	o := &observer[K]{receive: f}
	l.observers = append(l.observers, o)
	return func() {
		o.cancelled.Store(true)
		l.lock()
		defer l.advanceAndUnlock()
		l.observers = slices.DeleteFunc(l.observers, func(other *observer[K]) bool { return other == o })
	}
}

func (l *Lifecycle[K]) notify(event Event[K]) {
	for _, o := range l.observers {
		l.enqueue(o, func() { o.receive(event) })
	}
	if l.log != nil {
		l.logEvent(event)
	}
}

func (l *Lifecycle[K]) enqueue(o *observer[K], call func()) {
	o.backlog = append(o.backlog, call)
	if !o.active {
		o.active = true
		l.delivering++
		l.deliver(o)
	}
}

// deliver works off o's backlog outside the lock.
func (l *Lifecycle[K]) deliver(o *observer[K]) {
	batch := o.backlog
	o.backlog = nil
	l.dispatch(func() error {
		pprof.SetGoroutineLabels(context.Background()) // not those of the key that woke it
		for len(batch) > 0 && !o.cancelled.Load() {
			call := batch[0]
			batch = batch[1:]
			call()
		}
		return nil
	}, func(out outcome) {
		l.lock()
		defer l.advanceAndUnlock()
		if out.err != nil && l.log != nil && o != &l.log.observer {
			l.enqueueLog(logBacklog, func() {
				if l.log.observers.Failed(out.err) {
					l.log.out.Error("observer failed", "err", out.err)
				}
			})
		}
		if o.backlog = append(batch, o.backlog...); len(o.backlog) > 0 && !o.cancelled.Load() {
			l.deliver(o)
			return
		}
		o.backlog, o.active = nil, false
		l.delivering--
	})
}
