package lifecycle

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/internal/signals"
)

// progress counts what WaitReady and WaitSettled wait for, so that neither
// scans the keys.
type progress struct {
	synced        bool          // the source has named its initial keys, or there is no source
	initialKeys   int           // those of them that have yet to succeed or fail once
	busyKeys      int           // keys with a start, a stop or a departure step queued or in flight
	ready         chan struct{} // closed once Health is Ready
	settled       chan struct{} // closed when no key is busy; nil unless someone waits for that
	shutdownBegun chan struct{} // closed when shutdown begins
}

// WaitReady blocks until Health is Ready, and then returns nil. It returns an error if ctx ends
// or shutdown begins first. In a Start, a cleanup, a Scope.Do or a departure step, it returns
// ErrSelfWait instead of blocking.
func (l *Lifecycle[K]) WaitReady(ctx context.Context) error {
	return l.waitFor(ctx, "ready", l.ready)
}

// WaitSettled blocks until the source has synced and no start, stop or departure is
// queued or in flight, or until ctx ends or shutdown begins. A key that waits to retry
// a start counts as settled; one that waits to retry a cleanup or a departure does not.
// Its errors are those of WaitReady.
func (l *Lifecycle[K]) WaitSettled(ctx context.Context) error {
	l.lock()
	if l.settled == nil {
		l.settled = make(chan struct{})
	}
	settled := l.settled
	l.advanceAndUnlock()
	return l.waitFor(ctx, "settled", settled)
}

// waitFor blocks, without the lock, until reached closes, ctx ends or shutdown begins. It returns nil
// if reached is closed by then, whatever ended the wait.
func (l *Lifecycle[K]) waitFor(ctx context.Context, what string, reached <-chan struct{}) error {
	err := ErrSelfWait
	if !l.mayBeWaitingFor(ctx) {
		select {
		case <-reached:
		case <-l.shutdownBegun:
			err = ErrShutdown
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if signals.IsClosed(reached) {
		return nil
	}
	if sourceErr := l.Health().SourceErr; sourceErr != nil {
		return fmt.Errorf("lifecycle: not %s: %w; source: %w", what, err, sourceErr)
	}
	return fmt.Errorf("lifecycle: not %s: %w", what, err)
}

// signalProgress wakes the calls of WaitReady and WaitSettled whose condition holds.
func (p *progress) signalProgress() {
	if p.synced && p.initialKeys == 0 && !signals.IsClosed(p.ready) {
		close(p.ready)
	}
	if p.synced && p.busyKeys == 0 && p.settled != nil {
		close(p.settled)
		p.settled = nil
	}
}

// updateProgress brings e's share of busyKeys and initialKeys up to date.
func (l *Lifecycle[K]) updateProgress(e *entry[K]) {
	busy := e.isQueued() || e.steps.isBusy() || e.run.has((*unit[K]).isStartingOrStopping)
	switch {
	case busy && !e.busy:
		l.busyKeys++
	case !busy && e.busy:
		l.busyKeys--
	}
	e.busy = busy

	if e.initial && !e.delaysReady() {
		e.initial = false
		l.initialKeys--
	}
}

// delaysReady reports whether WaitReady must still wait for e, which is an initial key.
func (e *entry[K]) delaysReady() bool {
	switch {
	case !e.desired:
		return false
	case e.steps.blocksRun() && e.steps.isInTrouble():
		// A departure step that fails in front of the start counts as a failed start.
		return false
	case e.run.isEnding():
		// The next run's start is waited for, unless the stop in front of it is stuck.
		return !e.published.Stuck
	}
	return !e.run.admitted || e.run.has((*unit[K]).isInFirstStart)
}

// isInFirstStart reports whether u's Start is running, and has neither failed before nor become stuck.
func (u *unit[K]) isInFirstStart() bool { return u.isStarting() && !u.hasFailedOrIsStuck() }
