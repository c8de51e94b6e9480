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

// startGrace is how long a Start whose context has timed out gets to return its real error, before
// it is marked stuck.
const startGrace = time.Second

// An outcome is how a call into user code ended.
type outcome struct {
	err           error
	permanent     bool
	panicked      bool
	minRetryDelay time.Duration // what err asks for, whatever the backoff says
}

// guard runs call, and passes its outcome to done, also if call panics or ends its goroutine. Both
// run without the lock.
func guard(call func() error, done func(outcome)) {
	// This outcome stands unless call returns.
	out := outcome{panicked: true}
	panics.Guard(func() error {
		err := call()
		if err == nil {
			out = outcome{}
			return nil
		}
		// Unwrapping is user code too, and panics on a nil pointer, so it is done inside the guard.
		out = outcome{
			permanent:     IsPermanent(err),
			panicked:      errors.Is(err, panics.Err),
			minRetryDelay: backoff.PauseAfter(err),
		}
		return problems.Bound(err)
	}, func(err error) {
		// done may let Remove return, and no goroutine may carry the key's labels after that.
		pprof.SetGoroutineLabels(context.Background())
		out.err = err
		done(out)
	})
}

// dispatch runs user code on a goroutine of its own, side by side with all other such calls, and
// passes the outcome to done. Both run without the lock. The errgroup has no context and sees no
// errors, because one key's failure must not cancel another.
func (l *Lifecycle[K]) dispatch(call func() error, done func(outcome)) {
	l.workers.Go(func() error {
		guard(call, done)
		return nil
	})
}

// updateUnit takes the lock, applies a change to the scope's unit, and reconciles its key. It does
// nothing for a scope that has been released, or for the root, which has no unit.
func (s *Scope[K]) updateUnit(change func(*unit[K])) {
	if s.isRoot() {
		return
	}
	l := s.lifecycle
	l.lock()
	defer l.advanceAndUnlock()
	if u := &s.entry.run.units[s.index]; u.scope == s {
		change(u)
		l.reconcile(s.entry)
	}
}

// dispatchStart calls the Start of the scope's subscriber. The context of that call ends when it
// returns, when the scope stops, or after StartTimeout without progress.
func (l *Lifecycle[K]) dispatchStart(s *Scope[K]) {
	// The Start's context is not a child of the scope's, which would then keep a map of children
	// for as long as the key lives.
	owner := watchdogOwner[K]{scope: s, serial: s.entry.run.serial}
	dog, ctx := watchdog.New(l.base, l.opts.StartTimeout, owner)
	s.watchdog = dog
	l.dispatch(func() error {
		defer dog.Stop(nil)
		if ctx.Err() != nil || signals.IsClosed(l.runDone) {
			return context.Canceled
		}
		return l.subscribers[s.index].Start(s.labelGoroutine(s.attach(ctx)), s)
	}, func(out outcome) {
		s.updateUnit(func(u *unit[K]) { u.startReturned(out) })
	})
}

// startReturned applies the outcome of u's Start.
func (u *unit[K]) startReturned(out outcome) {
	u.scope.watchdog = nil
	if out.err != nil {
		u.fail(out)
	}
	u.on(returned)
	if u.state == up {
		u.scope.startedAt = time.Now()
		u.failure = nil
		u.setDeadline(time.Time{})
	}
}

// A watchdogOwner implements [watchdog.Owner] for the Start of one scope. Its methods are called
// without the lock.
type watchdogOwner[K comparable] struct {
	scope  *Scope[K]
	serial uint64 // of the scope's run
}

func (o watchdogOwner[K]) Serial() uint64 { return o.serial }

func (o watchdogOwner[K]) Expired() {
	o.scope.updateUnit(func(u *unit[K]) {
		if u.isStarting() {
			u.stuckAt = time.Now().Add(startGrace)
		}
	})
}

func (o watchdogOwner[K]) Yielded() {
	o.scope.updateUnit(func(*unit[K]) { o.scope.yielded = true })
}

// dispatchCleanup waits for the scope's goroutines, and then runs its next cleanup. If none is left,
// it releases the scope. The reconciler calls it again for each further cleanup.
func (l *Lifecycle[K]) dispatchCleanup(s *Scope[K]) {
	var next cleanup
	l.dispatch(func() error {
		ctx := s.labelGoroutine(l.base)
		s.waitForGoroutines()
		next = s.popCleanup()
		if next.run == nil {
			return nil
		}
		return s.runCleanup(ctx, next.run)
	}, func(out outcome) {
		s.updateUnit(func(u *unit[K]) { l.cleanupReturned(u, next, out) })
	})
}

// cleanupReturned applies the outcome of one of u's cleanups. ran is zero if none was left to run.
func (l *Lifecycle[K]) cleanupReturned(u *unit[K], ran cleanup, out outcome) {
	s := u.scope
	u.on(returned)
	if u.cleanupErr != nil || out.err != nil {
		u.errChanged = true
	}
	u.cleanupErr = out.err
	switch {
	case ran.run == nil:
		l.releaseScope(u)
	case out.err == nil:
		s.cleanupBackoff = 0
	case out.permanent || l.stage == shuttingDown:
		u.failures++
		l.abandonCleanup(u, out.err)
	default:
		u.failures++
		s.pushCleanup(ran)
		u.retryAt = time.Now().Add(s.cleanupBackoff.Next())
		l.failAdds(s.entry, s.index)
	}
}

// abandonCleanup gives a failed cleanup up. Its error goes to the unit's status if the run goes on.
// Otherwise it goes to Remove, and during shutdown to Run as well.
func (l *Lifecycle[K]) abandonCleanup(u *unit[K], err error) {
	s := u.scope
	r := s.entry.run
	err = problems.About("cleanup given up", err)
	if !r.isEnding() {
		u.failure = problems.Join(u.failure, err)
		u.cleanupErr = nil
		return
	}
	err = subscriberError(l.subscribers[s.index].name, err)
	r.abandoned = problems.Join(r.abandoned, err)
	if l.stage == shuttingDown {
		l.runErr = problems.Join(l.runErr, &keyError[K]{s.Key(), err})
	}
}

// releaseScope forgets u's scope, which has nothing left to stop. If that scope had failed and the
// run goes on, u then backs off, or is parked.
func (l *Lifecycle[K]) releaseScope(u *unit[K]) {
	s := u.scope
	afterStop := u.afterStop
	u.on(released)
	u.scope = nil
	u.afterStop = noTrigger
	u.setDeadline(time.Time{})
	if afterStop == noTrigger || s.entry.run.isEnding() {
		return
	}
	u.on(afterStop)
	if u.state == backingOff {
		u.retryAt = time.Now().Add(max(u.backoff.Next(), s.minRetryDelay))
	}
	l.failAdds(s.entry, s.index)
}
