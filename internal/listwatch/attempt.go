package listwatch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/panics"
)

// An attempt is one try to connect, and the watch that follows it.
//
// It is a struct, and not a nest of calls, so that a loop waits for events with little on its
// stack. The garbage collector shrinks a stack to 4 KiB only while about 1.2 KiB of it is in
// use, and the stacks are half the memory of an idle watch.
type attempt struct {
	requests context.Context // the context of its requests, which loop.cancel ends
	err      error           // why it could not connect, or why its watch has ended

	watch    watch.Interface // nil unless there is a watch to follow
	events   reader          // nil once the watch has ended
	from     string          // the resource version at which the watch began
	isReplay bool            // the events so far are the objects that exist, in no order

	releaseReader   func() bool // the release of readerOf
	overdue         *time.Timer // ends a watch that outlives longestWatch; nil if it has no version
	stopStableTimer func()      // nil unless the watch must last before it counts as healthy
}

// begin starts an attempt. It blocks until there is a watch, or the attempt has failed.
func (l *loop[L, I]) begin(ctx context.Context) *attempt {
	a := &attempt{}
	// This is not a child of ctx, which would keep a map of children for the watch's life.
	a.requests, l.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	w, err := l.connectOnNewGoroutine(ctx, a.requests)
	switch {
	case err != nil:
		a.err = err
	case l.isOneList:
		w.Stop()
	default:
		a.err = panics.Catch(func() error {
			l.follow(ctx, a, w)
			return nil
		})
	}
	return a
}

// follow makes w the attempt's watch, and starts its timers.
func (l *loop[L, I]) follow(ctx context.Context, a *attempt, w watch.Interface) {
	a.events, a.releaseReader = readerOf(ctx, a.requests, l.cancel, w)
	a.watch = w
	a.from = l.version
	// A watch from version "0" begins with an Added event for each object that exists.
	a.isReplay = l.version == "0"
	if a.from != "" {
		cancel := l.cancel
		a.overdue = time.AfterFunc(longestWatch, func() { cancel(errOverdue) })
	}
	if l.isFlapping {
		a.stopStableTimer = after(stableAfter, func() {
			l.isFlapping = false
			l.report(healthy, nil)
		})
	}
}

// deliver gives the Sink the event that has been awaited, or notes that the watch has ended.
func (l *loop[L, I]) deliver(ctx context.Context) {
	a := l.attempt
	isOpen := false
	a.err = panics.Catch(func() error {
		var event watch.Event
		event, isOpen = a.events.Next()
		if !isOpen {
			return nil
		}
		// The timer that ends flapping calls the Sink too, under l.mu, and the calls must not overlap.
		if a.stopStableTimer != nil {
			l.mu.Lock()
			defer l.mu.Unlock()
		}
		a.isReplay = a.isReplay && event.Type == watch.Added
		return l.apply(event, a.isReplay)
	})
	isCancelled := ctx.Err() != nil || a.requests.Err() != nil
	if !isOpen || a.err != nil || isCancelled {
		a.events = nil
	}
}

// end finishes the attempt. After a failure, it blocks until the next attempt is due, or ctx ends.
func (l *loop[L, I]) end(ctx context.Context) {
	a := l.attempt
	cause := context.Cause(a.requests)
	l.release()
	err := a.err
	if a.watch != nil && !errors.Is(err, panics.Err) {
		err = l.watchEnded(a.from, cmp.Or(cause, err))
	}
	wasInterrupted := errors.Is(err, errReopen) || errors.Is(cause, gate.ErrRestored)
	if err != nil && !wasInterrupted && ctx.Err() == nil {
		l.failed(err)
		l.backOff(ctx, err)
	}
}

// release stops the attempt's watch, timers and checks, and waits for those that may call the Sink.
func (l *loop[L, I]) release() {
	a := l.attempt
	l.attempt = nil
	if a.watch != nil {
		a.releaseReader()
		a.watch.Stop()
	}
	if a.overdue != nil {
		a.overdue.Stop()
	}
	callIfSet(a.stopStableTimer)
	l.cancel(nil)
	l.checks.Wait()
}
