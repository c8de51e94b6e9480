package lifecycle

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// A Phase is where a key, or one of its subscribers, stands.
type Phase int

const (
	// Stopped means that nothing runs and nothing is due to.
	Stopped Phase = iota
	// Pending means waiting for a start slot, a dependency or a departure step.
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
	// Stopping means that the stop, or the departure that follows it, is not over.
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
	// Failures counts this run's failed starts, goroutines, cleanups and departure steps.
	Failures int
	// NextRetry is zero unless a retry is due.
	NextRetry time.Time
	// Err is what is wrong now, if anything. Its text shows at most five
	// problems and a count, in under 9 KiB; errors.Is and errors.As find all.
	// Of an error whose own text is over 32 KiB, errors.As finds only the shorter causes.
	Err error
	// Cause is set while Stopping, and in the Event that follows.
	Cause Cause
	// Stuck says that a start, a stop or a departure step has outlasted its deadline.
	Stuck bool
	// Draining says that the key has been deselected, and runs on to finish its work.
	// It is never set for a subscriber.
	Draining bool
	// Terminating says that the tenant is being deleted, and is served until it is gone.
	// It is never set for a subscriber.
	Terminating bool
	// Held says that the key's departure looks like an accident, and waits to be
	// confirmed. Err says why, and how. It is never set for a subscriber.
	Held bool
}

// Status is a snapshot of one key.
type Status[K comparable] struct {
	State
	Key     K
	Version string
	// Desired is false for a key that is leaving, and is not due to start again.
	Desired bool
	// Retained says that the key runs only because of TrackOnly.
	Retained bool
	// History says whether the tenant has been served before.
	History History
	// Unserved names the parts of it that never have, as given to Scope.SetUnserved.
	Unserved []string
	// Queued says that a first attempt or a retry is due, and waits for one of
	// Options.MaxConcurrentStarts. The NextRetry of such a retry is the present.
	Queued bool
	// Usage is what the key's Sets cache, and whatever else was given to Scope.Measure.
	Usage Usage
	// DrainingSince is when the key's drain began. It is zero unless the key is Draining.
	DrainingSince time.Time
	// Holdup says what the key keeps from being done, as given to ReportHoldup.
	Holdup error
	// Subscribers are in the order of registration. With package offboard, one more
	// follows that is named "offboarding", and stands for the departure steps.
	Subscribers []SubscriberStatus
}

// SubscriberStatus is the state of one subscriber for one key.
type SubscriberStatus struct {
	State
	Name string
}

// Status reports on key. It returns false if key is neither desired nor
// leaving.
func (l *Lifecycle[K]) Status(key K) (Status[K], bool) {
	status, meters, ok := l.snapshot(key)
	status.Usage = usageOf(meters)
	return status, ok
}

// snapshot leaves the meters to its caller, because they may be user code.
func (l *Lifecycle[K]) snapshot(key K) (Status[K], []*meters, bool) {
	l.lock()
	defer l.mu.Unlock()
	e := l.entries[key]
	if e == nil {
		return Status[K]{Key: key}, nil, false
	}
	status := Status[K]{State: e.state, Key: key, Version: e.identity.ID, Desired: e.desired, Retained: e.retained, Queued: e.queued != nil}
	status.History = l.history(e)
	status.DrainingSince = l.drainingSince(e)
	status.Holdup = l.holdups.of(key)
	status.Unserved = slices.Collect(strings.FieldsSeq(unserved(e, l.offboarding.tenant(key))))
	now := time.Now()
	status.notBefore(now)
	status.Subscribers = make([]SubscriberStatus, len(e.run.units))
	for i := range e.run.units {
		status.Subscribers[i] = SubscriberStatus{e.run.units[i].state, l.subscribers[i].name}
	}
	if e.steps != nil {
		status.Subscribers = append(status.Subscribers, SubscriberStatus{e.steps.state, stepsName})
	}
	for i := range status.Subscribers {
		status.Subscribers[i].notBefore(now)
	}
	return status, e.run.appendMeters(nil), true
}

func (s *State) notBefore(now time.Time) {
	if due.HasCome(s.NextRetry, now) {
		s.NextRetry = now
	}
}

// Desired returns the keys that run or are due to, in no order.
func (l *Lifecycle[K]) Desired() []K {
	l.lock()
	defer l.mu.Unlock()
	keys := make([]K, 0, len(l.entries))
	for key, e := range l.entries {
		if e.desired {
			keys = append(keys, key)
		}
	}
	return keys
}

