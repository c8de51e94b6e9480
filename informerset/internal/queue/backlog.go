package queue

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
)

// A backlog is coalesced once it has been over longBacklog for longEnough, so
// that a quick handler gets all of a burst. It is coalesced at once when it is over
// hugeBacklog, or when it alone keeps heavyBacklog bytes of objects alive.
const (
	longBacklog  = 1_000  // events
	hugeBacklog  = 10_000 // events
	longEnough   = time.Second
	heavyBacklog = 16 << 20 // bytes

	// eventBytes is about the size of an Event.
	eventBytes = 80
	// Coalescing visits every event, so it must free this many bytes for each to be worth it.
	bytesPerVisit = 256
)

// An Event is a Change as a handler receives it.
type Event[T metav1.Object] struct {
	store.Change[T]
	// Initial marks the replay of an object that was there before the handler.
	Initial bool
	// Replayed marks an event that Repeat has queued, or one that such an event has merged into.
	Replayed bool

	serial uint64        // the order across handlers; zero for a replay
	at     time.Duration // when it was queued, by the Owner's clock; zero for a replay
}

// A backlog is what one handler has yet to receive, oldest first. A nil one is empty.
type backlog[T metav1.Object] struct {
	events []Event[T]
	next   int   // the index of the oldest event that has not been popped
	weight int64 // the bytes of the outdated versions that its events hold

	// Coalescing again is worth it only for what has come on top of these two.
	baseLen    int   // the length that coalescing last left, or that of a replay
	baseWeight int64 // the weight that coalescing last left

	resync uint64 // the serial of a resync whose first event has not been popped, or zero
}

func (b *backlog[T]) len() int {
	if b == nil {
		return 0
	}
	return len(b.events) - b.next
}

func (b *backlog[T]) first() *Event[T] { return &b.events[b.next] }
func (b *backlog[T]) last() *Event[T]  { return &b.events[len(b.events)-1] }

// hasUpTo reports whether b has an event with the given serial, or an earlier one.
func (b *backlog[T]) hasUpTo(serial uint64) bool { return b.len() > 0 && b.first().serial <= serial }

func (b *backlog[T]) pop() Event[T] {
	e := *b.first()
	*b.first() = Event[T]{}
	b.weight -= int64(e.Outdated)
	b.baseWeight = min(b.baseWeight, b.weight)
	b.next++
	if b.next == len(b.events) {
		b.events = b.events[:0]
		b.next = 0
	}
	b.baseLen = min(b.baseLen, b.len())
	if e.serial >= b.resync {
		b.resync = 0
	}
	return e
}

// push appends e, and coalesces the backlog if it has become too long or too heavy.
func (b *backlog[T]) push(e Event[T]) {
	if len(b.events) == cap(b.events) {
		b.makeRoom()
	}
	b.events = append(b.events, e)
	b.weight += int64(e.Outdated)
	if b.isTooLong(e.at) || b.isTooHeavy() {
		b.coalesce()
	}
}

// makeRoom reuses the space of popped events if they are most of the slice. Otherwise it doubles
// the slice, because append would grow a long one in small steps.
func (b *backlog[T]) makeRoom() {
	if b.next > len(b.events)/2 {
		b.events = slices.Delete(b.events, 0, b.next)
		b.next = 0
		return
	}
	b.events = slices.Grow(b.events, len(b.events))
}

func (b *backlog[T]) isTooHeavy() bool {
	return b.weight-b.baseWeight > heavyBacklog && b.isWorthCoalescing()
}

// isWorthCoalescing reports whether the bytes that coalescing may free pay for a visit to each event.
func (b *backlog[T]) isWorthCoalescing() bool {
	return b != nil && b.weight-b.baseWeight > int64(b.len())*bytesPerVisit
}

// bytes estimates the memory that b alone keeps alive.
func (b *backlog[T]) bytes() int64 {
	if b == nil {
		return 0
	}
	return b.weight + int64(b.len())*eventBytes
}

// isTooLong reports whether the backlog is to be coalesced for its length. It must have doubled
// since the last time, so that the cost for each event stays constant.
func (b *backlog[T]) isTooLong(now time.Duration) bool {
	if b.len() <= max(longBacklog, 2*b.baseLen) {
		return false
	}
	return b.len() > hugeBacklog || now-b.events[b.next+longBacklog].at >= longEnough
}

// coalesce leaves at most a Deleted and one other event for each ID. A merged event takes the
// position of the first event that it stands for.
func (b *backlog[T]) coalesce() {
	var merged []Event[T]
	open := map[string]int{} // by ID, the index of the Added or Updated that later events merge into
	for _, e := range b.events[b.next:] {
		if i, isOpen := open[e.ID]; isOpen {
			merged[i].absorb(e)
			if e.Kind == store.Deleted {
				delete(open, e.ID)
			}
			continue
		}
		if e.Kind != store.Deleted {
			open[e.ID] = len(merged)
		}
		merged = append(merged, e)
	}
	b.events = slices.DeleteFunc(merged, func(e Event[T]) bool { return e.Kind == cancelled })
	b.next = 0
	b.weight = 0
	for _, e := range b.events {
		b.weight += int64(e.Outdated)
	}
	b.baseLen = b.len()
	b.baseWeight = b.weight
	// A resync's events may have merged into earlier ones, so it no longer stands for a later resync.
	b.resync = 0
}

// cancelled is the Kind of a merged event whose object came and went.
const cancelled store.Kind = 0

// absorb merges a later event of the same object into e, which is an Added or an Updated.
func (e *Event[T]) absorb(later Event[T]) {
	switch {
	case later.Kind != store.Deleted:
		e.Object = later.Object
		e.Replayed = e.Replayed || later.Replayed
		// If e is a resync, its Old was current until now, and has not been counted as outdated.
		if e.Kind == store.Updated {
			e.Outdated = cmp.Or(e.Outdated, later.Outdated)
		}
	case e.Kind == store.Added:
		e.Kind = cancelled
	default:
		e.Kind = store.Deleted
		e.Object = later.Object
		e.Outdated = max(e.Outdated, later.Outdated)
	}
}

// undo takes the backlog's events back out of held, which has the store's objects by ID. That
// leaves what the handler has received.
func (b *backlog[T]) undo(held map[string]T) {
	for i := b.len() - 1; i >= 0; i-- {
		e := b.events[b.next+i]
		if e.Kind == store.Added {
			delete(held, e.ID)
		} else {
			held[e.ID] = e.Old
		}
	}
}
