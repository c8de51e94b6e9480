package informerset

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
)

// A member is one namespace of a shared watch. It is reserved if its key is desired but has yet to
// start, so that one list at boot serves the keys that wait for a start slot too.
//
// It joins the watch without stopping it. Its events are put aside from when a list begins. Once
// that list is in, at some revision, the events up to that revision are dropped, whether they
// were put aside or are still on their way.
type member[K ~string, T metav1.Object] struct {
	watch     *sharedWatch[K, T]
	namespace string
	to        sink[K, T] // the zero value while it is reserved

	// These are for a reservation.
	version  string // of its key
	objects  *store.Store[T]
	revision uint64

	catchUp   *catchUp[K, T] // nil while it follows the watch
	floor     uint64         // the revision of its list, until an event has passed that
	hasListed bool
	err       error // why it has yet to catch up
}

// A catchUp is what a member has gathered while it waits for a list.
type catchUp[K ~string, T metav1.Object] struct {
	listing *listing[K, T] // nil until one has been planned
	listed  []store.Item[T]
	events  map[store.Name]watchEvent[T] // the latest of each object

	listedBytes, eventBytes int64
}

func (w *sharedWatch[K, T]) newMember(namespace string) *member[K, T] {
	m := &member[K, T]{watch: w, namespace: namespace, catchUp: &catchUp[K, T]{}}
	w.members[namespace] = m
	return m
}

func (m *member[K, T]) isReserved() bool { return m.to.s == nil }

// isListening is false once m has been dropped, or its key is stopping.
func (m *member[K, T]) isListening() bool {
	return m.watch.members[m.namespace] == m && (m.isReserved() || !m.to.isSilenced())
}

// claim turns a reservation into a key's.
func (m *member[K, T]) claim(to sink[K, T]) {
	m.to = to
	if m.objects != nil {
		to.share(m.objects)
	}
	m.objects = nil
	to.reach(m.revision)
	m.enforceLimit()
}

// held returns nil if m has never had an object.
func (m *member[K, T]) held() *store.Store[T] {
	if m.isReserved() {
		return m.objects
	}
	return m.to.s.store.Load()
}

func (m *member[K, T]) receive(event watchEvent[T]) {
	c := m.catchUp
	switch {
	case c == nil:
		m.apply(event)
	case c.listing != nil: // otherwise its list has yet to begin, and will have the event
		if c.events == nil {
			c.events = map[store.Name]watchEvent[T]{}
		}
		if event.Gone { // objects that come and go would otherwise pile up
			event.Item = store.Item[T]{Name: event.Name, Gone: true, Bytes: entryBytes}
		}
		c.eventBytes += event.Weight() - c.events[event.Name].Weight()
		c.events[event.Name] = event
		m.enforceLimit()
	}
}

func (m *member[K, T]) apply(event watchEvent[T]) {
	if event.revision != 0 && event.revision <= m.floor {
		return
	}
	m.floor = 0
	if !m.isReserved() {
		m.to.receive(event)
		return
	}
	m.objects = cmp.Or(m.objects, &store.Store[T]{})
	m.objects.Apply(event.Item)
	m.revision = event.revision
	m.enforceLimit()
}

// install gives m a whole list. Unless the watch has had a gap since that began, m then follows it.
func (m *member[K, T]) install(list []store.Item[T], revision uint64, hadGap bool) {
	events := slices.Collect(maps.Values(m.catchUp.events))
	m.leaveListing()
	m.hasListed = true
	m.err = nil
	m.replace(list, revision)
	if hadGap {
		return
	}
	m.catchUp = nil
	m.floor = revision
	slices.SortFunc(events, func(a, b watchEvent[T]) int { return cmp.Compare(a.revision, b.revision) })
	for _, event := range events {
		// A fake has no revisions to tell by.
		isListed := revision == 0 && !event.Gone && m.held().Holds(event.Item)
		if m.isListening() && !isListed {
			m.apply(event)
		}
	}
}

func (m *member[K, T]) replace(list []store.Item[T], revision uint64) {
	if !m.isReserved() {
		m.to.Replace(list)
		m.to.reach(revision)
		return
	}
	m.revision = revision
	if m.objects != nil || len(list) > 0 { // most namespaces have no object of most kinds
		m.objects = cmp.Or(m.objects, &store.Store[T]{})
		m.objects.Replace(list)
	}
}

// startOver forgets what m has gathered for its listing.
func (m *member[K, T]) startOver() {
	*m.catchUp = catchUp[K, T]{listing: m.catchUp.listing}
	if !m.isReserved() {
		m.to.expect(0)
	}
}

// leaveListing cancels a listing that no other member waits for.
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
// reservation just ends, and its key finds out by itself.
func (m *member[K, T]) enforceLimit() {
	var gathered int64
	if m.catchUp != nil {
		gathered = max(m.catchUp.listedBytes, m.catchUp.eventBytes) // events replace what is listed
	}
	switch {
	case !m.isReserved():
		m.to.expect(gathered)
		if m.to.isSilenced() {
			m.leaveListing()
		}
	case max(gathered, m.objects.Bytes()) > m.watch.view.set.maxBytes:
		m.watch.drop(m)
	}
}
