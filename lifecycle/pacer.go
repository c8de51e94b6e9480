package lifecycle

import (
	"container/list"
	"time"
)

// slotTime is the longest that one key holds a start slot.
const slotTime = 250 * time.Millisecond

// pacer limits how many keys start at once. First attempts join the front of
// its queue and retries the back, so a healthy newcomer never waits behind a
// crowd of hung keys.
type pacer[K comparable] struct {
	queue list.List // of *entry[K]
	taken int
}

// pace frees e's slot if it is done with it, and keeps e queued exactly while
// it has something to start.
func (l *Lifecycle[K]) pace(e *entry[K], now time.Time) {
	r, p := e.run, &l.pacer
	if !e.slotUntil.IsZero() && (due(e.slotUntil, now) || !r.has((*unit[K]).starting)) {
		e.slotUntil = time.Time{}
		p.taken--
	}
	wantsSlot := r.cause == 0 && (!r.admitted || r.has(func(u *unit[K]) bool { return u.retryDue(now) }))
	switch {
	case wantsSlot == (e.queued != nil):
	case !wantsSlot:
		p.queue.Remove(e.queued)
		e.queued = nil
	case r.admitted:
		e.queued = p.queue.PushBack(e)
	default:
		e.queued = p.queue.PushFront(e)
	}
}

// admit hands free slots to queued keys.
func (l *Lifecycle[K]) admit() {
	p := &l.pacer
	for l.stage == running && p.taken < l.opts.MaxConcurrentStarts && p.queue.Len() > 0 {
		e, now := p.queue.Remove(p.queue.Front()).(*entry[K]), time.Now()
		if e.slotUntil.IsZero() {
			p.taken++
		}
		e.queued, e.slotUntil, e.run.admitted = nil, now.Add(slotTime), true
		for i := range e.run.units {
			if u := &e.run.units[i]; u.retryDue(now) {
				u.backingOff, u.retryAt = false, time.Time{}
			}
		}
		l.reconcile(e)
	}
}

func (u *unit[K]) retryDue(now time.Time) bool { return u.backingOff && due(u.retryAt, now) }
