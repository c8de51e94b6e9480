package lifecycle

import (
	"slices"

	"github.com/tenure/tenure/internal/problems"
)

// An observer's backlog is coalesced once it is longer than longBacklog, plus eventsPerRun
// for each key and for each of its subscribers. All keys may start and stop at once, and a
// quick observer must get the whole of that.
const longBacklog, eventsPerRun = 10_000, 5

// It is also coalesced once its errors have heavyBacklog bytes more than usualError each.
const heavyBacklog, usualError = 16 << 20, 512

// An Event is one change in the state of a key or of one of its subscribers.
// A problem that lasts is no change, even if particulars in its text differ.
// When the Phase differs, New.Since minus Old.Since is the time spent in Old.
type Event[K comparable] struct {
	Key K
	// Subscriber is empty for a change to the key as a whole.
	Subscriber string
	Old, New   State
}

type observer[K comparable] struct {
	mailbox[Event[K]]
	mostKeys int // since the backlog was last empty
	weight   int // of its errors beyond usualError, since it was last delivered or coalesced
	floor    int // the length that coalescing last left
}

// Observe calls f with every later change, one at a time and in order, on a
// goroutine that Run waits for. f delays no key and may call the Lifecycle.
// stop drops the events that wait, and does not wait for a call that is under way.
//
// While f blocks, its events queue up. Past 10,000, and five for each key and for
// each of its subscribers, or past 16 MiB of long errors, they are coalesced.
// One Event then stands for all the changes up to a stop, and f never learns of
// a run that began and ended meanwhile.
func (l *Lifecycle[K]) Observe(f func(Event[K])) (stop func()) {
	l.lock()
	defer l.advanceAndUnlock()
	o := &observer[K]{}
	o.receive = f
	o.panicked = l.logObserverFailure
	l.observers = append(l.observers, o)
	return func() {
		o.cancelled.Store(true)
		l.lock()
		defer l.advanceAndUnlock()
		l.observers = slices.DeleteFunc(l.observers, func(other *observer[K]) bool { return other == o })
	}
}

func (l *Lifecycle[K]) notify(event Event[K]) {
	for _, o := range l.observers {
		if !o.active {
			o.mostKeys = 0
			o.floor = 0
		}
		if len(o.backlog) == 0 {
			o.weight = 0
		}
		o.weight += max(problems.Weight(event.New.Err)-usualError, 0)
		o.mostKeys = max(o.mostKeys, len(l.entries))
		post(l, &o.mailbox, event)

		// Coalescing waits for the backlog to double, so that each event costs the same.
		limit := longBacklog + eventsPerRun*o.mostKeys*(1+len(l.subscribers))
		isLong := len(o.backlog) > max(limit, 2*o.floor)
		isHeavy := o.weight > max(heavyBacklog, len(o.backlog)*usualError)
		if isLong || isHeavy {
			o.backlog = coalesce(o.backlog)
			o.floor = len(o.backlog)
			o.weight = 0
		}
	}
	if l.log != nil {
		l.logEvent(event)
	}
}

// coalesce leaves at most two events for each key and each of its subscribers: one that ends
// a run which the observer knows of, and one for the present run. Each is in the place of
// the last that it stands for.
func coalesce[K comparable](events []Event[K]) []Event[K] {
	type subject struct {
		key        K
		subscriber string
	}
	latest := map[subject]int{} // the event that the subject's next one merges with
	isMerged := make([]bool, len(events))
	for i := range events {
		e := &events[i]
		about := subject{e.Key, e.Subscriber}
		if earlier, found := latest[about]; found {
			hasDrained := e.Old.Draining && !e.New.Draining
			e.Old = events[earlier].Old
			e.Old.Draining = e.Old.Draining || hasDrained // an observer may have a drain to undo
			isMerged[earlier] = true
		}
		latest[about] = i
		if e.New.Phase == Stopped {
			delete(latest, about)
			isMerged[i] = e.Old.Phase == Stopped
		}
	}
	var merged []Event[K]
	for i, e := range events {
		if !isMerged[i] {
			merged = append(merged, e)
		}
	}
	return merged
}
