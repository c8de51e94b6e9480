// Package scheduler admits the lists and watches of many keys, a few at a time.
package scheduler

import (
	"container/heap"
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// Requests are admitted freely up to usualInFlight, and beyond that one each
	// probeEvery. So there is always room for a newcomer beside lists that hang,
	// until those are hungAfter old and stop counting.
	mostInFlight  = 64
	usualInFlight = 48
	probeEvery    = 250 * time.Millisecond
	hungAfter     = 2500 * time.Millisecond

	// How many lists may wait in the rate limiter of a client that does not say
	// when it sends them: a second's worth, within these bounds.
	fewestUntraced, mostUntraced = 8, 24

	// Each failure in a row lets others go first for this long.
	penalty = 30 * time.Second
)

// A Scheduler admits requests, so that thousands of loops neither flood the
// server nor pile up in the client's rate limiter, where a request that is
// cancelled still costs its token. The zero value is ready to use, and has no
// goroutine or timer while nothing waits.
//
// A list in the limiter must keep its place, and one that hangs at the server
// must not. A real transport tells them apart through httptrace. Without that
// there is one sign: the limiter is first in, first out, so a list that a later
// one has overtaken is not in it. While no list makes progress, more are let in
// to find out.
//
// Only one request at a time looks for a connection, because each that finds the
// HTTP/2 connections full dials a new one.
type Scheduler struct {
	mu       sync.Mutex
	lanes    [lanes]line
	lastLane int
	serial   uint64
	inFlight []*Ticket // without those that hang
	timer    *time.Timer

	traced       bool   // some request has fired a trace hook
	host         string // that the first was for
	severalHosts bool
	admittedAt   time.Time
	newestKey    uint64           // that was ever admitted; its lists are probes at once
	progressAt   time.Time        // when a list last left the limiter
	gaps         [2]time.Duration // between the last such times, while lists waited
	rate         float64          // such lists in about the last second
}

// Lanes take turns, so that each sort of work goes on beside a flood of another.
const (
	newKeys = iota
	watches
	repairs // relists, kinds that were added late, and retries
	followUps
	lanes
)

// Admit blocks until it is r's turn, or ctx ends. If that is not at once, it calls
// queued, and afterwards the function that this returns. The caller must call Done.
func (s *Scheduler) Admit(ctx context.Context, r Request, queued func() (over func())) (*Ticket, error) {
	t := &Ticket{Request: r, scheduler: s, lane: repairs, admitted: make(chan struct{})}
	t.dueAt = time.Now().Add(time.Duration(min(r.Failures, 8)) * penalty)
	switch {
	case r.FollowsList:
		t.lane = followUps
	case r.Added != 0 && r.Failures == 0:
		t.lane = newKeys
	case r.Watch:
		t.lane = watches
	}
	s.mu.Lock()
	s.serial++
	t.serial = s.serial
	heap.Push(&s.lanes[t.lane], t)
	s.admit(false)
	waits := t.index >= 0
	s.mu.Unlock()
	if !waits {
		return t, nil
	}
	defer queued()()
	select {
	case <-t.admitted:
		return t, nil
	case <-ctx.Done():
		t.Done(false)
		return nil, ctx.Err()
	}
}

// leftLimiter also concludes that the lists before t have.
func (s *Scheduler) leftLimiter(t *Ticket) {
	if t.phase != unsent {
		return
	}
	now := time.Now()
	s.gaps = [2]time.Duration{s.gaps[1], min(now.Sub(latest(s.progressAt, t.since)), 10*time.Second)}
	s.rate = s.rate*math.Exp(-now.Sub(s.progressAt).Seconds()) + 1
	s.progressAt = now
	for _, earlier := range s.inFlight {
		if earlier.phase == unsent && t.since.Sub(earlier.since) >= time.Millisecond { // closer ones race to the limiter
			earlier.phase, earlier.since = sent, now
		}
	}
}

// gap is the limiter's pace. One slow answer is not a pace.
func (s *Scheduler) gap() time.Duration { return min(s.gaps[0], s.gaps[1]) }

