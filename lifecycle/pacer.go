package lifecycle

import (
	"container/list"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/due"
)

// slotTime is the longest that one key holds a start slot.
const slotTime = 250 * time.Millisecond

// Every fairShare-th slot goes to a retry that has waited for longer than overdue,
// so that none starves.
const fairShare, overdue = 4, 30 * time.Second

// A pacer limits how many keys begin something at once. It has a queue for each number
// of failures in a row, and serves the lowest first. First attempts join the front of
// theirs, so a healthy newcomer never waits behind a crowd of hung keys.
type pacer[K comparable] struct {
	slots    int
	slotTime time.Duration // after which a slow call frees its slot, and goes on

	queues [backoff.Longest + 1]list.List // of waiter[K]
	taken  int
	served int
}

type waiter[K comparable] struct {
	entry *entry[K]
	turn  *turn
	rank  backoff.Backoff
}

// A turn is a key's place in a pacer.
type turn struct {
	queued    *list.Element
	slotUntil time.Time // zero without a slot
}

// queueFirst queues a first attempt, unless the key is queued already.
func (p *pacer[K]) queueFirst(e *entry[K], t *turn) {
	if t.queued == nil {
		t.queued = p.queues[0].PushFront(waiter[K]{e, t, 0})
	}
}

// queueRetry queues a retry, or moves it to the queue of its rank.
func (p *pacer[K]) queueRetry(e *entry[K], t *turn, rank backoff.Backoff) {
	if t.queued == nil || t.queued.Value.(waiter[K]).rank != rank {
		p.unqueue(t)
		t.queued = p.queues[rank].PushBack(waiter[K]{e, t, rank})
	}
}

func (p *pacer[K]) unqueue(t *turn) {
	if t.queued != nil {
		p.queues[t.queued.Value.(waiter[K]).rank].Remove(t.queued)
		t.queued = nil
	}
}

func (p *pacer[K]) free(t *turn) {
	if !t.slotUntil.IsZero() {
		t.slotUntil = time.Time{}
		p.taken--
	}
}

// next gives a slot to the key whose turn it is. It returns nil if there is no such key,
// or no slot.
func (p *pacer[K]) next() *entry[K] {
	if p.taken >= p.slots {
		return nil
	}
	var best waiter[K]
	for rank := range p.queues {
		if p.queues[rank].Len() == 0 {
			continue
		}
		w := p.queues[rank].Front().Value.(waiter[K])
		if best.entry == nil || p.served%fairShare == 0 && w.starvesBehind(best) {
			best = w
		}
	}
	if best.entry == nil {
		return nil
	}
	p.unqueue(best.turn)
	p.free(best.turn)
	p.served++
	p.taken++
	best.turn.slotUntil = time.Now().Add(p.slotTime)
	return best.entry
}

func (w waiter[K]) starvesBehind(other waiter[K]) bool {
	dueAt := w.entry.state.NextRetry
	return time.Since(dueAt) > overdue && (other.rank == 0 || dueAt.Before(other.entry.state.NextRetry))
}

// pace frees e's start slot if it is done with it, and keeps e queued exactly while
// it has something to start.
func (l *Lifecycle[K]) pace(e *entry[K], now time.Time) {
	r, p := e.run, &l.pacer
	if due.HasCome(e.slotUntil, now) || !r.has((*unit[K]).needsSlot) {
		p.free(&e.turn)
	}
	retries, rank := false, backoff.Longest
	for i := range r.units {
		if u := &r.units[i]; u.retryDue(now) {
			retries, rank = true, min(rank, u.backoff)
		}
	}
	switch {
	case r.cause != 0 || !e.desired:
		p.unqueue(&e.turn)
	case retries:
		p.queueRetry(e, &e.turn, rank)
	case !r.admitted && !e.steps.blocksRun():
		p.queueFirst(e, &e.turn)
	default:
		p.unqueue(&e.turn)
	}
}

// admit hands free start slots to queued keys.
func (l *Lifecycle[K]) admit() {
	for e := l.pacer.next(); e != nil; e = l.pacer.next() {
		now := time.Now()
		e.run.admitted = true
		for i := range e.run.units {
			if u := &e.run.units[i]; u.retryDue(now) {
				u.on(admitted)
				u.retryAt = time.Time{}
			}
		}
		l.reconcile(e)
	}
}

func (u *unit[K]) retryDue(now time.Time) bool {
	return u.step == backingOff && due.HasCome(u.retryAt, now)
}

func (u *unit[K]) needsSlot() bool { return u.starting() && !u.scope.yielded }
