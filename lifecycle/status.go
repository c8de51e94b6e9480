package lifecycle

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/due"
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
	// NextRetry is when the next retry is due. It is zero if none is pending.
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
	// State sums up the key's subscribers.
	State
	Key K
	// Version is what the source gave with the key, such as a namespace's UID. It may be empty.
	Version string
	// Desired is false for a key that is leaving, and is not due to start again.
	Desired bool
	// Retained says that the key runs only because of TrackOnly.
	Retained bool
	// History says whether the tenant has been served before.
	History History
	// Unserved names the parts of the tenant that have never been served, as given to
	// Scope.SetUnserved.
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
	// Name is what the subscriber was registered under.
	Name string
}

// Status reports on key. It returns false if key is neither desired nor
// leaving.
func (l *Lifecycle[K]) Status(key K) (Status[K], bool) {
	status, meters, ok := l.snapshot(key)
	status.Usage = usageOf(meters)
	return status, ok
}

// snapshot returns key's Status without its Usage. The caller adds that up from the meters, because
// they may be user code, which must not run under the lock.
func (l *Lifecycle[K]) snapshot(key K) (Status[K], []*meterList, bool) {
	l.lock()
	defer l.mu.Unlock()
	e := l.entries[key]
	if e == nil {
		return Status[K]{Key: key}, nil, false
	}
	now := time.Now()
	status := Status[K]{
		State:         e.published.asOf(now),
		Key:           key,
		Version:       e.identity.ID,
		Desired:       e.desired,
		Retained:      e.retained,
		History:       l.history(e),
		Queued:        e.isQueued(),
		DrainingSince: l.drainingSince(e),
		Holdup:        l.holdups.of(key),
		Subscribers:   l.subscriberStatuses(e, now),
	}
	// Splitting here gives each caller a slice of its own. Most keys have no such part.
	if parts := unservedParts(e, l.offboarding.tenantOf(key)); parts != "" {
		status.Unserved = strings.Fields(parts)
	}
	return status, e.run.appendMeters(nil), true
}

func (l *Lifecycle[K]) subscriberStatuses(e *entry[K], now time.Time) []SubscriberStatus {
	statuses := make([]SubscriberStatus, len(e.run.units))
	for i := range e.run.units {
		statuses[i] = SubscriberStatus{State: e.run.units[i].published.asOf(now), Name: l.subscribers[i].name}
	}
	if e.steps != nil {
		statuses = append(statuses, SubscriberStatus{State: e.steps.published.asOf(now), Name: stepsName})
	}
	return statuses
}

// asOf returns s with a NextRetry that is not in the past, as that of a retry which waits for a slot is.
func (s State) asOf(now time.Time) State {
	if due.HasCome(s.NextRetry, now) {
		s.NextRetry = now
	}
	return s
}

// isUp reports whether s is running, with a problem or without.
func (s State) isUp() bool { return s.Phase == Active || s.Phase == Degraded }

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
