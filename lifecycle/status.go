package lifecycle

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tenure/tenure/internal/problems"
)

// A Phase is where a key, or one of its subscribers, stands.
type Phase int

const (
	// Stopped means that nothing runs and nothing is due to.
	Stopped Phase = iota
	// Pending means waiting for a start slot, a dependency or the source.
	Pending
	// Starting means that Start has not returned yet.
	Starting
	// Active means running.
	Active
	// Degraded means running, with a problem that State.Err holds.
	Degraded
	// Failed means waiting for a retry. A key stays Failed through its retries
	// until one succeeds.
	Failed
	// Stopping means that the stop has begun and is not over.
	Stopping
)

// String returns the constant's name.
func (p Phase) String() string {
	names := [...]string{"Stopped", "Pending", "Starting", "Active", "Degraded", "Failed", "Stopping"}
	if p < 0 || int(p) >= len(names) {
		return "Phase(" + strconv.Itoa(int(p)) + ")"
	}
	return names[p]
}

// State describes a subscriber, or sums up all of a key's.
type State struct {
	Phase Phase
	// Since is when Phase was entered.
	Since time.Time
	// Failures counts this run's failed starts, goroutines and cleanups.
	Failures int
	// NextRetry is zero unless a retry is due.
	NextRetry time.Time
	// Err is what is wrong now, if anything. Its text shows at most five
	// problems and a count, in under 9 KiB; errors.Is and errors.As find all.
	Err error
	// Cause is set while Stopping, and in the Event that follows.
	Cause Cause
	// Stuck says that a start or a stop has outlasted its deadline.
	Stuck bool
	// Draining says that the key has been deselected, and runs on to finish its work.
	// It is never set for a subscriber.
	Draining bool
}

// Status is a snapshot of one key.
type Status[K comparable] struct {
	State
	Key     K
	Version string
	// Wanted is false for a key that is Stopping and will not start again.
	Wanted bool
	// Retained says that the key runs only because of TrackOnly.
	Retained bool
	// Queued says that a first attempt or a retry is due, and waits for one of
	// Options.MaxConcurrentStarts. The NextRetry of such a retry is the present.
	Queued bool
	// Subscribers are in the order of registration.
	Subscribers []SubscriberStatus
}

// SubscriberStatus is the state of one subscriber for one key.
type SubscriberStatus struct {
	State
	Name string
}

// Status reports on key. It returns false if key is neither wanted nor
// stopping.
func (l *Lifecycle[K]) Status(key K) (Status[K], bool) {
	l.lock()
	defer l.mu.Unlock()
	e := l.entries[key]
	if e == nil {
		return Status[K]{Key: key}, false
	}
	status := Status[K]{State: e.state, Key: key, Version: e.version, Wanted: e.wanted, Retained: e.retained, Queued: e.queued != nil}
	now := time.Now()
	status.notBefore(now)
	status.Subscribers = make([]SubscriberStatus, len(e.run.units))
	for i := range e.run.units {
		status.Subscribers[i] = SubscriberStatus{e.run.units[i].state, l.subscribers[i].name}
		status.Subscribers[i].notBefore(now)
	}
	return status, true
}

func (s *State) notBefore(now time.Time) {
	if due(s.NextRetry, now) {
		s.NextRetry = now
	}
}

// Wanted returns the keys that run or are due to, in no order.
func (l *Lifecycle[K]) Wanted() []K {
	l.lock()
	defer l.mu.Unlock()
	keys := make([]K, 0, len(l.entries))
	for key, e := range l.entries {
		if e.wanted {
			keys = append(keys, key)
		}
	}
	return keys
}

// All yields the status of every key, in no order. The loop's body may call
// the Lifecycle.
func (l *Lifecycle[K]) All() iter.Seq[Status[K]] {
	return func(yield func(Status[K]) bool) {
		l.lock()
		keys := slices.AppendSeq(make([]K, 0, len(l.entries)), maps.Keys(l.entries))
		l.mu.Unlock()
		for _, key := range keys {
			if status, ok := l.Status(key); ok && !yield(status) {
				return
			}
		}
	}
}

// publish brings e's visible state up to date, and tells the observers.
func (l *Lifecycle[K]) publish(e *entry[K], now time.Time) {
	r := e.run
	staged, errChanged := e.staging.Load(), e.restaged
	sum := State{Phase: r.phase(), Cause: r.cause, Err: e.state.Err, Draining: staged.isDraining()}
	if e.restaged = false; sum.Phase == Active && staged.problem() != nil {
		sum.Phase = Degraded
	}
	for i := range r.units {
		u := &r.units[i]
		l.transition(e, l.subscribers[i].name, &u.state, u.current(r), u.errChanged, now)
		errChanged, u.errChanged = errChanged || u.errChanged, false
		sum.Failures += u.failures
		sum.NextRetry = earliest(sum.NextRetry, u.state.NextRetry)
		sum.Stuck = sum.Stuck || u.stuck
	}
	if errChanged || e.state.Phase == Stopped {
		errs := []error{staged.problem()}
		for i := range r.units {
			if err := r.units[i].state.Err; err != nil {
				errs = append(errs, subscriberError(l.subscribers[i].name, err))
			}
		}
		sum.Err = problems.Join(errs...)
	}
	errChanged = errChanged && (sum.Err != nil || e.state.Err != nil)
	l.transition(e, "", &e.state, sum, errChanged || e.changed, now)
	e.changed = false
	l.track(e)
}

// transition replaces *state if next differs from it. Errors cannot be
// compared, so the caller says whether they changed.
func (l *Lifecycle[K]) transition(e *entry[K], subscriber string, state *State, next State, force bool, now time.Time) {
	old := *state
	if !force && next.Phase == old.Phase && next.Failures == old.Failures &&
		next.Stuck == old.Stuck && next.Draining == old.Draining && next.NextRetry.Equal(old.NextRetry) {
		return
	}
	next.Since = old.Since
	if next.Phase != old.Phase {
		next.Since = now
	}
	*state = next
	if len(l.observers) > 0 || l.log != nil {
		l.notify(Event[K]{Key: e.key, Subscriber: subscriber, Old: old, New: next})
	}
}

func (r *run[K]) phase() Phase {
	switch {
	case r.cause != 0 && r.has((*unit[K]).live):
		return Stopping
	case r.cause != 0:
		return Stopped
	case !r.admitted:
		return Pending
	case r.has(func(u *unit[K]) bool { return u.failure != nil }):
		return Failed
	case r.has(func(u *unit[K]) bool { return u.step != up }):
		return Starting
	case r.has(func(u *unit[K]) bool { return u.scope.problems.Len() > 0 }):
		return Degraded
	}
	return Active
}

func (u *unit[K]) current(r *run[K]) State {
	s := State{Failures: u.failures, NextRetry: u.retryAt, Err: u.state.Err, Stuck: u.stuck}
	if u.errChanged {
		s.Err = u.err()
	}
	switch {
	case u.stopping():
		s.Phase, s.Cause = Stopping, u.scope.stopped().cause
	case u.starting():
		s.Phase = Starting
	case u.live() && s.Err != nil:
		s.Phase = Degraded
	case u.live():
		s.Phase = Active
	case r.cause != 0:
		s.Phase, s.Cause, s.NextRetry = Stopped, r.cause, time.Time{}
	case u.step != idle:
		s.Phase = Failed
	default:
		s.Phase = Pending
	}
	return s
}
