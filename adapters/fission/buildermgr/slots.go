package buildermgr

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/due"
)

const (
	// preemptAfter is how long a namespace waits before it preempts another's build, and how long
	// that build must have run.
	preemptAfter = time.Minute
	// firstTimeSlice is how long a build runs before a namespace that has no build may preempt it,
	// however few its own namespace has.
	firstTimeSlice = 10 * time.Minute
)

// slots shares the builds that may run at once between namespaces. None of its methods blocks: a
// build makes a reservation, and is called back when that is granted.
type slots struct {
	maxBuilds, maxPerNamespace int

	mu      sync.Mutex
	granted map[*reservation]bool
	// waiting holds each slotQueue that can use another slot, those with the fewest builds first.
	waiting due.Queue[*slotQueue, load]
}

// A load is how many builds a namespace has.
type load int

func (n load) Before(other load) bool { return n < other }

// A slotQueue holds the reservations of one run of one namespace. The lock of slots guards it.
type slotQueue struct {
	// reservations holds those that wait, oldest first.
	reservations list.List
	// granted counts those that have a slot.
	granted int
	// entry is the queue's place in slots.waiting, or nil. waitingSince is when it took that place.
	entry        *due.Entry[*slotQueue, load]
	waitingSince time.Time
}

// A reservation is one build's slot, or its wait for one. The lock of slots guards it.
type reservation struct {
	queue     *slotQueue
	onGranted func()
	// timeSlice is how long the build runs before any namespace that has no build may preempt it.
	timeSlice time.Duration
	// element is the reservation's place in its queue, and is nil unless it waits.
	element *list.Element

	grantedAt   time.Time
	isPreempted bool
	preemptedAt time.Time
	// cancel ends the build, and is nil until that begins.
	cancel context.CancelFunc
}

func newSlots(maxBuilds, maxPerNamespace int) *slots {
	return &slots{maxBuilds: maxBuilds, maxPerNamespace: maxPerNamespace, granted: map[*reservation]bool{}}
}

// reserve returns a reservation, which must be given to release. onGranted is called under s.mu,
// perhaps before reserve returns.
func (s *slots) reserve(q *slotQueue, timeSlice time.Duration, onGranted func()) *reservation {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &reservation{queue: q, onGranted: onGranted, timeSlice: timeSlice}
	r.element = q.reservations.PushBack(r)
	if q.entry == nil {
		s.requeue(q)
	}
	s.grant()
	return r
}

// begin reports whether r has a slot. If so, cancel is called should r be preempted.
func (s *slots) begin(r *reservation, cancel context.CancelFunc) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.granted[r] {
		return false
	}
	r.cancel = cancel
	if r.isPreempted {
		cancel()
	}
	return true
}

// release gives up a reservation, granted or not, and reports whether it had been preempted.
func (s *slots) release(r *reservation) (wasPreempted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := r.queue
	switch {
	case s.granted[r]:
		delete(s.granted, r)
		q.granted--
		s.requeue(q)
	case r.element != nil:
		q.reservations.Remove(r.element)
		r.element = nil
		if q.reservations.Len() == 0 {
			s.requeue(q)
		}
	}
	s.grant()
	return r.isPreempted
}

// close releases all of q's reservations. It is called once q's builds have returned.
func (s *slots) close(q *slotQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q.reservations.Init()
	s.requeue(q)
	for other := range s.granted {
		if other.queue == q {
			delete(s.granted, other)
		}
	}
	s.grant()
}

// requeue puts q behind the queues that have as many builds, or takes it out of s.waiting if it
// cannot use another slot. s.mu is held.
func (s *slots) requeue(q *slotQueue) {
	if q.entry != nil {
		s.waiting.Remove(q.entry)
		q.entry = nil
	}
	if q.reservations.Len() > 0 && q.granted < s.maxPerNamespace {
		q.entry = s.waiting.Add(q, load(q.granted))
		q.waitingSince = time.Now()
	}
}

// grant gives the free slots to the reservations that wait. s.mu is held.
func (s *slots) grant() {
	for len(s.granted) < s.maxBuilds && s.waiting.Len() > 0 {
		q := s.waiting.First().Value
		next := q.reservations.Remove(q.reservations.Front()).(*reservation)
		next.element = nil
		next.grantedAt = time.Now()
		s.granted[next] = true
		q.granted++
		s.requeue(q)
		next.onGranted()
	}
}

// preemptFor preempts one build, if q has waited for preemptAfter and another namespace has had
// more than its share. isWaiting says that q has reservations that wait. isStarved says that q has
// waited that long with no build running, and that this call has preempted nothing.
func (s *slots) preemptFor(q *slotQueue) (isWaiting, isStarved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.entry == nil || time.Since(q.waitingSince) < preemptAfter {
		return q.reservations.Len() > 0, false
	}
	if s.slotsBeingFreed() >= s.waiting.Len() {
		// Every queue that waits will get a slot without another preemption.
		return true, q.granted == 0
	}
	victim := s.victimFor(q)
	if victim == nil {
		return true, q.granted == 0
	}
	victim.isPreempted = true
	victim.preemptedAt = time.Now()
	if victim.cancel != nil {
		victim.cancel()
	}
	return true, false
}

// slotsBeingFreed counts the preempted builds that have yet to return. It leaves out those that
// have ignored their cancellation for so long that they may never return. s.mu is held.
func (s *slots) slotsBeingFreed() (n int) {
	for other := range s.granted {
		if other.isPreempted && time.Since(other.preemptedAt) < firstTimeSlice {
			n++
		}
	}
	return n
}

// victimFor returns the build to preempt for q, or nil. s.mu is held.
func (s *slots) victimFor(q *slotQueue) (victim *reservation) {
	// kept counts each namespace's builds that have not been preempted.
	kept := map[*slotQueue]int{}
	for other := range s.granted {
		if !other.isPreempted {
			kept[other.queue]++
		}
	}
	for other := range s.granted {
		lasted := time.Since(other.grantedAt)
		hasSurplus := kept[other.queue] >= q.granted+2 && lasted >= preemptAfter
		hasUsedTimeSlice := q.granted == 0 && lasted >= other.timeSlice
		isOverShare := hasSurplus || hasUsedTimeSlice
		if other.isPreempted || !isOverShare {
			continue
		}
		if victim == nil || isBetterVictim(other, victim, kept) {
			victim = other
		}
	}
	return victim
}

// isBetterVictim prefers the namespace with the most builds, and then the build that began last,
// which loses the least work.
func isBetterVictim(a, b *reservation, kept map[*slotQueue]int) bool {
	if kept[a.queue] != kept[b.queue] {
		return kept[a.queue] > kept[b.queue]
	}
	return a.grantedAt.After(b.grantedAt)
}
