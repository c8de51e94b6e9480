package lifecycle

import (
	"container/list"
	"time"

	"github.com/tenure/tenure/internal/backoff"
)

// slotTime is the longest that one key holds a start slot.
const slotTime = 250 * time.Millisecond

// pacer limits how many keys start at once. It has a queue for each number of
// failures in a row, and serves the lowest first. First attempts join the front
// of theirs, so a healthy newcomer never waits behind a crowd of hung keys.
type pacer[K comparable] struct {
	queues [backoff.Longest + 1]list.List // of *entry[K]
	taken  int
}

// pace frees e's slot if it is done with it, and keeps e queued exactly while
// it has something to start.
func (l *Lifecycle[K]) pace(e *entry[K], now time.Time) {
	r, p := e.run, &l.pacer
	if !e.slotUntil.IsZero() && (due(e.slotUntil, now) || !r.has((*unit[K]).starting)) {
		e.slotUntil = time.Time{}
		p.taken--
	}
	wantsSlot, rank := !r.admitted, backoff.Longest
	for i := range r.units {
		if u := &r.units[i]; u.retryDue(now) {
			wantsSlot, rank = true, min(rank, u.backoff)
		}
	}
	wantsSlot = wantsSlot && r.cause == 0
	if e.queued != nil && (!wantsSlot || r.admitted && rank != e.rank) {
		p.queues[e.rank].Remove(e.queued)
		e.queued = nil
	}
	switch {
	case !wantsSlot || e.queued != nil:
	case r.admitted:
		e.rank, e.queued = rank, p.queues[rank].PushBack(e)
	default:
		e.rank, e.queued = 0, p.queues[0].PushFront(e)
	}
}

// admit hands free slots to queued keys.
func (l *Lifecycle[K]) admit() {
	p := &l.pacer
	for rank := 0; rank < len(p.queues) && l.stage == running && p.taken < l.opts.MaxConcurrentStarts; {
		queue := &p.queues[rank]
		if queue.Len() == 0 {
			rank++
			continue
		}
		e, now := queue.Remove(queue.Front()).(*entry[K]), time.Now()
		if e.slotUntil.IsZero() {
			p.taken++
		}
		e.queued, e.slotUntil, e.run.admitted = nil, now.Add(slotTime), true
		for i := range e.run.units {
			if u := &e.run.units[i]; u.retryDue(now) {
				u.on(admitted)
				u.retryAt = time.Time{}
			}
		}
		l.reconcile(e)
	}
}

func (u *unit[K]) retryDue(now time.Time) bool { return u.step == backingOff && due(u.retryAt, now) }
