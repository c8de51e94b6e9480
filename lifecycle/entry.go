package lifecycle

import (
	"container/list"
	"time"

	"github.com/tenure/tenure/internal/backoff"
)

// An entry is a key's wish and its current run. It leaves the Lifecycle's map
// when the key is unwanted and its run has ended.
type entry[K comparable] struct {
	key      K
	version  string
	wanted   bool
	retained bool
	run      *run[K]
	adders   []chan error // calls to Add that wait for an outcome

	state   State // as last published
	changed bool  // something that state cannot show has changed
	initial bool  // counted in progress.initialLeft
	busy    bool  // counted in progress.busyKeys

	queued     *list.Element
	slotUntil  time.Time // zero without a start slot
	alarmAt    time.Time
	alarmIndex int // -1 without an alarm
}

// A run is one life of a key.
type run[K comparable] struct {
	units     []unit[K] // one for each subscriber
	admitted  bool      // the pacer has let it begin
	cause     Cause     // set once it is ending
	done      chan struct{}
	abandoned error // cleanups that were given up; fixed once done closes
}

// A unit is one subscriber within a run. Each attempt gets a new scope.
type unit[K comparable] struct {
	scope   *Scope[K] // nil while nothing is left to stop
	working bool      // the dispatcher is in its Start, its wait or a cleanup
	started bool      // Start returned nil
	doomed  bool      // it must stop, as soon as its dependants have
	failed  bool      // this scope is the one that failed
	stuck   bool

	backingOff bool // rolled back, and waiting for retryAt or a Resync
	permanent  bool
	backoff    backoff.Backoff
	failures   int
	failure    error // of the last attempt, until one succeeds
	cleanupErr error
	retryAt    time.Time
	stuckAt    time.Time

	state      State // as last published
	errChanged bool
}

func (l *Lifecycle[K]) newRun() *run[K] {
	return &run[K]{units: make([]unit[K], len(l.subscribers))}
}

// end keeps the first cause, so that all of a run's subscribers hear the same.
func (r *run[K]) end(cause Cause) {
	if r.cause == 0 {
		r.cause = cause
	}
}

func (r *run[K]) ended() <-chan struct{} {
	if r.done == nil {
		r.done = make(chan struct{})
	}
	return r.done
}

func (r *run[K]) has(match func(*unit[K]) bool) bool {
	for i := range r.units {
		if match(&r.units[i]) {
			return true
		}
	}
	return false
}

func (e *entry[K]) unwant(cause Cause) {
	e.wanted = false
	e.retain(false)
	e.run.end(cause)
	if cause == CauseShutdown {
		e.answer(ErrShutdown)
	} else {
		e.answer(ErrRemoved)
	}
}

func (e *entry[K]) retain(retained bool) {
	e.changed = e.changed || e.retained != retained
	e.retained = retained
}

func (e *entry[K]) answer(err error) {
	for _, reply := range e.adders {
		reply <- err
	}
	e.adders = nil
}

// hurry makes every pending retry due.
func (e *entry[K]) hurry() {
	now := time.Now()
	for i := range e.run.units {
		u := &e.run.units[i]
		u.permanent = false
		if u.backingOff || !u.retryAt.IsZero() {
			u.retryAt = now
		}
	}
}

func (u *unit[K]) live() bool     { return u.scope != nil }
func (u *unit[K]) up() bool       { return u.started && !u.doomed }
func (u *unit[K]) stopping() bool { return u.live() && u.scope.cause() != 0 }
func (u *unit[K]) starting() bool { return u.live() && !u.started && !u.stopping() }

// fail records the first failure of the current scope, and dooms it.
func (u *unit[K]) fail(out outcome) {
	if u.failed || u.stopping() {
		if out.panicked { // too late for a restart, but not to be seen
			u.cleanupErr, u.errChanged = out.err, true
			u.failures++
		}
		return
	}
	if u.started && time.Since(u.scope.startedAt) >= backoff.Stable {
		u.backoff = 0
	}
	u.failed, u.doomed = true, true
	u.failure, u.permanent, u.errChanged = out.err, out.permanent, true
	u.failures++
}

func (u *unit[K]) err() error {
	var problems, stuck error
	if u.live() {
		problems = u.scope.problem()
	}
	if u.stuck {
		stuck = errStuck
	}
	return join(u.failure, u.cleanupErr, problems, stuck)
}
