package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/problems"
)

// A unit is one subscriber within a run. Each attempt to start it gets a new scope. Every key has a
// unit for each subscriber, so its size counts.
type unit[K comparable] struct {
	state     unitState
	afterStop trigger // retry or park if its scope has failed, and otherwise noTrigger
	backoff   backoff.Backoff
	stuck     bool // its start or stop has outlasted stuckAt

	// Errors cannot be compared, so these tell publish what has happened to the unit's error.
	errChanged  bool // it is another problem, for which observers receive an Event
	errReworded bool // it is the same problem in other words, which only Status shows

	scope      *Scope[K] // nil unless hasScope
	failures   int       // in this run
	failure    error     // of the last attempt, until one succeeds
	cleanupErr error     // of the last cleanup, or of a panic that came too late to count as the failure
	retryAt    time.Time // of a start or a cleanup; zero if none is pending
	stuckAt    time.Time // zero unless a start or a stop is being timed
	published  State     // what Status shows
}

// A unitState is how far a unit has come. The order matters to hasScope, mustStop and isStopping.
type unitState uint8

const (
	idle       unitState = iota // waits for its dependencies, or has stopped
	backingOff                  // waits for retryAt, and then for a start slot
	parked                      // has failed permanently, and waits for a Resync

	// From here on, a unit has a scope.
	starting // Start is running
	up       // Start has returned nil

	// From here on, it must stop.
	stopDueInStart // waits for its dependants to stop, and Start is still running
	stopDue        // waits for its dependants to stop

	// From here on, its scope is cancelled.
	cancelledInStart // Start is still running
	cleanupDue       // its next cleanup waits for retryAt
	cleaning         // the dispatcher waits for its goroutines, or runs a cleanup
)

// A trigger is something that happens to a unit, and may change its state.
type trigger uint8

const (
	noTrigger     trigger = iota
	dispatched            // its Start or a cleanup has been handed to the dispatcher
	returned              // that call has returned
	stopRequested         // its run is ending, or it or a dependency has failed
	cancelled             // its scope's context has been cancelled
	released              // its scope has nothing left to stop
	retry                 // it has stopped after a failure
	park                  // it has stopped after a permanent failure
	unpark                // Resync or shutdown has made every retry due
	admitted              // the pacer has given its retry a slot
)

// on holds every transition. A trigger that is not listed for u's state changes nothing.
func (u *unit[K]) on(t trigger) {
	type move struct {
		from unitState
		on   trigger
	}
	switch (move{u.state, t}) {
	case move{idle, dispatched}:
		u.state = starting
	case move{starting, returned}:
		u.state = up
	case move{starting, stopRequested}:
		u.state = stopDueInStart
	case move{up, stopRequested}, move{stopDueInStart, returned}:
		u.state = stopDue
	case move{stopDueInStart, cancelled}:
		u.state = cancelledInStart
	case move{stopDue, cancelled}, move{cancelledInStart, returned}, move{cleaning, returned}:
		u.state = cleanupDue
	case move{cleanupDue, dispatched}:
		u.state = cleaning
	case move{cleanupDue, released}, move{backingOff, admitted}:
		u.state = idle
	case move{idle, retry}, move{parked, unpark}:
		u.state = backingOff
	case move{idle, park}:
		u.state = parked
	}
}

func (u *unit[K]) hasScope() bool   { return u.state >= starting }
func (u *unit[K]) mustStop() bool   { return u.state >= stopDueInStart }
func (u *unit[K]) isStopping() bool { return u.state >= cancelledInStart }

// isStarting reports whether u's Start is running, and has not been cancelled by a stop.
func (u *unit[K]) isStarting() bool { return u.state == starting || u.state == stopDueInStart }

// isStartingOrStopping reports whether u has a scope, and is not simply up.
func (u *unit[K]) isStartingOrStopping() bool { return u.hasScope() && u.state != up }

// isFailing reports whether u's last attempt has failed, and none has succeeded since.
func (u *unit[K]) isFailing() bool { return u.failure != nil }

// isDegraded reports whether u is up, and has reported a problem.
func (u *unit[K]) isDegraded() bool { return u.state == up && u.scope.problems.Len() > 0 }

func (u *unit[K]) isInTrouble() bool { return u.isFailing() || u.isDegraded() }

// hasFailedOrIsStuck reports whether u has failed at any time in this run, or is stuck now.
func (u *unit[K]) hasFailedOrIsStuck() bool { return u.failures > 0 || u.stuck }

// setDeadline clears u's stuck mark, and has the reconciler set it at t. The zero time means never.
func (u *unit[K]) setDeadline(t time.Time) {
	u.stuck = false
	u.stuckAt = t
	u.errChanged = true
}

// fail records that u's Start or one of its goroutines has failed, and asks for its stop. Only the
// first failure of a scope that is not stopping yet causes a restart.
func (u *unit[K]) fail(out outcome) {
	if u.afterStop != noTrigger || u.isStopping() {
		// Errors are to be expected from a scope that is ending, but a panic must still be seen.
		if out.panicked {
			u.cleanupErr = out.err
			u.errChanged = true
			u.failures++
		}
		return
	}
	wasStable := !u.isStarting() && time.Since(u.scope.startedAt) >= backoff.Stable
	if wasStable {
		u.backoff = 0
	}
	u.on(stopRequested)
	u.failure = out.err
	u.errChanged = true
	u.failures++
	u.scope.minRetryDelay = out.minRetryDelay
	u.afterStop = retry
	if out.permanent {
		u.afterStop = park
	}
}

// retryNow makes a pending retry of u's start or cleanup due, also after a permanent failure.
func (u *unit[K]) retryNow(now time.Time) {
	u.on(unpark)
	if u.afterStop == park {
		u.afterStop = retry
	}
	if u.state == backingOff || !u.retryAt.IsZero() {
		u.retryAt = now
	}
}

// awaitsStopAfterFailure reports whether u has failed, and its scope has yet to be cancelled. That will
// clear the scope's reports, which the failure often repeats.
func (u *unit[K]) awaitsStopAfterFailure() bool { return u.afterStop != noTrigger && !u.isStopping() }

// err joins all that is wrong with u now.
func (u *unit[K]) err() error {
	var reported, stuck error
	if u.hasScope() && !u.awaitsStopAfterFailure() {
		reported = u.scope.problems.Err()
	}
	if u.stuck {
		stuck = errStuck
	}
	return problems.Join(u.failure, u.cleanupErr, reported, stuck)
}
