package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/problems"
)

// A unit is one subscriber within a run. Each attempt gets a new scope.
type unit[K comparable] struct {
	step    step
	then    trigger // once its scope is released: retry, park or nothing
	backoff backoff.Backoff
	stuck   bool // its start or stop has outlasted stuckAt
	// These are for publish, because errors cannot be compared. A problem that is only reworded
	// is still the same one, so observers are not told.
	errChanged, errReworded bool

	scope      *Scope[K] // nil unless it is live
	failures   int
	failure    error // of the last attempt, until one succeeds
	cleanupErr error
	retryAt    time.Time
	stuckAt    time.Time
	state      State // as last published
}

// A step is a unit's state. Those from starting on have a scope.
type step uint8

const (
	idle        step = iota // waits for its dependencies, or has stopped
	backingOff              // waits for retryAt, and then for a start slot
	parked                  // failed permanently, and waits for a Resync
	starting                // Start is running
	up                      // Start returned nil
	doomedEarly             // must stop, and Start is still running
	doomed                  // must stop, as soon as its dependants have
	cancelling              // its scope is cancelled, and Start is still running
	cleanupDue              // its next cleanup waits for retryAt
	cleaning                // the dispatcher waits for its goroutines, or runs a cleanup
)

type trigger uint8

const (
	nothing trigger = iota
	dispatched
	returned
	doom
	cancelled
	released
	retry
	park
	hurried
	admitted
)

// on holds every transition. A trigger that is not listed changes nothing.
func (u *unit[K]) on(t trigger) {
	type move struct {
		from step
		on   trigger
	}
	switch (move{u.step, t}) {
	case move{idle, dispatched}:
		u.step = starting
	case move{starting, returned}:
		u.step = up
	case move{starting, doom}:
		u.step = doomedEarly
	case move{up, doom}, move{doomedEarly, returned}:
		u.step = doomed
	case move{doomedEarly, cancelled}:
		u.step = cancelling
	case move{doomed, cancelled}, move{cancelling, returned}, move{cleaning, returned}:
		u.step = cleanupDue
	case move{cleanupDue, dispatched}:
		u.step = cleaning
	case move{cleanupDue, released}, move{backingOff, admitted}:
		u.step = idle
	case move{idle, retry}, move{parked, hurried}:
		u.step = backingOff
	case move{idle, park}:
		u.step = parked
	}
}

func (u *unit[K]) live() bool     { return u.step >= starting }
func (u *unit[K]) starting() bool { return u.step == starting || u.step == doomedEarly }
func (u *unit[K]) doomed() bool   { return u.step >= doomedEarly }
func (u *unit[K]) stopping() bool { return u.step >= cancelling }

func (u *unit[K]) isInTrouble() bool {
	return u.failure != nil || u.step == up && u.scope.problems.Len() > 0
}

// watchUntil marks u stuck at t, or never for the zero time.
func (u *unit[K]) watchUntil(t time.Time) { u.stuck, u.stuckAt, u.errChanged = false, t, true }

// fail records the first failure of the current scope, and dooms it.
func (u *unit[K]) fail(out outcome) {
	if u.then != nothing || u.stopping() {
		if out.panicked { // too late for a restart, but not to be seen
			u.cleanupErr, u.errChanged = out.err, true
			u.failures++
		}
		return
	}
	if !u.starting() && time.Since(u.scope.startedAt) >= backoff.Stable {
		u.backoff = 0
	}
	u.on(doom)
	u.failure, u.then, u.errChanged = out.err, retry, true
	u.failures++
	u.scope.pause = out.pause
	if out.permanent {
		u.then = park
	}
}

// hurry makes a pending retry due.
func (u *unit[K]) hurry(now time.Time) {
	u.on(hurried)
	if u.then == park {
		u.then = retry
	}
	if u.step == backingOff || !u.retryAt.IsZero() {
		u.retryAt = now
	}
}

func (u *unit[K]) err() error {
	var reported, stuck error
	if u.live() {
		reported = u.scope.problems.Err()
	}
	if u.stuck {
		stuck = errStuck
	}
	return problems.Join(u.failure, u.cleanupErr, reported, stuck)
}
