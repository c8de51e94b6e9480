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
	urgent, newKeys list.List // of *place, oldest first
	repairs         due.Queue[*place]
	turns           int  // of those that are not urgent
	wasUrgent       bool // the last that was admitted
}

func (w *waiters) isEmpty() bool {
	return w.urgent.Len() == 0 && w.newKeys.Len() == 0 && w.repairs.First() == nil
}

// add returns the function that takes p out again.
func (w *waiters) add(p *place) (remove func()) {
	switch {
	case p.request.Class == Urgent:
		element := w.urgent.PushBack(p)
		return func() { w.urgent.Remove(element) }
	case p.request.Class == NewKey && p.request.Failures == 0:
		element := w.insertNewKey(p)
		return func() { w.newKeys.Remove(element) }
	default:
		delay := time.Duration(min(p.request.Failures, mostPenalties)) * penalty
		entry := w.repairs.Add(p, time.Now().Add(delay))
		return func() { w.repairs.Remove(entry) }
	}
}

// insertNewKey searches from both ends, because keys come nearly in order or in reverse.
func (w *waiters) insertNewKey(p *place) *list.Element {
	for front, back := w.newKeys.Front(), w.newKeys.Back(); front != nil; front, back = front.Next(), back.Prev() {
		if placeIn(back).request.Serial <= p.request.Serial {
			return w.newKeys.InsertAfter(p, back)
		}
		if placeIn(front).request.Serial > p.request.Serial {
			return w.newKeys.InsertBefore(p, front)
		}
	}
	return w.newKeys.PushBack(p)
}

// next returns the request whose turn it is. w must not be empty.
//
// The newest key has a turn of its own, so that it never waits for a crowd. The oldest has
// two, so that keys which come and go cannot hold a crowd up. In a line that has stalled,
// the oldest are the likeliest to hang too, and have none.
func (w *waiters) next(hasStalled bool) *place {
	othersWait := w.newKeys.Len() > 0 || w.repairs.First() != nil
	urgent := placeIn(w.urgent.Front())
	// The watch that follows a list can starve nobody, as there is only one for each.
	w.wasUrgent = urgent != nil && (!w.wasUrgent || !othersWait || urgent.request.Watch)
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

func (w *waiters) newestKey() *place { return placeIn(w.newKeys.Back()) }
func (w *waiters) oldestKey() *place { return placeIn(w.newKeys.Front()) }

// firstRepair passes its turn to new keys until its penalty is over.
func (w *waiters) firstRepair() *place {
	first := w.repairs.First()
	if first == nil || w.newKeys.Len() > 0 && first.At.After(time.Now()) {
		return nil
	}
	return first.Value
}

func placeIn(element *list.Element) *place {
	if element == nil {
		return nil
	}
	return element.Value.(*place)
}
