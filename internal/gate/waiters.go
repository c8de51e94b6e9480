package gate

import (
	"container/list"
	"time"

	"github.com/tenure/tenure/internal/due"
)

// A Class says what a request is for.
type Class uint8

const (
	// Urgent is for the few requests that many keys wait for, such as a source's, and
	// for those that go on with work that was admitted, such as a list's next page.
	Urgent Class = iota
	// NewKey is for the first request of a key.
	NewKey
	// Repair is for a relist, a reconnect, a retry, or a kind that was declared late.
	Repair
)

const (
	// Each failure in a row lets other requests go first for this long.
	penalty       = 30 * time.Second
	mostPenalties = 8
)

// waiters are the requests that wait in one line. They take turns, so that no sort of
// work can starve another. Urgent ones have every other turn.
type waiters struct {
	urgent list.List // of *place, oldest first
	// Each new key's request is in both oldKeys and newKeys.
	oldKeys due.Queue[*place, oldestFirst]
	newKeys due.Queue[*place, newestFirst]
	repairs due.Queue[*place, time.Time] // by the end of their penalty

	turns     int  // counts the turns of the requests that are not urgent
	wasUrgent bool // the last request to be admitted was urgent
}

// These are the two orders of keys' serial numbers.
type (
	oldestFirst uint64
	newestFirst uint64
)

func (s oldestFirst) Before(other oldestFirst) bool { return s < other }
func (s newestFirst) Before(other newestFirst) bool { return s > other }

func (w *waiters) isEmpty() bool {
	return w.urgent.Len() == 0 && w.newKeys.Len() == 0 && w.repairs.Len() == 0
}

// add queues p by its class, and returns the function that takes it out again.
func (w *waiters) add(p *place) (remove func()) {
	switch {
	case p.request.Class == Urgent:
		element := w.urgent.PushBack(p)
		return func() { w.urgent.Remove(element) }
	case p.request.Class == NewKey && p.request.Failures == 0:
		asOld := w.oldKeys.Add(p, oldestFirst(p.request.Serial))
		asNew := w.newKeys.Add(p, newestFirst(p.request.Serial))
		return func() {
			w.oldKeys.Remove(asOld)
			w.newKeys.Remove(asNew)
		}
	default:
		delay := time.Duration(min(p.request.Failures, mostPenalties)) * penalty
		entry := w.repairs.Add(p, time.Now().Add(delay))
		return func() { w.repairs.Remove(entry) }
	}
}

// next returns the request whose turn it is. w must not be empty.
//
// The newest key has a turn of its own, so that it never waits for all the others. The oldest
// has two, so that keys which come and go cannot hold the others up. In a line that has stalled,
// the oldest are the likeliest to hang too, and have none.
func (w *waiters) next(hasStalled bool) *place {
	urgent := w.firstUrgent()
	w.wasUrgent = urgent != nil && w.mayGoFirst(urgent)
	if w.wasUrgent {
		return urgent
	}
	order := [...]func() *place{w.newestKey, w.oldestKey, w.firstRepair, w.oldestKey}
	if hasStalled {
		order = [...]func() *place{w.newestKey, w.firstRepair, w.newestKey, w.firstRepair}
	}
	for {
		p := order[w.turns%len(order)]()
		w.turns++
		if p != nil {
			return p
		}
	}
}

// mayGoFirst reports whether it is the turn of an urgent request.
func (w *waiters) mayGoFirst(urgent *place) bool {
	othersWait := w.newKeys.Len() > 0 || w.repairs.Len() > 0
	// The watch that follows a list can starve nobody, because each list has only one.
	return !w.wasUrgent || !othersWait || urgent.request.Watch
}

func (w *waiters) newestKey() *place { return firstOf(&w.newKeys) }
func (w *waiters) oldestKey() *place { return firstOf(&w.oldKeys) }

// firstRepair returns the repair whose turn is next, or nil. While its penalty lasts, it passes its
// turn to any new key that waits.
func (w *waiters) firstRepair() *place {
	first := w.repairs.First()
	if first == nil {
		return nil
	}
	if w.newKeys.Len() > 0 && first.At.After(time.Now()) {
		return nil
	}
	return first.Value
}

func (w *waiters) firstUrgent() *place {
	if w.urgent.Len() == 0 {
		return nil
	}
	return w.urgent.Front().Value.(*place)
}

func firstOf[M due.Moment[M]](keys *due.Queue[*place, M]) *place {
	if keys.Len() == 0 {
		return nil
	}
	return keys.First().Value
}