// admit lets in all that there is room for. handedOn says that a request has just
// been answered, whose place may be taken even beyond usualInFlight.
func (s *Scheduler) admit(handedOn bool) {
	c := clock{now: time.Now()}
	for {
		r := s.room(&c, handedOn)
		t := s.next(r, c.now)
		if t == nil {
			break
		}
		heap.Pop(&s.lanes[t.lane])
		if t.since = c.now; t.Added != math.MaxUint64 { // which is no key
			s.newestKey = max(s.newestKey, t.Added)
		}
		switch {
		case t.Watch && s.traced:
			t.phase = searching
		case t.Watch:
			t.phase = sent
		}
		if !t.FollowsList {
			s.admittedAt, s.lastLane, handedOn = c.now, t.lane, false
		}
		s.inFlight = append(s.inFlight, t)
		close(t.admitted)
	}
	waiting := slices.ContainsFunc(s.lanes[:], func(l line) bool { return len(l) > 0 })
	switch {
	case waiting && s.timer == nil:
		s.timer = time.AfterFunc(c.wait(), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.admit(false)
		})
	case waiting:
		s.timer.Reset(c.wait())
	case s.timer != nil:
		s.timer.Stop()
	}
}

// room says which sorts of request may go now.
type room struct{ place, connection, tracedList, untracedList, newestKey bool }

func (s *Scheduler) room(c *clock, handedOn bool) room {
	s.inFlight = slices.DeleteFunc(s.inFlight, func(t *Ticket) bool { return t.phase != unsent && c.passed(t.since.Add(hungAfter)) })
	var (
		places                      int
		searchers, traced, untraced crowd
	)
	for _, t := range s.inFlight {
		switch {
		case t.phase == searching:
			searchers.add(t)
		case t.phase == unsent && s.traced && !t.Opaque:
			traced.add(t)
		case t.phase == unsent:
			untraced.add(t)
		}
		if t.phase == unsent && c.passed(latest(t.since, s.progressAt).Add(max(hungAfter, 3*s.gap()))) {
			continue // nothing will ever say whether it hangs, unless a probe has room
		}
		if !t.FollowsList {
			places++
		}
	}
	// While nothing comes out of the limiter, probes go in, more slowly than
	// client-go's default limit lets them out.
	fits := func(limited crowd, width int, probeEvery time.Duration) bool {
		return limited.size < width || c.passed(latest(limited.newest, s.progressAt).Add(max(probeEvery, 3*s.gap())))
	}
	// With one server, nothing could get past a slow dial anyway. With several, dials
	// that hang, as to a cluster that is down, hold the others ever more briefly.
	dialTime, tracedProbe := hungAfter, min(probeEvery*time.Duration(traced.size), hungAfter)
	if s.severalHosts { // which share no limiter either
		tracedProbe = probeEvery
		dialTime = probeEvery / time.Duration(max(searchers.size, 1))
	}
	return room{
		place:        places < usualInFlight || places < mostInFlight && (handedOn || c.passed(s.admittedAt.Add(probeEvery))),
		connection:   searchers.size == 0 || c.passed(searchers.newest.Add(dialTime)),
		newestKey:    untraced.size > 0 && c.passed(latest(untraced.oldest, s.progressAt).Add(max(probeEvery, 3*s.gap()))),
		tracedList:   fits(traced, 1, tracedProbe),
		untracedList: fits(untraced, min(max(int(s.rate), fewestUntraced), mostUntraced), probeEvery),
	}
}

// next returns the request whose turn it is, if there is room for one.
func (s *Scheduler) next(r room, now time.Time) *Ticket {
	for _, lane := range [...]int{followUps, (s.lastLane + 1) % followUps, (s.lastLane + 2) % followUps, s.lastLane} {
		if len(s.lanes[lane]) == 0 {
			continue
		}
		t := s.lanes[lane][0]
		traced := s.traced && !t.Opaque
		switch {
		case lane == repairs && t.dueAt.After(now) && len(s.lanes[newKeys]) > 0:
		case !r.place && !t.FollowsList, !r.connection && !t.Opaque:
		case t.Watch, traced && r.tracedList, !traced && (r.untracedList || r.newestKey && lane == newKeys && t.Added >= s.newestKey):
			return t
		}
	}
	return nil
}

type crowd struct {
	size           int
	oldest, newest time.Time
}

func (c *crowd) add(t *Ticket) {
	if c.size++; c.size == 1 || t.since.Before(c.oldest) {
		c.oldest = t.since
	}
	c.newest = latest(c.newest, t.since)
}

// A clock remembers the earliest time that it was asked about and has not reached,
// which is when the answers may change.
type clock struct{ now, next time.Time }

func (c *clock) passed(t time.Time) bool {
	if t.After(c.now) && (c.next.IsZero() || t.Before(c.next)) {
		c.next = t
	}
	return !t.After(c.now)
}

func (c *clock) wait() time.Duration {
	if c.next.IsZero() {
		return probeEvery
	}
	return c.next.Sub(c.now)
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
