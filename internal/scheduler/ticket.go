package scheduler

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

// A Request is what the Scheduler needs to know of one.
type Request struct {
	// Added is set for the first attempt of a new key. The greatest goes first.
	Added uint64
	// Failures counts the attempts that have failed in a row.
	Failures int
	// Watch says that the request skips the client's rate limiter.
	Watch bool
	// Opaque says that the caller cannot trace the request, or several.
	Opaque bool
	// FollowsList marks a watch that needs no place of its own.
	FollowsList bool
}

// A Ticket is a request's place. The Scheduler's lock guards it.
type Ticket struct {
	Request
	scheduler *Scheduler
	serial    uint64
	dueAt     time.Time // its place in a lane other than newKeys
	lane      int
	index     int // in that lane, or -1
	admitted  chan struct{}
	phase     phase
	traced    bool
	since     time.Time
}

type phase uint8

const (
	unsent    phase = iota // perhaps in the rate limiter
	searching              // for a connection
	sent
	done
)

// Done gives the place up. answered is false for a request that was cancelled.
func (t *Ticket) Done(answered bool) {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.index >= 0 {
		heap.Remove(&s.lanes[t.lane], t.index)
	} else if answered {
		s.leftLimiter(t)
	}
	t.phase = done
	i := slices.Index(s.inFlight, t)
	if i >= 0 {
		s.inFlight = slices.Delete(s.inFlight, i, i+1)
	}
	s.admit(i >= 0 && answered && !t.FollowsList)
}

// Traced records that the request looks for a connection to host or, if that is
// empty, has one.
func (t *Ticket) Traced(host string) {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	s.host = cmp.Or(s.host, host)
	s.severalHosts = s.severalHosts || host != "" && host != s.host
	if s.traced, t.traced = true, true; t.phase != done {
		if s.leftLimiter(t); t.phase == unsent { // client-go's own retries must not keep a place for longer
			t.since = time.Now()
		}
		if t.phase = searching; host == "" {
			t.phase = sent
		}
		s.admit(false)
	}
}

// NextPage keeps the place for a list's next request.
func (t *Ticket) NextPage() {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leftLimiter(t)
	t.phase, t.since = unsent, time.Now()
	s.admit(false)
}

// IsUnsent reports whether the request has shown no sign of looking for a connection.
func (t *Ticket) IsUnsent() bool {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	return !t.traced
}

// MayBeLimited reports whether the signs are that the rate limiter holds the request.
func (t *Ticket) MayBeLimited() bool {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	return t.phase == unsent && t.scheduler.gap() > probeEvery/5
}

// A line is a heap of the tickets that wait in one lane.
type line []*Ticket

func (l line) Len() int { return len(l) }

func (l line) Less(i, j int) bool {
	switch a, b := l[i], l[j]; {
	case a.lane == newKeys && a.Added != b.Added:
		return a.Added > b.Added
	case !a.dueAt.Equal(b.dueAt):
		return a.dueAt.Before(b.dueAt)
	default:
		return a.serial < b.serial
	}
}

func (l line) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].index, l[j].index = i, j
}

func (l *line) Push(x any) {
	x.(*Ticket).index = len(*l)
	*l = append(*l, x.(*Ticket))
}

func (l *line) Pop() any {
	last := len(*l) - 1
	t := (*l)[last]
	t.index, *l = -1, slices.Delete(*l, last, last+1)
	return t
}
