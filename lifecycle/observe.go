package lifecycle

import (
	"slices"

	"github.com/tenure/tenure/internal/problems"
)

const (
	// An observer's backlog is coalesced once it is longer than longBacklog, plus eventsPerRun for
	// each key and for each of its subscribers. All keys may start and stop at once, and a quick
	// observer must receive the whole of that.
	longBacklog  = 10_000
	eventsPerRun = 5

	// It is also coalesced once its errors have heavyBacklog bytes more than usualErrorBytes each.
	heavyBacklog    = 16 << 20
	usualErrorBytes = 512
)

// An Event is one change in the state of a key or of one of its subscribers.
// A problem that lasts is no change, even if particulars in its text differ.
// When the Phase differs, New.Since minus Old.Since is the time spent in Old.
type Event[K comparable] struct {
	Key K
	// Subscriber is empty for a change to the key as a whole.
	Subscriber string
	// Old and New are the State before and after the change.
	Old, New State
}

// An observer is a function that was given to Observe, and the events that wait for it.
type observer[K comparable] struct {
	mailbox[Event[K]]
	mostKeys     int // that the Lifecycle has had since the mailbox was last idle
	excessBytes  int // of the backlog's errors beyond usualErrorBytes, since it was last empty or coalesced
	coalescedLen int // the length of the backlog after it was last coalesced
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
	o.onPanic = l.logObserverFailure
	l.observers = append(l.observers, o)
	return func() {
		o.cancelled.Store(true)
		l.lock()
		defer l.advanceAndUnlock()
		l.observers = slices.DeleteFunc(l.observers, func(other *observer[K]) bool { return other == o })
	}
}

// notify queues event for every observer, and for the log.
func (l *Lifecycle[K]) notify(event Event[K]) {
	for _, o := range l.observers {
		l.notifyObserver(o, event)
	}
	if l.log != nil {
		l.logEvent(event)
	}
}

// notifyObserver queues event for o, and coalesces o's backlog if that has become too large.
func (l *Lifecycle[K]) notifyObserver(o *observer[K], event Event[K]) {
	if !o.active {
		o.mostKeys = 0
		o.coalescedLen = 0
	}
	if len(o.backlog) == 0 {
		o.excessBytes = 0
	}
	o.excessBytes += max(problems.Weight(event.New.Err)-usualErrorBytes, 0)
	o.mostKeys = max(o.mostKeys, len(l.entries))
	post(l, &o.mailbox, event)

	// Coalescing waits for the backlog to double, so that each event costs the same.
	limit := longBacklog + eventsPerRun*o.mostKeys*(1+len(l.subscribers))
	isLong := len(o.backlog) > max(limit, 2*o.coalescedLen)
	isHeavy := o.excessBytes > max(heavyBacklog, len(o.backlog)*usualErrorBytes)
	if isLong || isHeavy {
		o.backlog = coalesce(o.backlog)
		o.coalescedLen = len(o.backlog)
		o.excessBytes = 0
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
	latest := map[subject]int{} // the index of the event that the subject's next one absorbs
	isDropped := make([]bool, len(events))
	for i := range events {
		e := &events[i]
		about := subject{key: e.Key, subscriber: e.Subscriber}
		if earlier, found := latest[about]; found {
			endsDrain := e.Old.Draining && !e.New.Draining
			e.Old = events[earlier].Old
			// The end of a drain must still show, because the observer may have something to undo.
			if endsDrain {
				e.Old.Draining = true
			}
			isDropped[earlier] = true
		}
		latest[about] = i
		if e.New.Phase == Stopped {
			delete(latest, about)
			// A run that began and ended within the backlog leaves no event.
			isDropped[i] = e.Old.Phase == Stopped
		}
	}
	var kept []Event[K]
	for i, e := range events {
		if !isDropped[i] {
			kept = append(kept, e)
		}
	}
	return kept
}
