package events

import (
	"container/list"
	"time"

	"golang.org/x/time/rate"
)

const (
	// perSecond and burst limit the Events that a recorder is given. A recorder holds 1,000 Events
	// and drops the rest. perSecond is the default rate of the client behind it, so the recorder
	// never has to hold much more than burst.
	perSecond = 5
	burst     = 100
	// reserve is the part of burst that is kept for urgent Events.
	reserve = burst / 2
	// optionalTTL is how long an optional Event may wait before it is dropped.
	optionalTTL = time.Minute
	// longBacklog is the length past which the Events of a key that has stopped are dropped.
	longBacklog = 1000
)

// A priority says which Events go first. The lowest value does.
type priority int

const (
	urgent   priority = iota // a new Warning
	routine                  // a repeated Warning, a recovery or a drain
	optional                 // a start without trouble, of which a boot has one for each key
	priorityCount
)

// An event is a Kubernetes Event that has yet to be recorded.
type event[K comparable] struct {
	notice
	key K

	priority priority
	addedAt  time.Time
	element  *list.Element // nil once the event has left the backlog
}

// isWaiting reports whether e is in the backlog. It is false for nil.
func (e *event[K]) isWaiting() bool { return e != nil && e.element != nil }

// isRepeat reports whether e is a Warning that only says that a problem is still there.
func (e *event[K]) isRepeat() bool { return e.isWarning() && e.priority != urgent }

// A backlog holds the Events that wait for the rate limit. It is not safe for concurrent use.
type backlog[K comparable] struct {
	queues  [priorityCount]list.List // of *event[K], oldest first
	limiter *rate.Limiter
}

func newBacklog[K comparable]() *backlog[K] {
	return &backlog[K]{limiter: rate.NewLimiter(perSecond, burst)}
}

// add puts a new event behind the others of its priority, and returns it.
func (b *backlog[K]) add(key K, n notice, priority priority) *event[K] {
	e := &event[K]{key: key, notice: n, priority: priority, addedAt: time.Now()}
	e.element = b.queues[priority].PushBack(e)
	return e
}

// remove takes e out of the backlog. It does nothing if e is nil or has already left.
func (b *backlog[K]) remove(e *event[K]) {
	if e.isWaiting() {
		b.queues[e.priority].Remove(e.element)
		e.element = nil
	}
}

func (b *backlog[K]) clear() {
	for b.next() != nil {
		b.remove(b.next())
	}
}

func (b *backlog[K]) isLong() bool {
	return b.queues[urgent].Len()+b.queues[routine].Len()+b.queues[optional].Len() > longBacklog
}

// oldest returns the event of one priority that has waited longest, or nil if there is none.
func (b *backlog[K]) oldest(priority priority) *event[K] {
	element := b.queues[priority].Front()
	if element == nil {
		return nil
	}
	return element.Value.(*event[K])
}

// next returns the event that goes first, or nil if the backlog is empty.
func (b *backlog[K]) next() *event[K] {
	for priority := range priorityCount {
		if e := b.oldest(priority); e != nil {
			return e
		}
	}
	return nil
}

// take removes and returns the next event if the rate limit allows. Otherwise it returns when to
// ask again, which is zero if the backlog is empty.
func (b *backlog[K]) take(now time.Time) (e *event[K], retryAt time.Time) {
	b.dropExpired(now)
	e = b.next()
	if e == nil {
		return nil, time.Time{}
	}
	if !b.takeToken(e.priority, now) {
		return nil, now.Add(time.Second / perSecond)
	}
	b.remove(e)
	return e, time.Time{}
}

// takeToken reports whether the limiter had a token for an event. Only an urgent event may take
// one from the reserve.
func (b *backlog[K]) takeToken(priority priority, now time.Time) bool {
	if priority != urgent && b.limiter.TokensAt(now) < reserve+1 {
		return false
	}
	return b.limiter.AllowN(now, 1)
}

// dropExpired removes the optional events that have waited for longer than optionalTTL.
func (b *backlog[K]) dropExpired(now time.Time) {
	for {
		e := b.oldest(optional)
		if e == nil || now.Sub(e.addedAt) <= optionalTTL {
			return
		}
		b.remove(e)
	}
}
