package lifecycle

import (
	"iter"
	"time"
)

// A Brief is as much of a key's Status as it takes to count, search and sort the keys.
type Brief[K comparable] struct {
	// State sums up the key's subscribers.
	State
	Key K
	// Name is the key, formatted with %v.
	Name string
	// Usage is what is cached for the key, as in Status.
	Usage Usage
	// DrainingSince is when the key's drain began. It is zero unless the key is Draining.
	DrainingSince time.Time
	// DepartureFails says that the key is leaving, and that its drain or another departure step
	// has failed or is stuck.
	DepartureFails bool
	// HoldsUp says that the key's Status has a Holdup.
	HoldsUp bool
}

// Briefs yields a Brief for each key, in no order. Unlike All, it allocates nothing for a key. The
// loop's body may call the Lifecycle. A key that comes or goes meanwhile may be left out, and one
// that does both may be yielded twice.
func (l *Lifecycle[K]) Briefs() iter.Seq[Brief[K]] {
	return func(yield func(Brief[K]) bool) {
		var meters []*meterList
		// A map may change between the steps of a range, so the lock is held only for each step.
		l.lock()
		for key, e := range l.entries {
			b := Brief[K]{
				State:          e.published,
				Key:            key,
				DrainingSince:  l.drainingSince(e),
				DepartureFails: e.isLeaving() && e.steps.isFailing(),
				HoldsUp:        l.holdups.byKey[key] != nil,
			}
			meters = e.run.appendMeters(meters[:0])
			l.mu.Unlock()

			b.Name = e.name()
			b.Usage = usageOf(meters)
			if !yield(b) {
				return
			}
			l.lock()
		}
		l.mu.Unlock()
	}
}

// isLeaving reports whether the key is undesired, draining or departing. That includes a key that is
// desired again, and waits for its last departure.
func (e *entry[K]) isLeaving() bool { return !e.desired || e.published.Draining || e.steps.areEnding() }
