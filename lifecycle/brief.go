package lifecycle

import (
	"iter"
	"time"
)

// A Brief is as much of a key's Status as it takes to count, search and sort the keys.
type Brief[K comparable] struct {
	State
	Key K
	// Name is the key, formatted with %v.
	Name  string
	Usage Usage
	// DrainingSince is as in Status.
	DrainingSince time.Time
	// DepartureFails says that the key is leaving, and that its drain or another departure step
	// has failed or is stuck.
	DepartureFails bool
	// HoldsUp says that the key's Status has a Holdup.
	HoldsUp bool
}

// Briefs yields one for each key, in no order. Unlike All, it allocates nothing for a key. The
// loop's body may call the Lifecycle. A key that comes or goes meanwhile may be left out, and one
// that does both may be yielded twice.
func (l *Lifecycle[K]) Briefs() iter.Seq[Brief[K]] {
	return func(yield func(Brief[K]) bool) {
		var meters []*meters
		// A map may change between the steps of a range, so the lock is held only for each step.
		l.lock()
		for key, e := range l.entries {
			b := Brief[K]{
				State:          e.state,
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

// isLeaving is also true of a key that is desired again, and waits for its last departure.
func (e *entry[K]) isLeaving() bool { return !e.desired || e.state.Draining || e.steps.areEnding() }
