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

// An attempt is one connection, and the watch that follows it.
//
// It is a struct, and not a nest of calls, so that a loop waits for events with little on its
// stack. The garbage collector shrinks a stack to 4 KiB only while about 1.2 KiB of it is in
// use, and the stacks are half the memory of an idle watch.
type attempt struct {
	requests context.Context
	err      error

	watch    watch.Interface // nil unless there is one to follow
	events   reader          // nil once it has ended
	from     string          // the version that it began at
	isReplay bool            // its events so far are the objects that exist, in no order

	release     func() bool
	overdue     *time.Timer // nil for a fake, which ends no watch
	awaitSteady func()      // nil unless the watch must last before it counts as healthy
}

// begin blocks until there is a watch, or the attempt has failed.
func (l *loop[L, I]) begin(ctx context.Context) *attempt {
	a := &attempt{}
	// This is not a child of ctx, which would keep a map of children for the watch's life.
	a.requests, l.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	w, err := l.connectAside(ctx, a.requests)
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

func (l *loop[L, I]) follow(ctx context.Context, a *attempt, w watch.Interface) {
	a.events, a.release = readerOf(ctx, a.requests, l.cancel, w)
	a.watch = w
	a.from = l.version
	a.isReplay = l.version == "0"
	if cancel := l.cancel; a.from != "" {
		a.overdue = time.AfterFunc(longestWatch, func() { cancel(errOverdue) })
	}
	if l.isUnsteady {
		a.awaitSteady = after(steadyAfter, func() {
			l.isUnsteady = false
			l.tell(healthy, nil)
		})
	}
}

// passOn gives the Sink the event that has been awaited, or notes that the watch has ended.
func (l *loop[L, I]) passOn(ctx context.Context) {
	a := l.attempt
	isOpen := false
	a.err = panics.Catch(func() error {
		var event watch.Event
		event, isOpen = a.events.Next()
		if !isOpen {
			return nil
		}
		if a.awaitSteady != nil { // its timer calls the Sink too
			l.mu.Lock()
			defer l.mu.Unlock()
		}
		a.isReplay = a.isReplay && event.Type == watch.Added
		return l.apply(event, a.isReplay)
	})
	if !isOpen || a.err != nil || ctx.Err() != nil || a.requests.Err() != nil {
		a.events = nil
	}
}

// end blocks until the next attempt is due, or ctx ends.
func (l *loop[L, I]) end(ctx context.Context) {
	a := l.attempt
	cause := context.Cause(a.requests)
	l.release()
	err := a.err
	if a.watch != nil && !errors.Is(err, panics.Err) {
		err = l.judge(a.from, cmp.Or(cause, err))
	}
	mayGoOn := errors.Is(err, errReopen) || errors.Is(cause, gate.ErrRestored)
	if err != nil && !mayGoOn && ctx.Err() == nil {
		l.failed(err)
		l.backOff(ctx, err)
	}
}

// release blocks until nothing of the attempt runs.
func (l *loop[L, I]) release() {
	a := l.attempt
	l.attempt = nil
	if a.watch != nil {
		a.release()
		a.watch.Stop()
	}
	if a.overdue != nil {
		a.overdue.Stop()
	}
	callIfSet(a.awaitSteady)
	l.cancel(nil)
	l.checks.Wait()
}
