package events

import (
	"container/list"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A recorder holds 1,000 Events and drops the rest. perSecond is the default rate of the client
	// behind it, so it holds little more than burst.
	perSecond, burst = 5, 100
	// reserve is the part of burst that is kept for urgent Events.
	reserve = burst / 2
	// sparePatience is how long a spare Event may wait.
	sparePatience = time.Minute
	// longBacklog is the length past which the Events of a key that has stopped are dropped.
	longBacklog = 1000
)

// A priority says which Events go first.
type priority int

const (
	urgent  priority = iota // a new Warning
	routine                 // a repeated Warning, a recovery or a drain
	spare                   // a start without trouble, of which a boot has one for each key
	priorities
)

// An event is an Event that is to be recorded.
type event[K comparable] struct {
	notice
	key K

	priority priority
	addedAt  time.Time
	place    *list.Element // nil once it has left the backlog
}

func (e *event[K]) isWaiting() bool { return e != nil && e.place != nil }

func (e *event[K]) isRepeat() bool { return e.isWarning() && e.priority != urgent }

// A backlog holds the Events that a recorder could not yet take.
type backlog[K comparable] struct {
	lines   [priorities]list.List // of *event[K], oldest first
	limiter *rate.Limiter
}

func newBacklog[K comparable]() *backlog[K] {
	return &backlog[K]{limiter: rate.NewLimiter(perSecond, burst)}
}

func (b *backlog[K]) add(e *event[K], priority priority) *event[K] {
	e.priority = priority
	e.addedAt = time.Now()
	e.place = b.lines[priority].PushBack(e)
	return e
}

// remove does nothing unless e is waiting.
func (b *backlog[K]) remove(e *event[K]) {
	if e.isWaiting() {
		b.lines[e.priority].Remove(e.place)
		e.place = nil
	}
}

func (b *backlog[K]) clear() {
	for priority := range priorities {
		for e := b.first(priority); e != nil; e = b.first(priority) {
			b.remove(e)
		}
	}
}

func (b *backlog[K]) isLong() bool {
	return b.lines[urgent].Len()+b.lines[routine].Len()+b.lines[spare].Len() > longBacklog
}

func (b *backlog[K]) first(priority priority) *event[K] {
	if place := b.lines[priority].Front(); place != nil {
		return place.Value.(*event[K])
	}
	return nil
}

// take returns the next Event if the rate allows, or else when to ask again. That is zero if no
// Event waits.
func (b *backlog[K]) take(now time.Time) (*event[K], time.Time) {
	for e := b.first(spare); e != nil && now.Sub(e.addedAt) > sparePatience; e = b.first(spare) {
		b.remove(e)
	}
	for priority := range priorities {
		e := b.first(priority)
		if e == nil {
			continue
		}
		mustLeaveReserve := priority != urgent && b.limiter.TokensAt(now) < reserve+1
		if mustLeaveReserve || !b.limiter.AllowN(now, 1) {
			return nil, now.Add(time.Second / perSecond)
		}
		b.remove(e)
		return e, time.Time{}
	}
	return nil, time.Time{}
}
