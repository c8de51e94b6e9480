package buildermgr

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/due"
)

const (
	// patience is how long a namespace waits before it takes another's turn, and how
	// long that turn must have lasted.
	patience = time.Minute
	// firstQuantum is how long a namespace's only build is safe from those that have none.
	firstQuantum = 10 * time.Minute
)

// turns shares the builds that may run at once between namespaces. Nothing blocks in it: a
// build takes a ticket, and is woken when that is granted.
type turns struct {
	most, mostEach int

	mu      sync.Mutex
	granted map[*ticket]bool
	// waiting has each line with a ticket that may be granted, those with the fewest builds first.
	waiting due.Queue[*line, load]
}

// A load is how many builds a line has.
type load int

func (n load) Before(other load) bool { return n < other }

// A line is the tickets of one run of one namespace. The lock of turns guards it.
type line struct {
	tickets list.List // It has those that wait, first come first.
	granted int
	place   *due.Entry[*line, load] // It is nil unless the line is in turns.waiting.
	since   time.Time               // It says when the line took that place.
}

// A ticket is one build's turn. The lock of turns guards it.
type ticket struct {
	line    *line
	wake    func()
	quantum time.Duration
	element *list.Element // It is nil unless the ticket waits.

	grantedAt time.Time
	isRevoked bool
	revokedAt time.Time
	cancel    context.CancelFunc // It is nil until the build begins.
}

func newTurns(most, mostEach int) *turns {
	return &turns{most: most, mostEach: mostEach, granted: map[*ticket]bool{}}
}

// take returns a ticket, which must be given to release. wake is called under a lock.
func (t *turns) take(l *line, quantum time.Duration, wake func()) *ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	mine := &ticket{line: l, wake: wake, quantum: quantum}
	mine.element = l.tickets.PushBack(mine)
	if l.place == nil {
		t.requeue(l)
	}
	t.grant()
	return mine
}

// begin reports whether it is mine's turn. If so, cancel is called should it lose that.
func (t *turns) begin(mine *ticket, cancel context.CancelFunc) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.granted[mine] {
		return false
	}
	mine.cancel = cancel
	if mine.isRevoked {
		cancel()
	}
	return true
}

// release gives up a ticket, granted or not, and reports whether it had lost its turn.
func (t *turns) release(mine *ticket) (wasRevoked bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := mine.line
	switch {
	case t.granted[mine]:
		delete(t.granted, mine)
		l.granted--
		t.requeue(l)
	case mine.element != nil:
		l.tickets.Remove(mine.element)
		mine.element = nil
		if l.tickets.Len() == 0 {
			t.requeue(l)
		}
	}
	t.grant()
	return mine.isRevoked
}

// close releases all of a line's tickets, once its builds have returned.
func (t *turns) close(l *line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l.tickets.Init()
	t.requeue(l)
	for other := range t.granted {
		if other.line == l {
			delete(t.granted, other)
		}
	}
	t.grant()
}

// requeue puts l behind the lines that have as many builds, if it can use a turn.
func (t *turns) requeue(l *line) {
	if l.place != nil {
		t.waiting.Remove(l.place)
		l.place = nil
	}
	if l.tickets.Len() > 0 && l.granted < t.mostEach {
		l.place = t.waiting.Add(l, load(l.granted))
		l.since = time.Now()
	}
}

func (t *turns) grant() {
	for len(t.granted) < t.most && t.waiting.Len() > 0 {
		l := t.waiting.First().Value
		next := l.tickets.Remove(l.tickets.Front()).(*ticket)
		next.element = nil
		next.grantedAt = time.Now()
		t.granted[next] = true
		l.granted++
		t.requeue(l)
		next.wake()
	}
}

// makeRoom revokes one turn for l, if l has waited long and a build has had more than its
// share. It reports whether l has tickets that wait, and whether it is starved of any turn.
func (t *turns) makeRoom(l *line) (isWaiting, isStarved bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.place == nil || time.Since(l.since) < patience {
		return l.tickets.Len() > 0, false
	}
	if t.turnsOnTheirWay() >= t.waiting.Len() {
		return true, l.granted == 0
	}
	victim := t.victimFor(l)
	if victim == nil {
		return true, l.granted == 0
	}
	victim.isRevoked = true
	victim.revokedAt = time.Now()
	if victim.cancel != nil {
		victim.cancel()
	}
	return true, false
}

// turnsOnTheirWay counts the builds that were told to stop, but for those that seem never to.
func (t *turns) turnsOnTheirWay() (n int) {
	for other := range t.granted {
		if other.isRevoked && time.Since(other.revokedAt) < firstQuantum {
			n++
		}
	}
	return n
}

// victimFor prefers the namespace with the most builds, and then the build that loses the least.
func (t *turns) victimFor(l *line) (victim *ticket) {
	keeps := map[*line]int{}
	for other := range t.granted {
		if !other.isRevoked {
			keeps[other.line]++
		}
	}
	for other := range t.granted {
		lasted := time.Since(other.grantedAt)
		hasSurplus := keeps[other.line] >= l.granted+2 && lasted >= patience
		hasHadItsTime := l.granted == 0 && lasted >= other.quantum
		isEligible := !other.isRevoked && (hasSurplus || hasHadItsTime)
		if isEligible && (victim == nil || isBetterVictim(other, victim, keeps)) {
			victim = other
		}
	}
	return victim
}

func isBetterVictim(a, b *ticket, keeps map[*line]int) bool {
	if keeps[a.line] != keeps[b.line] {
		return keeps[a.line] > keeps[b.line]
	}
	return a.grantedAt.After(b.grantedAt)
}
