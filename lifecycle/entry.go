package lifecycle

import (
	"container/list"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/backoff"
)

// An entry is a key's desired state and its current run. It leaves the Lifecycle's map
// when the key is unwanted and its run has ended.
type entry[K comparable] struct {
	key      K
	version  string
	wanted   bool
	retained bool
	restaged bool                    // staging's error has changed
	staging  atomic.Pointer[staging] // nil for most keys; IsDraining reads it without the lock
	run      *run[K]
	adders   []chan error // calls to Add that wait for an outcome

	state   State           // as last published
	changed bool            // something that state cannot show has changed
	initial bool            // counted in progress.initialLeft
	busy    bool            // counted in progress.busyKeys
	rank    backoff.Backoff // which of the pacer's queues it is in

	logQueued atomic.Int32 // its records of problems in the log's backlog

	queued     *list.Element
	slotUntil  time.Time // zero without a start slot
	alarmAt    time.Time
	alarmIndex int // -1 without an alarm
}

// A run is one life of a key.
type run[K comparable] struct {
	units     []unit[K] // one for each subscriber
	serial    uint64
	admitted  bool // the pacer has let it begin
	stop           // set once it is ending
	done      chan struct{}
	abandoned error // cleanups that were given up; fixed once done closes
}

func (l *Lifecycle[K]) newRun() *run[K] {
	l.runs++
	return &run[K]{serial: l.runs, units: make([]unit[K], len(l.subscribers))}
}

// end keeps the first cause, so that all of a run's subscribers get the same.
func (r *run[K]) end(why stop) {
	if r.cause == 0 {
		r.stop = why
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

// unwant records that e must stop. The caller reconciles.
func (l *Lifecycle[K]) unwant(e *entry[K], why stop) {
	e.wanted = false
	e.retain(false)
	if e.staging.Load().isDraining() { // to the end of the run, whose code must not resume its work
		e.stage(&staging{draining: true})
	} else {
		e.stage(nil)
	}
	e.run.end(why)
	l.noteDesire(e.key, l.elsewhere[e.key])
	if why.cause == CauseShutdown {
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
		e.run.units[i].hurry(now)
	}
}
