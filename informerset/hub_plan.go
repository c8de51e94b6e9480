package informerset

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/weigh"
)

// One list of all namespaces saves a request for each key, and wastes the objects of the others.
// Both costs are counted in objects of the size of a Pod.
const (
	podBytes      = 16 << 10
	podsPerSecond = 10_000
	// leastRequestCost is that of a request which no rate limit holds back.
	leastRequestCost = 50

	// crowd is the number of keys that must be listing at once for more to be expected, as when
	// a replica has taken over a shard.
	crowd = 4
	// reservedFor is how long reservations last after the latest key has claimed its own.
	reservedFor = 30 * time.Second
)

func costOf(obj runtime.Object) int64 { return int64(max(weigh.Of(obj)/podBytes, 1)) }

// noteRate takes the client's rate limit, which is zero for none.
func (w *sharedWatch[K, T]) noteRate(perSecond float32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requestCost = leastRequestCost
	if perSecond > 0 {
		w.requestCost = max(leastRequestCost, int64(podsPerSecond/perSecond))
	}
}

func (w *sharedWatch[K, T]) noteTotal(head listwatch.Summary) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.total = head.Length
}

// planNewcomer does nothing until the watch has a revision, because a list must not be older.
func (w *sharedWatch[K, T]) planNewcomer(m *member[K, T]) {
	if w.gaps == 0 {
		return
	}
	w.respite--
	if w.respite > 0 || len(w.alone) < crowd {
		w.listAlone(m)
		return
	}
	waiting := []*member[K, T]{m}
	for other := range w.alone {
		if len(other.catchUp.listed) == 0 && other.err == nil {
			waiting = append(waiting, other)
		}
	}
	w.plan(waiting)
	w.respite = max(w.respite, len(w.alone))
}

// plan sees to it that each of the members has a listing. If the server does not say how many
// objects there are, a shared one finds out, and gives up if they are too many.
func (w *sharedWatch[K, T]) plan(waiting []*member[K, T]) {
	if w.ctx.Err() != nil {
		return
	}
	waiting = slices.DeleteFunc(waiting, func(m *member[K, T]) bool { return !m.isListening() })
	expected := w.expected()
	keys := len(waiting) + len(expected)
	w.respite = keys
	if keys < 2 || w.total > int64(keys)*w.requestCost {
		w.listEach(slices.DeleteFunc(waiting, func(m *member[K, T]) bool { return w.alone[m] }))
		return
	}
	for namespace, version := range expected {
		m := w.newMember(namespace)
		m.version = version
		waiting = append(waiting, m)
	}
	w.respite = 0
	w.listTogether(waiting)
}

// listEach makes no other plan until as many keys have attached, so that planning takes linear time.
func (w *sharedWatch[K, T]) listEach(members []*member[K, T]) {
	w.respite = max(w.respite, len(members))
	for _, m := range members {
		if m.isListening() {
			w.listAlone(m)
		} else {
			m.leaveListing()
		}
	}
}

// expected returns the version of each key that is desired, but has yet to attach.
func (w *sharedWatch[K, T]) expected() map[string]string {
	v, versions := w.view, map[string]string{}
	_ = panics.Catch(func() error { // a key's Start meets the same panic of Alias or Only
		for _, key := range v.set.unready() {
			if w.members[string(key)] != nil || !v.isFor(key) {
				continue
			}
			if status, _ := v.set.Status(key); !errors.As(status.Err, new(*TooLargeError)) {
				versions[string(key)] = status.Version
			}
		}
		return nil
	})
	return versions
}

// renewReservations bounds the time for which objects are held for a key that never starts.
func (w *sharedWatch[K, T]) renewReservations() {
	switch {
	case len(w.members) == w.attached:
		w.endReservations()
	case w.lapse != nil:
		w.lapse.Reset(reservedFor)
	default:
		w.lapse = time.AfterFunc(reservedFor, w.dropReservations)
	}
}

func (w *sharedWatch[K, T]) endReservations() {
	if w.lapse != nil {
		w.lapse.Stop()
		w.lapse = nil
	}
}

// dropReservations leaves those that are being listed, whose time begins when that is done.
func (w *sharedWatch[K, T]) dropReservations() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range w.members {
		if m.isReserved() && m.catchUp == nil {
			w.drop(m)
		}
	}
}