// Unready returns the keys of Desired that are neither Active nor Degraded, in no order. Its cost
// does not depend on the number of the others.
func (l *Lifecycle[K]) Unready() []K {
	l.lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.unready))
}

// noteReadiness follows each change of e's phase.
func (l *Lifecycle[K]) noteReadiness(e *entry[K]) {
	if e.desired && e.state.Phase != Active && e.state.Phase != Degraded {
		if l.unready == nil {
			l.unready = map[K]bool{}
		}
		l.unready[e.key] = true
		return
	}
	delete(l.unready, e.key)
	if len(l.unready) == 0 { // a map never shrinks, and at boot this one has had every key
		l.unready = nil
	}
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
	sum := State{Phase: e.phase(), Err: e.state.Err, Draining: e.draining.Load(), Terminating: e.terminating, Held: e.steps.isHeld()}
	if sum.Phase != Pending {
		sum.Cause = r.cause
	}
	var errChanged, isReworded bool
	add := func(name string, state *State, next State, changed *bool) {
		l.transition(e, name, state, next, *changed, now)
		errChanged = errChanged || *changed
		*changed = false
		sum.Failures += state.Failures
		sum.NextRetry = due.Earliest(sum.NextRetry, state.NextRetry)
		sum.Stuck = sum.Stuck || state.Stuck
	}
	for i := range r.units {
		u := &r.units[i]
		isReworded = isReworded || u.errReworded
		add(l.subscribers[i].name, &u.state, u.current(e), &u.errChanged)
		u.errReworded = false
	}
	if s := e.steps; s != nil {
		add(stepsName, &s.state, s.current(e), &s.errChanged)
	}
	if errChanged || isReworded || e.state.Phase == Stopped {
		sum.Err = l.joinErrors(e)
	}
	errChanged = errChanged && (sum.Err != nil || e.state.Err != nil)
	l.transition(e, "", &e.state, sum, errChanged || e.changed, now)
	e.changed = false
	l.track(e)
	l.noteReadiness(e)
}

func (l *Lifecycle[K]) joinErrors(e *entry[K]) error {
	var errs []error
	if e.steps != nil {
		errs = append(errs, e.steps.state.Err)
	}
	for i := range e.run.units {
		if err := e.run.units[i].state.Err; err != nil {
			errs = append(errs, subscriberError(l.subscribers[i].name, err))
		}
	}
	return problems.Join(errs...)
}

// transition replaces *state, and tells the observers if next differs from it. Errors
// cannot be compared, so the caller says whether the problem has changed.
func (l *Lifecycle[K]) transition(e *entry[K], subscriber string, state *State, next State, force bool, now time.Time) {
	old := *state
	if !force && next.isSameAs(old) {
		state.Err = next.Err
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

// isSameAs leaves out Err, and what follows from the other fields.
func (s State) isSameAs(other State) bool {
	hasSameMarks := s.Stuck == other.Stuck && s.Draining == other.Draining && s.Terminating == other.Terminating && s.Held == other.Held
	return hasSameMarks && s.Phase == other.Phase && s.Failures == other.Failures && s.NextRetry.Equal(other.NextRetry)
}

func (e *entry[K]) phase() Phase {
	switch r := e.run; {
	case e.runIsOver():
		return Stopped
	case r.cause != 0 && (r.has((*unit[K]).live) || e.steps.areEnding()):
		return Stopping
	case r.cause != 0, !r.admitted:
		return Pending
	case r.has(func(u *unit[K]) bool { return u.failure != nil }):
		return Failed
	case r.has(func(u *unit[K]) bool { return u.step != up }):
		return Starting
	case r.has(func(u *unit[K]) bool { return u.scope.problems.Len() > 0 }), e.steps.isInTrouble():
		return Degraded
	}
	return Active
}

func (u *unit[K]) current(e *entry[K]) State {
	r := e.run
	s := State{Failures: u.failures, NextRetry: u.retryAt, Err: u.state.Err, Stuck: u.stuck}
	if u.errChanged || u.errReworded {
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
	case r.cause != 0, !e.desired:
		s.Phase, s.Cause, s.NextRetry = Stopped, r.cause, time.Time{}
	case u.step != idle:
		s.Phase = Failed
	default:
		s.Phase = Pending
	}
	return s
}
