package lifecycle

import (
	"container/list"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/due"
)

const (
	// startSlotTime is the longest that one key holds a start slot.
	startSlotTime = 250 * time.Millisecond

	// So that no retry starves, one slot in every fairShare goes to the retry that has waited
	// longest, if that is longer than overdueAfter.
	fairShare    = 4
	overdueAfter = 30 * time.Second
)

// A pacer limits how many keys begin something at once. It has a queue for each rank, which is the
// number of failures in a row, and serves the lowest first. First attempts join the front of
// theirs, so a healthy new key never waits behind many hung ones.
type pacer[K comparable] struct {
	slots    int
	slotTime time.Duration // after which a slow call frees its slot, and goes on

	queues  [backoff.Longest + 1]list.List // of waiter[K], by rank
	taken   int                            // slots that are held now
	granted int                            // slots that have ever been given out
}

// A waiter is a key in one of a pacer's queues.
type waiter[K comparable] struct {
	entry  *entry[K]
	ticket *ticket
	rank   backoff.Backoff
}

// A ticket is a key's place in a pacer's queues, and the slot that it holds.
type ticket struct {
	queued    *list.Element // nil unless it waits
	slotUntil time.Time     // zero without a slot
}

func (t *ticket) isQueued() bool { return t.queued != nil }

// queueFirstAttempt puts e at the very front, unless it is queued already.
func (p *pacer[K]) queueFirstAttempt(e *entry[K], t *ticket) {
	if !t.isQueued() {
		t.queued = p.queues[0].PushFront(waiter[K]{entry: e, ticket: t})
	}
}

// queueRetry puts e at the back of the queue of rank, unless it is in that queue already.
func (p *pacer[K]) queueRetry(e *entry[K], t *ticket, rank backoff.Backoff) {
	if t.isQueued() && t.queued.Value.(waiter[K]).rank == rank {
		return
	}
	p.unqueue(t)
	t.queued = p.queues[rank].PushBack(waiter[K]{entry: e, ticket: t, rank: rank})
}

// unqueue takes t out of its queue, if it is in one.
func (p *pacer[K]) unqueue(t *ticket) {
	if t.isQueued() {
		p.queues[t.queued.Value.(waiter[K]).rank].Remove(t.queued)
		t.queued = nil
	}
}

// freeSlot gives t's slot back, if it holds one.
func (p *pacer[K]) freeSlot(t *ticket) {
	if !t.slotUntil.IsZero() {
		t.slotUntil = time.Time{}
		p.taken--
	}
}

// grantSlot gives a slot to the key that is next, and returns it. It returns nil if no key waits, or
// no slot is free.
func (p *pacer[K]) grantSlot() *entry[K] {
	if p.taken >= p.slots {
		return nil
	}
	next := p.nextWaiter()
	if next.entry == nil {
		return nil
	}
	p.unqueue(next.ticket)
	// A key whose retry is due may still hold a slot for another subscriber's start.
	p.freeSlot(next.ticket)
	p.granted++
	p.taken++
	next.ticket.slotUntil = time.Now().Add(p.slotTime)
	return next.entry
}

// nextWaiter returns the waiter that the next slot is for, or the zero value if none waits.
func (p *pacer[K]) nextWaiter() waiter[K] {
	favoursOverdue := p.granted%fairShare == 0
	var best waiter[K]
	for rank := range p.queues {
		if p.queues[rank].Len() == 0 {
			continue
		}
		front := p.queues[rank].Front().Value.(waiter[K])
		if best.entry == nil {
			best = front
		} else if favoursOverdue && front.starvesBehind(best) {
			best = front
		}
	}
	return best
}

// starvesBehind reports whether w is an overdue retry that should go before other, which has a
// lower rank.
func (w waiter[K]) starvesBehind(other waiter[K]) bool {
	dueAt := w.entry.published.NextRetry
	if time.Since(dueAt) <= overdueAfter {
		return false
	}
	return other.rank == 0 || dueAt.Before(other.entry.published.NextRetry)
}

// pace frees e's start slot if e is done with it, and keeps e queued exactly while
// it has something to start.
func (l *Lifecycle[K]) pace(e *entry[K], now time.Time) {
	r := e.run
	if due.HasCome(e.slotUntil, now) || !r.has((*unit[K]).needsSlot) {
		l.pacer.freeSlot(&e.ticket)
	}
	rank, hasDueRetry := r.dueRetryRank(now)
	switch {
	case r.isEnding() || !e.desired:
		l.pacer.unqueue(&e.ticket)
	case hasDueRetry:
		l.pacer.queueRetry(e, &e.ticket, rank)
	case !r.admitted && !e.steps.blocksRun():
		l.pacer.queueFirstAttempt(e, &e.ticket)
	default:
		l.pacer.unqueue(&e.ticket)
	}
}

// admitStarts hands free start slots to queued keys, and starts them.
func (l *Lifecycle[K]) admitStarts() {
	for {
		e := l.pacer.grantSlot()
		if e == nil {
			return
		}
		now := time.Now()
		e.run.admitted = true
		for i := range e.run.units {
			if u := &e.run.units[i]; u.isRetryDue(now) {
				u.on(admitted)
				u.retryAt = time.Time{}
			}
		}
		l.reconcile(e)
	}
}

// dueRetryRank returns the lowest rank among the units whose retry is due, and whether there is one.
func (r *run[K]) dueRetryRank(now time.Time) (rank backoff.Backoff, found bool) {
	rank = backoff.Longest
	for i := range r.units {
		if u := &r.units[i]; u.isRetryDue(now) {
			rank = min(rank, u.backoff)
			found = true
		}
	}
	return rank, found
}

// isRetryDue reports whether u's next start waits only for a slot.
func (u *unit[K]) isRetryDue(now time.Time) bool {
	return u.state == backingOff && due.HasCome(u.retryAt, now)
}

// needsSlot reports whether u's Start is running, and has not given up its slot.
func (u *unit[K]) needsSlot() bool { return u.isStarting() && !u.scope.yielded }
