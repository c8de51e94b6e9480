package informerset

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/weigh"
)

// One list of all namespaces saves a request for each key, and wastes the objects of the others.
// Both costs are counted in objects of the size of a Pod.
const (
	podBytes = 16 << 10
	// podsPerSecond is about how fast a list is read. It turns the wait for a rate limit into objects.
	podsPerSecond = 10_000
	// leastRequestCost is the cost of a request that no rate limit holds back.
	leastRequestCost = 50
)

// burstKeys is the number of keys that must be listing at once for more to be expected, as when a
// replica has taken over a shard.
const burstKeys = 4

func costOf(obj runtime.Object) int64 { return int64(max(weigh.Of(obj)/podBytes, 1)) }

// noteRate works out the cost of a request from the client's rate limit, which is zero for none. It
// takes the lock.
func (w *sharedWatch[K, T]) noteRate(perSecond float32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requestCost = leastRequestCost
	if perSecond > 0 {
		w.requestCost = max(leastRequestCost, int64(podsPerSecond/perSecond))
	}
}

// noteTotal records how many objects all namespaces have.
func (w *sharedWatch[K, T]) noteTotal(head listwatch.Summary) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.total = head.Length
}

// planNewcomer gives a listing to a member that has just attached. During a burst of keys, it may
// merge the listings that have had no answer yet into a shared one.
//
// It does nothing until the watch has a revision, because a list must not be older than that.
// Replace then plans for all members.
func (w *sharedWatch[K, T]) planNewcomer(m *member[K, T]) {
	if w.gaps == 0 {
		return
	}
	w.attachesUntilPlan--
	if w.attachesUntilPlan > 0 || len(w.alone) < burstKeys {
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
	w.attachesUntilPlan = max(w.attachesUntilPlan, len(w.alone))
}

// plan sees to it that each of the waiting members has a listing. If one list of all namespaces is
// cheaper, they share it, and it reserves the objects of the keys that have yet to start. If the
// server does not say how many objects there are, a shared list begins, and is split if they are
// too many.
func (w *sharedWatch[K, T]) plan(waiting []*member[K, T]) {
	if w.ctx.Err() != nil {
		return
	}
	waiting = slices.DeleteFunc(waiting, func(m *member[K, T]) bool { return !m.isActive() })
	expected := w.expectedKeys()
	count := len(waiting) + len(expected)
	w.attachesUntilPlan = count
	isSharingCheaper := count > 1 && w.total <= int64(count)*w.requestCost
	if !isSharingCheaper {
		w.listEach(slices.DeleteFunc(waiting, func(m *member[K, T]) bool { return w.alone[m] }))
		return
	}
	for namespace, version := range expected {
		m := w.newMember(namespace)
		m.reservation = &reservation[T]{version: version}
		waiting = append(waiting, m)
	}
	w.attachesUntilPlan = 0
	w.listTogether(waiting)
}

// listEach gives each member a listing of its own. No newcomer leads to a plan until as many keys
// have attached, so that planning takes linear time.
func (w *sharedWatch[K, T]) listEach(members []*member[K, T]) {
	w.attachesUntilPlan = max(w.attachesUntilPlan, len(members))
	for _, m := range members {
		if m.isActive() {
			w.listAlone(m)
		} else {
			m.leaveListing()
		}
	}
}

// expectedKeys returns the version of each key that is desired, but has yet to attach. It leaves
// out those that have outgrown the limit.
func (w *sharedWatch[K, T]) expectedKeys() map[string]string {
	v := w.view
	versions := map[string]string{}
	// If Alias or Only panics, the key's Start meets the same panic, and reports it.
	_ = panics.Catch(func() error {
		for _, key := range v.set.unready() {
			if w.members[string(key)] != nil || !v.isFor(key) {
				continue
			}
			status, _ := v.set.Status(key)
			if !errors.As(status.Err, new(*TooLargeError)) {
				versions[string(key)] = status.Version
			}
		}
		return nil
	})
	return versions
}
