package lifecycle

import (
	"context"
	"errors"
	"runtime/pprof"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/internal/watchdog"
)

// A Start that honours the end of its context gets this long to return the real error.
const startGrace = time.Second

// An outcome is how a call into user code ended.
type outcome struct {
	err       error
	permanent bool
	panicked  bool
	pause     time.Duration // the least time until a retry
}

// guard passes call's outcome to done, however call ends.
func guard(call func() error, done func(outcome)) {
	out := outcome{panicked: true}
	panics.Guard(func() error {
		err := call()
		if err == nil {
			out = outcome{}
			return nil
		}
		// Unwrapping is user code too, and panics on a nil pointer.
		out = outcome{permanent: IsPermanent(err), panicked: errors.Is(err, panics.Err), pause: backoff.PauseAfter(err)}
		return problems.Bound(err)
	}, func(err error) {
		// done may let Remove return, and no goroutine is the key's after that.
		pprof.SetGoroutineLabels(context.Background())
		out.err = err
		done(out)
	})
}

// dispatch runs user code on a goroutine of its own, side by side with all
// other such calls, and passes the outcome to done. The errgroup has no context
// and sees no errors: one key's failure must not touch another.
func (l *Lifecycle[K]) dispatch(call func() error, done func(outcome)) {
	l.workers.Go(func() error {
		guard(call, done)
		return nil
	})
}

// finish applies the outcome of a call to the scope's unit, and reconciles. The root
// has no unit.
func (s *Scope[K]) finish(apply func(*unit[K])) {
	if s.isRoot() {
		return
	}
	l := s.lifecycle
	l.lock()
	defer l.advanceAndUnlock()
	if u := &s.entry.run.units[s.index]; u.scope == s {
		apply(u)
		l.reconcile(s.entry)
	}
}

func (l *Lifecycle[K]) dispatchStart(s *Scope[K]) {
	// Not a child of the scope's context, which would keep a map of children
	// for as long as the key lives.
	start, ctx := watchdog.New(l.base, l.opts.StartTimeout, starter[K]{s, s.entry.run.serial})
	s.start = start
	l.dispatch(func() error {
		defer start.Stop(nil)
		if ctx.Err() != nil || signals.IsClosed(l.runDone) {
			return context.Canceled
		}
		return l.subscribers[s.index].Start(s.label(s.attach(ctx)), s)
	}, func(out outcome) {
		s.finish(func(u *unit[K]) {
			s.start = nil
			if out.err != nil {
				u.fail(out)
			}
			u.on(returned)
			if u.step == up {
				s.startedAt, u.failure = time.Now(), nil
				u.watchUntil(time.Time{})
			}
		})
	})
}

// A starter is a scope as the watchdog of its Start sees it.
type starter[K comparable] struct {
	scope  *Scope[K]
	serial uint64
}

func (s starter[K]) Serial() uint64 { return s.serial }

func (s starter[K]) Expired() {
	s.scope.finish(func(u *unit[K]) {
		if u.starting() {
			u.stuckAt = time.Now().Add(startGrace)
		}
	})
}

func (s starter[K]) Yielded() { s.scope.finish(func(*unit[K]) { s.scope.yielded = true }) }

// dispatchCleanup waits for the scope's goroutines, then runs its next cleanup
// or, if none is left, releases its unit.
func (l *Lifecycle[K]) dispatchCleanup(s *Scope[K]) {
	var next cleanup
	l.dispatch(func() error {
		ctx := s.label(l.base)
		s.waitForGoroutines()
		next = s.popCleanup()
		if next.run == nil {
			return nil
		}
		return s.runCleanup(ctx, next.run)
	}, func(out outcome) {
		err := out.err
		s.finish(func(u *unit[K]) {
			u.on(returned)
			u.errChanged = u.errChanged || u.cleanupErr != nil || err != nil
			u.cleanupErr = err
			switch {
			case next.run == nil:
				l.release(s, u)
			case err == nil:
				s.cleanupBackoff = 0
			case out.permanent || l.stage == shuttingDown:
				u.failures++
				l.abandon(s, u, err)
			default:
				u.failures++
				s.pushCleanup(next)
				u.retryAt = time.Now().Add(s.cleanupBackoff.Next())
				l.answerFailure(s.entry, s.index)
			}
		})
	})
}

// abandon gives a failed cleanup up, and keeps its error for whoever waits.
func (l *Lifecycle[K]) abandon(s *Scope[K], u *unit[K], err error) {
	err = problems.About("cleanup given up", err)
	r := s.entry.run
	if r.cause == 0 {
		u.failure, u.cleanupErr = problems.Join(u.failure, err), nil
		return
	}
	err = subscriberError(l.subscribers[s.index].name, err)
	r.abandoned = problems.Join(r.abandoned, err)
	if l.stage == shuttingDown {
		l.runErr = problems.Join(l.runErr, &keyError[K]{s.Key(), err})
	}
}

// release forgets a scope that has nothing left to stop.
func (l *Lifecycle[K]) release(s *Scope[K], u *unit[K]) {
	then := u.then
	u.on(released)
	u.scope, u.then = nil, nothing
	u.watchUntil(time.Time{})
	if then == nothing || s.entry.run.cause != 0 {
		return
	}
	u.on(then)
	if u.step == backingOff {
		u.retryAt = time.Now().Add(max(u.backoff.Next(), s.pause))
	}
	l.answerFailure(s.entry, s.index)
}
