package events

import (
	"cmp"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// repeatEvery is half of the time for which the API server keeps an Event by default.
const repeatEvery = 30 * time.Minute

// A book decides which changes of the keys get an Event. Its owner locks it.
type book[K comparable] struct {
	keys    map[K]*page[K]
	repeats due.Queue[*page[K], time.Time]
	backlog *backlog[K]
}

// A page is what a book knows of one key.
type page[K comparable] struct {
	key     K
	version string
	now     notice // says what is true
	told    string // the reason of the last Event
	damper  problems.Damper

	// A key has at most one Event of each type in the backlog, so it cannot crowd others out.
	warning, normal *event[K]
	repeat          *due.Entry[*page[K], time.Time] // nil unless it has had a Warning of late
}

func newBook[K comparable]() *book[K] {
	return &book[K]{keys: map[K]*page[K]{}, backlog: newBacklog[K]()}
}

// note takes a key's present state.
func (b *book[K]) note(key K, version string, n notice) {
	p := b.keys[key]
	if p == nil {
		p = &page[K]{key: key}
		b.keys[key] = p
	}
	p.version = cmp.Or(p.version, version)
	p.now = n
	if n.reason == "" {
		return
	}
	if n.reason != p.told {
		p.damper.Healed()
	}

	switch {
	case n.reason == served && p.told == served:
	case n.reason == served && p.told == "":
		b.tell(p, spare)
	case n.reason == served:
		b.tell(p, routine)
	case p.damper.Failed(n.kind):
		b.tell(p, priorityOf(n))
	case n.isWarning() && p.repeat == nil: // the damper must not hide a problem that has come to stay
		b.repeatLater(p)
	}
}

func priorityOf(n notice) priority {
	if n.isWarning() {
		return urgent
	}
	return routine
}

// tell adds an Event about what is true now. That takes the place of one of the same type that is
// waiting, and a Warning also outdates a Normal one.
func (b *book[K]) tell(p *page[K], priority priority) {
	p.told = p.now.reason
	b.backlog.remove(p.normal)
	p.normal = nil
	if !p.now.isWarning() {
		p.normal = b.backlog.add(p.event(), priority)
		return
	}
	b.repeatLater(p)
	if p.warning.isWaiting() && p.warning.priority <= priority {
		p.warning.notice = p.now // it keeps its turn
		return
	}
	b.backlog.remove(p.warning)
	p.warning = b.backlog.add(p.event(), priority)
}

func (p *page[K]) event() *event[K] { return &event[K]{key: p.key, version: p.version, notice: p.now} }

func (b *book[K]) repeatLater(p *page[K]) {
	b.stopRepeating(p)
	p.repeat = b.repeats.Add(p, time.Now().Add(repeatEvery))
}

func (b *book[K]) stopRepeating(p *page[K]) {
	if p.repeat != nil {
		b.repeats.Remove(p.repeat)
		p.repeat = nil
	}
}

// forget follows a key's stop. Its Events are still recorded, unless the backlog is long, because
// keys that come and go would otherwise make it grow without end.
func (b *book[K]) forget(key K) {
	p := b.keys[key]
	if p == nil {
		return
	}
	delete(b.keys, key)
	b.stopRepeating(p)
	if b.backlog.isLong() {
		b.backlog.remove(p.warning)
		b.backlog.remove(p.normal)
	}
}

// take returns an Event that is due, or else when one will be. That is zero if there is none.
func (b *book[K]) take(now time.Time) (e *event[K], next time.Time) {
	for first := b.repeats.First(); first != nil && due.HasCome(first.At, now); first = b.repeats.First() {
		p := first.Value
		b.stopRepeating(p)
		if p.now.isWarning() {
			b.tell(p, routine)
		}
	}
	e, next = b.backlog.take(now)
	if first := b.repeats.First(); first != nil {
		next = due.Earliest(next, first.At)
	}
	return e, next
}
