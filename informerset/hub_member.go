package informerset

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
)

// A member is one namespace of a shared watch. It feeds the stream of its key, or a reservation if
// that key has yet to start.
//
// It joins the watch without stopping it. Its events are put aside from when a list begins. Once
// that list is in, at some revision, the events up to that revision are dropped, whether they
// were put aside or are still on their way.
type member[K ~string, T metav1.Object] struct {
	watch     *sharedWatch[K, T]
	namespace string

	// Exactly one of these two is set.
	to          sink[K, T]
	reservation *reservation[T]

	catchUp      *catchUp[K, T] // nil while it follows the watch
	listRevision uint64         // the revision of its list, until an event has passed that
	hasListed    bool
	err          error // why it has yet to catch up
}

// A destination takes a member's objects. It is a sink or a reservation.
type destination[T metav1.Object] interface {
	CurrentStore() *store.Store[T]
	ApplyEvent(watchEvent[T])
	ApplyList(list []store.Item[T], revision uint64)
}

// A catchUp is what a member has gathered while it waits for a list.
type catchUp[K ~string, T metav1.Object] struct {
	listing *listing[K, T]               // nil until one has been planned
	listed  []store.Item[T]              // the member's part of the list so far
	events  map[store.Name]watchEvent[T] // the latest of each object since the list began

	listedBytes, eventBytes int64
}

// newMember adds a member that needs a list. The caller gives it a sink or a reservation.
func (w *sharedWatch[K, T]) newMember(namespace string) *member[K, T] {
	m := &member[K, T]{watch: w, namespace: namespace, catchUp: &catchUp[K, T]{}}
	w.members[namespace] = m
	return m
}

func (m *member[K, T]) destination() destination[T] {
	if m.isReserved() {
		return m.reservation
	}
	return m.to
}

// isActive reports false once m has been dropped, or its stream has stopped.
func (m *member[K, T]) isActive() bool {
	if m.watch.members[m.namespace] != m {
		return false
	}
	return m.isReserved() || !m.to.isStopped()
}

// receive applies an event of the watch, or puts it aside while m waits for a list.
func (m *member[K, T]) receive(event watchEvent[T]) {
	c := m.catchUp
	if c == nil {
		m.apply(event)
		return
	}
	// A list that has yet to begin will include the event.
	if c.listing == nil {
		return
	}
	if c.events == nil {
		c.events = map[store.Name]watchEvent[T]{}
	}
	// Only the name of a deleted object is kept, or objects that come and go would pile up.
	if event.Gone {
		event.Item = store.Item[T]{Name: event.Name, Gone: true, Bytes: entryBytes}
	}
	c.eventBytes += event.Weight() - c.events[event.Name].Weight()
	c.events[event.Name] = event
	m.enforceLimit()
}

// apply passes an event on, unless m's list has included it.
func (m *member[K, T]) apply(event watchEvent[T]) {
	if event.revision != 0 && event.revision <= m.listRevision {
		return
	}
	m.listRevision = 0
	m.destination().ApplyEvent(event)
	// A sink enforces the limit itself.
	if m.isReserved() {
		m.enforceLimit()
	}
}

// install gives m a whole list, and then the events that were put aside. If the watch has had a gap
// since the list began, m drops those events, and still needs another list.
func (m *member[K, T]) install(list []store.Item[T], revision uint64, hadGap bool) {
	events := slices.Collect(maps.Values(m.catchUp.events))
	m.leaveListing()
	m.hasListed = true
	m.err = nil
	m.destination().ApplyList(list, revision)
	if hadGap {
		return
	}
	m.catchUp = nil
	m.listRevision = revision
	slices.SortFunc(events, func(a, b watchEvent[T]) int { return cmp.Compare(a.revision, b.revision) })
	for _, event := range events {
		// If the list's revision is unknown, only the content shows that it has included an event.
		isListed := revision == 0 && !event.Gone && m.destination().CurrentStore().Holds(event.Item)
		if m.isActive() && !isListed {
			m.apply(event)
		}
	}
}

// startOver forgets what m has gathered for its listing.
func (m *member[K, T]) startOver() {
	*m.catchUp = catchUp[K, T]{listing: m.catchUp.listing}
	if !m.isReserved() {
		m.to.setIncoming(0)
	}
}

// leaveListing takes m out of its listing, if it has one. That cancels a listing which no other
// member waits for.
func (m *member[K, T]) leaveListing() {
	if m.catchUp == nil || m.catchUp.listing == nil {
		return
	}
	l := m.catchUp.listing
	m.catchUp.listing = nil
	m.startOver()
	l.remove(m)
}

// enforceLimit frees at once what m has gathered, if that is too much. A key then fails. A
// reservation is only dropped, and its key meets the limit when it lists for itself.
func (m *member[K, T]) enforceLimit() {
	var gathered int64
	if m.catchUp != nil {
		// The events will replace listed objects, so the two are not added up.
		gathered = max(m.catchUp.listedBytes, m.catchUp.eventBytes)
	}
	if m.isReserved() {
		if max(gathered, m.reservation.objects.Bytes()) > m.watch.view.set.maxBytes {
			m.watch.drop(m)
		}
		return
	}
	m.to.setIncoming(gathered)
	if m.to.isStopped() {
		m.leaveListing()
	}
}
