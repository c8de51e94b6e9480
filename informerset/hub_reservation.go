package informerset

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
)

// reservedFor is how long reservations last after their list, or after the latest key has claimed
// its own.
const reservedFor = 30 * time.Second

// A reservation holds the objects of a key that is desired but has yet to start, until its stream
// takes them over. So one list at boot also serves the keys that wait for a start slot.
type reservation[T metav1.Object] struct {
	version  string          // of its key
	objects  *store.Store[T] // nil until it has had an object
	revision uint64
}

func (r *reservation[T]) CurrentStore() *store.Store[T] { return r.objects }

func (r *reservation[T]) ensureStore() *store.Store[T] {
	if r.objects == nil {
		r.objects = &store.Store[T]{}
	}
	return r.objects
}

func (r *reservation[T]) ApplyEvent(event watchEvent[T]) {
	r.ensureStore().Apply(event.Item)
	r.revision = event.revision
}

func (r *reservation[T]) ApplyList(list []store.Item[T], revision uint64) {
	if len(list) > 0 || r.objects != nil {
		r.ensureStore().Replace(list)
	}
	r.revision = revision
}

func (m *member[K, T]) isReserved() bool { return m.reservation != nil }

// isReservedFor reports whether m is reserved for the given version of its key.
func (m *member[K, T]) isReservedFor(version string) bool {
	return m.isReserved() && m.reservation.version == version
}

// claim hands what m's reservation holds over to the stream of its key, which has started.
func (m *member[K, T]) claim(to sink[K, T]) {
	reserved := m.reservation
	m.reservation = nil
	m.to = to
	if reserved.objects != nil {
		to.adopt(reserved.objects)
	}
	to.setRevision(reserved.revision)
	m.enforceLimit()
}

// renewReservations gives the reservations their whole time again. That time bounds how long
// objects are held for a key that never starts.
func (w *sharedWatch[K, T]) renewReservations() {
	switch {
	case len(w.members) == w.attached:
		w.stopExpiry()
	case w.expiry != nil:
		w.expiry.Reset(reservedFor)
	default:
		w.expiry = time.AfterFunc(reservedFor, w.dropReservations)
	}
}

func (w *sharedWatch[K, T]) stopExpiry() {
	if w.expiry != nil {
		w.expiry.Stop()
		w.expiry = nil
	}
}

// dropReservations drops the reservations when their time is over. It leaves those that are being
// listed, whose time begins when that is done.
func (w *sharedWatch[K, T]) dropReservations() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range w.members {
		if m.isReserved() && m.catchUp == nil {
			w.drop(m)
		}
	}
}
