package lifecycle

import (
	"context"
	"log/slog"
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
	hear      func(Event[K])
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
	defer l.unlock()
	o := l.addObserver(f)
	return func() {
		o.cancelled.Store(true)
		l.lock()
		defer l.unlock()
		l.observers = slices.DeleteFunc(l.observers, func(other *observer[K]) bool { return other == o })
	}
}

func (l *Lifecycle[K]) addObserver(f func(Event[K])) *observer[K] {
	o := &observer[K]{hear: f}
	l.observers = append(l.observers, o)
	return o
}

func (l *Lifecycle[K]) notify(o *observer[K], event Event[K]) {
	l.enqueue(o, func() { o.hear(event) })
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
		defer l.unlock()
		if out.err != nil && l.log != nil && o != l.log {
			l.enqueue(l.log, func() { l.opts.Logger.Error("observer failed", "err", out.err) })
		}
		if o.backlog = append(batch, o.backlog...); len(o.backlog) > 0 && !o.cancelled.Load() {
			l.deliver(o)
			return
		}
		o.backlog, o.active = nil, false
		l.delivering--
	})
}

// logEvent is an observer, because a slog.Handler is user code.
func (l *Lifecycle[K]) logEvent(e Event[K]) {
	level, message := slog.LevelDebug, "subscriber changed"
	switch {
	case e.Subscriber == "" && e.New.Phase == e.Old.Phase:
		return
	case e.Subscriber == "":
		message = "key changed"
		if e.New.Phase == Active || e.New.Phase == Stopped {
			level = slog.LevelInfo
		}
	case e.New.Stuck && !e.Old.Stuck:
		level, message = slog.LevelError, "subscriber is stuck"
	case e.New.Failures > e.Old.Failures:
		level, message = slog.LevelWarn, "subscriber failed"
	case e.New.Phase == Degraded:
		level, message = slog.LevelWarn, "subscriber is degraded"
	}
	attrs := []slog.Attr{slog.Any("key", e.Key), slog.String("phase", e.New.Phase.String())}
	if e.Subscriber != "" {
		attrs = append(attrs, slog.String("subscriber", e.Subscriber))
	}
	if e.New.Cause != 0 {
		attrs = append(attrs, slog.String("cause", e.New.Cause.String()))
	}
	if e.New.Err != nil {
		attrs = append(attrs, slog.Any("err", e.New.Err))
	}
	l.opts.Logger.LogAttrs(context.Background(), level, message, attrs...)
}

func (l *Lifecycle[K]) logSource(err error) {
	switch {
	case l.log == nil:
	case err == nil:
		l.enqueue(l.log, func() { l.opts.Logger.Info("source recovered") })
	default:
		l.enqueue(l.log, func() { l.opts.Logger.Warn("source is in trouble", "err", err) })
	}
}
