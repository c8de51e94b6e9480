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
//
// Every key has one, and an entry[string] exactly fills the allocator's 256-byte size class.
type entry[K comparable] struct {
	key        K
	identity   claims.Identity                  // of the tenant; its ID is the key's version
	run        *run[K]                          // never nil, except in the root scope's entry
	steps      *steps[K]                        // nil without offboarding
	addWaiters []chan error                     // calls of Add that wait for an outcome
	unserved   *string                          // as last given to SetUnserved; nil until then
	published  State                            // what Status shows
	ticket                                      // for a start slot
	alarm      *due.Entry[*entry[K], time.Time] // nil without one

	// These are used without the lock too.
	cachedName atomic.Pointer[string] // nil for a string key, and until name is called
	logQueued  atomic.Int32           // its records of flapping problems in the log's backlog
	draining   atomic.Bool            // what IsDraining returns

	desired        bool
	retained       bool       // it runs only because of TrackOnly
	terminating    bool       // the source says that its tenant is being deleted
	inherited      bool       // an earlier process or another replica may have served its tenant
	servedHere     bool       // a subscriber has called SetServing(true)
	stepsElsewhere bool       // the last claim left the departure steps to another replica
	use            claims.Use // as the source was last told
	needsEvent     bool       // something has changed that published cannot show
	initial        bool       // counted in progress.initialKeys
	busy           bool       // counted in progress.busyKeys
}

// ensureEntry returns key's entry, and makes an undesired one if it has none.
func (l *Lifecycle[K]) ensureEntry(key K) *entry[K] {
	e := l.entries[key]
	if e == nil {
		e = &entry[K]{key: key, run: l.newRun()}
		l.entries[key] = e
	}
	return e
}

// name returns the key as %v prints it. That may call user code, so the lock must not be held. It
// allocates only once, which lets a search go through every key.
func (e *entry[K]) name() string {
	if name, ok := any(e.key).(string); ok {
		return name
	}
	if name := e.cachedName.Load(); name != nil {
		return *name
	}
	name := fmt.Sprint(e.key)
	e.cachedName.Store(&name)
	return name
}

// isRunning reports whether e's run has begun, and has not been told to end. e may be nil.
func (e *entry[K]) isRunning() bool { return e != nil && e.run.admitted && !e.run.isEnding() }

// isDesired reports whether the key has an entry that is desired. e may be nil.
func (e *entry[K]) isDesired() bool { return e != nil && e.desired }

// runIsOver reports whether e's run has been told to end, and has nothing left to stop. The run of an
// undesired key also lasts until its departure steps are over, because a handover waits for the run.
func (e *entry[K]) runIsOver() bool {
	if !e.run.isEnding() || e.run.hasScopes() {
		return false
	}
	return e.desired || e.steps.areOver()
}

// markDesired records that e should run. The caller must reconcile e.
func (l *Lifecycle[K]) markDesired(e *entry[K]) {
	if e.desired {
		return
	}
	e.desired = true
	e.inherited = e.inherited || l.mayBeInherited(e.key)
	l.updatePlacement(e.key, false)
	if !l.synced && !e.initial {
		e.initial = true
		l.initialKeys++
	}
}

// markUndesired records that e must stop, and fails the calls of Add that wait for it. The caller
// must reconcile e.
func (l *Lifecycle[K]) markUndesired(e *entry[K], why stop) {
	e.desired = false
	e.setRetained(false)
	e.run.end(why)
	l.updatePlacement(e.key, l.elsewhere[e.key])
	if why.cause == CauseShutdown {
		e.answerAdds(ErrShutdown)
	} else {
		e.answerAdds(ErrRemoved)
	}
}

func (e *entry[K]) setRetained(retained bool) {
	if e.retained != retained {
		e.retained = retained
		e.needsEvent = true
	}
}

// answerAdds makes every call of Add that waits for e return err. It does not block, because each
// channel has room for its one answer.
func (e *entry[K]) answerAdds(err error) {
	for _, reply := range e.addWaiters {
		reply <- err
	}
	e.addWaiters = nil
}

// retryNow makes all of e's pending retries due, also those after a permanent error. The caller must
// reconcile e.
func (e *entry[K]) retryNow() {
	now := time.Now()
	for i := range e.run.units {
		e.run.units[i].retryNow(now)
	}
	e.steps.retryNow(now)
}
