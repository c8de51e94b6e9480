package lifecycle

import (
	"container/list"
	"time"

	"github.com/tenure/tenure/internal/backoff"
)

// slotTime is the longest that one key holds a start slot.
const slotTime = 250 * time.Millisecond

// Every fairShare-th slot goes to a retry that has waited for longer than overdue,
// so that none starves.
const fairShare, overdue = 4, 30 * time.Second

// pacer limits how many keys start at once. It has a queue for each number of
// failures in a row, and serves the lowest first. First attempts join the front
// of theirs, so a healthy newcomer never waits behind a crowd of hung keys.
type pacer[K comparable] struct {
	queues [backoff.Longest + 1]list.List // of *entry[K]
	taken  int
	served int
}

// pace frees e's slot if it is done with it, and keeps e queued exactly while
// it has something to start.
func (l *Lifecycle[K]) pace(e *entry[K], now time.Time) {
	r, p := e.run, &l.pacer
	if !e.slotUntil.IsZero() && (due(e.slotUntil, now) || !r.has((*unit[K]).needsSlot)) {
		e.slotUntil = time.Time{}
		p.taken--
	}
	wantsSlot, rank := !r.admitted && !e.staging.Load().isHeld(), backoff.Longest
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

// next takes the key whose turn it is out of its queue, or returns nil.
func (p *pacer[K]) next() (best *entry[K]) {
	for rank := range p.queues {
		if p.queues[rank].Len() == 0 {
			continue
		}
		e := p.queues[rank].Front().Value.(*entry[K])
		starves := p.served%fairShare == 0 && rank > 0 && time.Since(e.state.NextRetry) > overdue
		if best == nil || starves && (best.rank == 0 || e.state.NextRetry.Before(best.state.NextRetry)) {
			best = e
		}
	}
	if best != nil {
		p.served++
		p.queues[best.rank].Remove(best.queued)
	}
	return best
}

// admit hands free slots to queued keys.
func (l *Lifecycle[K]) admit() {
	p := &l.pacer
	for l.stage == running && p.taken < l.opts.MaxConcurrentStarts {
		e := p.next()
		if e == nil {
			return
		}
		now := time.Now()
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

func (u *unit[K]) needsSlot() bool {
	return u.starting() && (u.scope.start == nil || u.scope.start.pauses == 0)
}
