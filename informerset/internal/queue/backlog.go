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
	longBacklog, hugeBacklog = 1_000, 10_000
	longEnough               = time.Second
	heavyBacklog             = 16 << 20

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

// A backlog is what one handler has yet to receive, oldest first.
type backlog[T metav1.Object] struct {
	events []Event[T]
	next   int
	floor  int    // the length that coalescing last left, or that of a replay
	weight int64  // the bytes of outdated versions that its events hold
	merged int64  // the part of weight that coalescing last left
	resync uint64 // the serial of a resync that has not begun
}

func (b *backlog[T]) len() int {
	if b == nil {
		return 0
	}
	return len(b.events) - b.next
}

func (b *backlog[T]) first() *Event[T] { return &b.events[b.next] }

func (b *backlog[T]) pop() Event[T] {
	e := *b.first()
	*b.first() = Event[T]{}
	b.weight -= int64(e.Outdated)
	b.merged = min(b.merged, b.weight)
	b.next++
	if b.next == len(b.events) {
		b.events, b.next = b.events[:0], 0
	}
	b.floor = min(b.floor, b.len())
	if e.serial >= b.resync {
		b.resync = 0
	}
	return e
}

func (b *backlog[T]) push(e Event[T]) {
	if len(b.events) == cap(b.events) && b.next > len(b.events)/2 {
		b.events, b.next = slices.Delete(b.events, 0, b.next), 0
	}
	if len(b.events) == cap(b.events) { // append would grow a long one in small steps
		b.events = slices.Grow(b.events, len(b.events))
	}
	b.events = append(b.events, e)
	b.weight += int64(e.Outdated)
	if b.isTooLong(e.at) || b.weight-b.merged > heavyBacklog && b.isWorthCoalescing() {
		b.coalesce()
	}
}

func (b *backlog[T]) isWorthCoalescing() bool {
	return b != nil && b.weight-b.merged > int64(b.len())*bytesPerVisit
}

// bytes estimates the memory that b alone keeps alive.
func (b *backlog[T]) bytes() int64 {
	if b == nil {
		return 0
	}
	return b.weight + int64(b.len())*eventBytes
}

// isTooLong is true only after the backlog has doubled, so each event costs the same.
func (b *backlog[T]) isTooLong(now time.Duration) bool {
	if b.len() <= max(longBacklog, 2*b.floor) {
		return false
	}
	return b.len() > hugeBacklog || now-b.events[b.next+longBacklog].at >= longEnough
}

// coalesce leaves at most a Deleted and one other event for each ID, in the place
// of the first that it stands for.
func (b *backlog[T]) coalesce() {
	var merged []Event[T]
	open := map[string]int{} // the Added or Updated that later events merge into
	for _, e := range b.events[b.next:] {
		i, ok := open[e.ID]
		switch {
		case !ok && e.Kind == store.Deleted:
			merged = append(merged, e)
		case !ok:
			open[e.ID], merged = len(merged), append(merged, e)
		case e.Kind != store.Deleted:
			merged[i].Object = e.Object
			if merged[i].Kind == store.Updated { // its Old was still current if it is a resync
				merged[i].Outdated = cmp.Or(merged[i].Outdated, e.Outdated)
			}
			merged[i].Replayed = merged[i].Replayed || e.Replayed
		case merged[i].Kind == store.Added:
			merged[i].Kind = 0
			delete(open, e.ID)
		default:
			merged[i].Kind, merged[i].Object = store.Deleted, e.Object
			merged[i].Outdated = max(merged[i].Outdated, e.Outdated)
			delete(open, e.ID)
		}
	}
	b.events, b.next = slices.DeleteFunc(merged, func(e Event[T]) bool { return e.Kind == 0 }), 0
	b.floor = b.len()
	b.weight = 0
	for _, e := range b.events {
		b.weight += int64(e.Outdated)
	}
	b.merged = b.weight
	b.resync = 0 // a resync's events may have merged into earlier ones
}

// undo turns what the store holds into what the handler has received.
func (b *backlog[T]) undo(held map[string]T) {
	for i := b.len() - 1; i >= 0; i-- {
		if e := b.events[b.next+i]; e.Kind == store.Added {
			delete(held, e.ID)
		} else {
			held[e.ID] = e.Old
		}
	}
}
