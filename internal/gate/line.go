package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/due"
)

// A line is a semaphore that requests which hang cannot shut. A place in it may expire, and
// a full line that has not moved for a while admits one more request all the same.
type line struct {
	stall time.Duration // how long a full line stands still before it admits one more

	mu       sync.Mutex
	width    int // the number of places
	waiters  waiters
	holders  []*place    // in the order of admission
	movedAt  time.Time   // when a request last started or passed
	passedAt time.Time   // when a request last passed
	timer    *time.Timer // runs only while there are waiters
}

// A place is one request's position in one line, whose lock guards it. The request first waits, is
// then admitted, starts once every line has admitted it, and at last passes or leaves.
//
// A request has a nil place in a line that it skips, so the methods do nothing for nil.
type place struct {
	line      *line
	request   *Request
	stopWait  func()        // takes it out of the waiters; nil unless it waits
	admitted  chan struct{} // closed when it becomes a holder
	startedAt time.Time     // zero while the request waits in another line
	expiresAt time.Time     // zero for never
}

// enter blocks until the line admits r, or ctx ends. If r has to wait, onWait is called first.
func (l *line) enter(ctx context.Context, r *Request, onWait func()) (*place, error) {
	p := &place{line: l, request: r, admitted: make(chan struct{})}
	l.change(func() { p.stopWait = l.waiters.add(p) })
	select {
	case <-p.admitted:
		return p, nil
	default:
		onWait()
	}
	select {
	case <-p.admitted:
		return p, nil
	case <-ctx.Done():
		p.leave()
		return nil, ctx.Err()
	}
}

// setWidth changes the number of places. A line that narrows keeps the holders that it has.
func (l *line) setWidth(width int) {
	l.change(func() { l.width = width })
}

// change calls f under the lock. It then drops the places that have expired, and admits as many
// waiters as it can.
func (l *line) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	now := time.Now()
	l.holders = slices.DeleteFunc(l.holders, func(p *place) bool { return due.HasCome(p.expiresAt, now) })
	for !l.waiters.isEmpty() {
		isFull := len(l.holders) >= l.width
		if isFull && !due.HasCome(l.stallsAt(), now) {
			break
		}
		l.admit(l.waiters.next(isFull))
	}
	l.setTimer(now)
}

// admit makes the waiter p a holder. l.mu is held.
func (l *line) admit(p *place) {
	p.stopWait()
	p.stopWait = nil
	l.holders = append(l.holders, p)
	close(p.admitted)
}

// stallsAt returns when a full line counts as stalled. That is never, or zero, while the newest
// holder still waits in another line, because then it is that line which stands still. l.mu is
// held.
func (l *line) stallsAt() time.Time {
	if l.holders[len(l.holders)-1].startedAt.IsZero() {
		return time.Time{}
	}
	return l.movedAt.Add(l.stall)
}

// setTimer arranges a call of change for when the line stalls or a place expires. l.mu is held.
func (l *line) setTimer(now time.Time) {
	var next time.Time
	if !l.waiters.isEmpty() {
		next = l.stallsAt()
		for _, p := range l.holders {
			next = due.Earliest(next, p.expiresAt)
		}
	}
	switch {
	case !next.IsZero() && l.timer == nil:
		l.timer = time.AfterFunc(next.Sub(now), func() { l.change(func() {}) })
	case !next.IsZero():
		l.timer.Reset(next.Sub(now))
	case l.timer != nil:
		l.timer.Stop()
	}
}

// start records that every line has admitted the request. The place expires after lifetime, unless
// that is zero.
func (p *place) start(lifetime time.Duration) {
	if p == nil {
		return
	}
	p.line.change(func() {
		p.startedAt = time.Now()
		p.line.movedAt = p.startedAt
		if lifetime > 0 {
			p.expiresAt = p.startedAt.Add(lifetime)
		}
	})
}

// keep makes the place last until it is left. One that has expired is taken again, whether
// or not there is room.
func (p *place) keep() {
	if p == nil {
		return
	}
	l := p.line
	l.change(func() {
		p.expiresAt = time.Time{}
		if !slices.Contains(l.holders, p) {
			p.startedAt = time.Now()
			l.holders = append(l.holders, p)
		}
	})
}

// pass gives the place up because the request has got through what the line stands for, such as the
// rate limiter. That is first in, first out. So the requests that started well before lose their
// places too, and the others have made progress.
func (p *place) pass() {
	if p == nil {
		return
	}
	l := p.line
	l.change(func() {
		if !slices.Contains(l.holders, p) {
			return
		}
		l.movedAt = time.Now()
		l.passedAt = l.movedAt
		isThrough := func(other *place) bool { return other == p || other.startedWellBefore(p) }
		l.holders = slices.DeleteFunc(l.holders, isThrough)
		for _, other := range l.holders {
			other.request.Pulse.Beat()
		}
	})
}

// isMoving reports whether p is still held, and others have passed since it started.
func (p *place) isMoving() bool {
	if p == nil {
		return false
	}
	p.line.mu.Lock()
	defer p.line.mu.Unlock()
	return p.line.passedAt.After(p.startedAt) && slices.Contains(p.line.holders, p)
}

// startedWellBefore reports whether p started at least stallTime before other. Requests that start
// closer together overtake each other all the time. Those keep their places, so that no more of
// them dial at once than the line is wide.
func (p *place) startedWellBefore(other *place) bool {
	return !p.startedAt.IsZero() && other.startedAt.Sub(p.startedAt) >= stallTime
}

// leave gives up the place, or the wait for it.
func (p *place) leave() {
	if p == nil {
		return
	}
	l := p.line
	l.change(func() {
		if p.stopWait != nil {
			p.stopWait()
			p.stopWait = nil
		}
		l.holders = slices.DeleteFunc(l.holders, func(other *place) bool { return other == p })
	})
}
