package events

import (
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// repeatEvery is half of the time for which the API server keeps an Event by default.
const repeatEvery = 30 * time.Minute

// A book decides which changes of the keys get an Event. Its owner locks it.
type book[K comparable] struct {
	keys     map[K]*page[K]
	departed problems.Departed[K, damping]
	alarms   due.Queue[*page[K], time.Time]
	backlog  *backlog[K]
}

// A page is what a book knows of one run of a key.
type page[K comparable] struct {
	key  K
	now  notice // is the latest
	told string // the reason of the last Event
	// hasCrashed says that it failed while it ran. Its next start then shows nothing until it has lasted.
	hasCrashed bool
	damping

	// A key has at most one Event of each type in the backlog, so it cannot crowd others out.
	warning, normal *event[K]
	alarm           *due.Entry[*page[K], time.Time] // when now is told if it has not changed; may be nil
}

// damping outlasts a run.
type damping struct {
	damper   problems.Damper
	starts   problems.Allowance
	warnedAt time.Time
}

func newBook[K comparable]() *book[K] {
	return &book[K]{keys: map[K]*page[K]{}, backlog: newBacklog[K]()}
}

// note takes a key's present state.
func (b *book[K]) note(key K, n notice) {
	p := b.keys[key]
	if p == nil {
		p = &page[K]{key: key, damping: b.departed.Take(key)}
		b.keys[key] = p
	}
	p.now = n
	p.hasCrashed = p.hasCrashed || n.isCrash
	b.setAlarm(p, time.Time{})

	switch {
	case n.reason != served:
		b.noteTrouble(p)
	case p.hasCrashed:
		b.setAlarm(p, time.Now().Add(backoff.Stable))
	default:
		b.noteServed(p)
	}
}

// noteTrouble also takes a drain.
func (b *book[K]) noteTrouble(p *page[K]) {
	if p.now.reason != p.told {
		p.damper.Healed()
	}
	isNews := p.damper.Failed(p.now.reason, p.now.err)
	switch {
	case isNews && p.now.isWarning():
		b.warn(p, urgent)
	case isNews:
		b.inform(p, routine)
	case p.now.isWarning():
		b.setAlarm(p, due.Latest(p.warnedAt.Add(repeatEvery), time.Now()))
	}
}

func (b *book[K]) noteServed(p *page[K]) {
	p.hasCrashed = false
	p.damper.Healed()
	switch {
	case p.told == served:
	case p.told != "":
		b.inform(p, routine)
	case p.starts.Take():
		b.inform(p, spare)
	default:
		p.told = served
	}
}

// inform adds a Normal Event, in place of one that is waiting.
func (b *book[K]) inform(p *page[K], priority priority) {
	p.told = p.now.reason
	b.backlog.remove(p.normal)
	p.normal = b.backlog.add(&event[K]{key: p.key, notice: p.now}, priority)
}

// warn adds a Warning, in place of any Event that is waiting.
func (b *book[K]) warn(p *page[K], priority priority) {
	p.told = p.now.reason
	p.warnedAt = time.Now()
	b.setAlarm(p, p.warnedAt.Add(repeatEvery))
	b.backlog.remove(p.normal)
	if p.warning.isWaiting() && p.warning.priority <= priority {
		p.warning.notice = p.now // it keeps its turn
		return
	}
	b.backlog.remove(p.warning)
	p.warning = b.backlog.add(&event[K]{key: p.key, notice: p.now}, priority)
}

// warnAgain adds a Warning for each key that is in trouble.
func (b *book[K]) warnAgain() {
	for _, p := range b.keys {
		if p.now.isWarning() {
			b.warn(p, urgent)
		}
	}
}

// setAlarm clears it for the zero time.
func (b *book[K]) setAlarm(p *page[K], at time.Time) {
	if p.alarm != nil {
		b.alarms.Remove(p.alarm)
		p.alarm = nil
	}
	if !at.IsZero() {
		p.alarm = b.alarms.Add(p, at)
	}
}

// forget follows a key's stop. What it has been through is still recorded, unless the backlog is
// long, because keys that come and go would otherwise make it grow without end.
func (b *book[K]) forget(key K) {
	p := b.keys[key]
	if p == nil {
		return
	}
	delete(b.keys, key)
	b.setAlarm(p, time.Time{})
	p.damper.Healed()
	b.departed.Put(key, p.damping)

	isLong := b.backlog.isLong()
	if isLong {
		b.backlog.remove(p.warning)
	}
	if isLong || p.told == served { // it might come after a Warning of the next run
		b.backlog.remove(p.normal)
	}
}

// take returns an Event that is due, or else when one will be. That is zero if there is none.
func (b *book[K]) take(now time.Time) (e *event[K], next time.Time) {
	for first := b.alarms.First(); first != nil && due.HasCome(first.At, now); first = b.alarms.First() {
		p := first.Value
		b.setAlarm(p, time.Time{})
		if p.now.isWarning() {
			b.warn(p, routine)
		} else {
			b.noteServed(p)
		}
	}
	e, next = b.backlog.take(now)
	if first := b.alarms.First(); first != nil {
		next = due.Earliest(next, first.At)
	}
	return e, next
}
