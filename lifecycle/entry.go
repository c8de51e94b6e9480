package lifecycle

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

// An entry is a key's desired state and its current run. It leaves the Lifecycle's map
// when the key is undesired, its run has ended and it has no departure step left.
type entry[K comparable] struct {
	key      K
	identity claims.Identity
	run      *run[K]
	steps    *steps[K]                        // nil without offboarding
	adders   []chan error                     // calls to Add that wait for an outcome
	unserved *string                          // as a subscriber has last said; nil until one has
	state    State                            // as last published
	turn                                      // for a start slot
	alarm    *due.Entry[*entry[K], time.Time] // nil without one

	printed   atomic.Pointer[string] // its key's name; nil for a string, and until someone asks
	logQueued atomic.Int32           // its records of problems in the log's backlog
	draining  atomic.Bool            // IsDraining reads it without the lock

	desired     bool
	retained    bool
	terminating bool       // the source says that its tenant is being deleted
	inherited   bool       // an earlier process or another replica may have served its tenant
	saidServed  bool       // a subscriber has said that it serves its tenant
	follower    bool       // the last claim left the departure steps to another replica
	use         claims.Use // as the source was last told
	changed     bool       // something that state cannot show has changed
	initial     bool       // counted in progress.initialLeft
	busy        bool       // counted in progress.busyKeys
}

func (l *Lifecycle[K]) ensureEntry(key K) *entry[K] {
	e := l.entries[key]
	if e == nil {
		e = &entry[K]{key: key, run: l.newRun()}
		l.entries[key] = e
	}
	return e
}

// name returns the key as %v prints it. That may call user code, so the lock is not held. It
// allocates only once, which lets a search go through every key.
func (e *entry[K]) name() string {
	if name, ok := any(e.key).(string); ok {
		return name
	}
	if name := e.printed.Load(); name != nil {
		return *name
	}
	name := fmt.Sprint(e.key)
	e.printed.Store(&name)
	return name
}

// isRunning reports whether e's run has begun, and has not been told to end.
func (e *entry[K]) isRunning() bool { return e != nil && e.run.admitted && e.run.cause == 0 }

// A run is one life of a key.
type run[K comparable] struct {
	units     []unit[K] // one for each subscriber
	serial    uint64
	admitted  bool // the pacer has let it begin
	served    bool // a subscriber has been up; it is kept only with offboarding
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

// goOn releases the sources that wait for the end of a run that is desired after all.
func (r *run[K]) goOn() {
	if r.done != nil && r.cause == 0 {
		close(r.done)
		r.done = nil
	}
}

func (r *run[K]) has(match func(*unit[K]) bool) bool {
	for i := range r.units {
		if match(&r.units[i]) {
			return true
		}
	}
	return false
}

// hasBeenTried reports whether every subscriber is up, or one has failed.
func (r *run[K]) hasBeenTried() bool {
	return !r.has(func(u *unit[K]) bool { return u.step != up }) || r.has(func(u *unit[K]) bool { return u.failures > 0 || u.stuck })
}

// want records that e is desired. The caller reconciles.
func (l *Lifecycle[K]) want(e *entry[K]) {
	if e.desired {
		return
	}
	e.desired = true
	e.inherited = e.inherited || l.mayBeInherited(e.key)
	l.noteDesire(e.key, false)
	if !l.synced && !e.initial {
		e.initial = true
		l.initialLeft++
	}
}

// unwant records that e must stop. The caller reconciles.
func (l *Lifecycle[K]) unwant(e *entry[K], why stop) {
	e.desired = false
	e.retain(false)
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
	e.steps.hurry(now)
}
