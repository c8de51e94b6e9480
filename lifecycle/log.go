package lifecycle

import (
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

const (
	logBacklog   = 8192 // records, and two more for each key; those for the debug level may take half
	mostRestless = 64   // of those records may be one key's problems coming and going, or one subject's
)

// A logger has a mailbox, because a slog.Handler is user code. Unlike an observer,
// it drops what it cannot keep up with.
type logger[K comparable] struct {
	mailbox[func()]
	out *slog.Logger

	// Guarded by the Lifecycle's lock.
	dropped     int
	mostKeys    int                 // since the backlog was last empty, as all may stop at once
	overflow    map[restless]func() // the latest record of each that has too many in the backlog
	later       due.Queue[*func(), time.Time]
	remindAt    time.Time // zero while nothing is in trouble
	subjects    map[subject]*subjectLog
	hasToldIdle bool // a source has said that it selects no key

	// Used by the mailbox's goroutine alone.
	keys      map[K]*keyLog
	departed  problems.Departed[K, *keyLog]
	observers problems.Damper
}

// A restless is something whose problems may come and go faster than they can be written.
type restless struct {
	queued     *atomic.Int32 // its records in the backlog
	subscriber string
}

func newLogger[K comparable](out *slog.Logger) *logger[K] {
	g := &logger[K]{out: out, overflow: map[restless]func(){}, subjects: map[subject]*subjectLog{}, keys: map[K]*keyLog{}}
	g.receive = func(write func()) { write() }
	return g
}

func (l *Lifecycle[K]) enqueueLog(limit int, write func()) (queued bool) {
	if !l.log.active {
		l.log.mostKeys = 0
	}
	l.log.mostKeys = max(l.log.mostKeys, len(l.entries))
	if size := len(l.log.backlog); size < limit || limit == logBacklog && size < limit+2*l.log.mostKeys {
		post(l, &l.log.mailbox, write)
		return true
	}
	if limit < logBacklog { // probably not enabled, and so not missed
		return false
	}
	l.log.dropped++
	if l.log.dropped == 1 {
		post(l, &l.log.mailbox, l.logDropped)
	}
	return false
}

// enqueueRestless keeps a flood of changes from taking the room of others. Of those that are too
// many it keeps only the latest, so the last word is true.
func (l *Lifecycle[K]) enqueueRestless(r restless, limit int, write func()) {
	writeLatest := func() {
		l.lock()
		latest := l.log.overflow[r]
		delete(l.log.overflow, r)
		l.mu.Unlock()
		latest()
	}
	dequeue := func() {
		r.queued.Add(-1)
		write()
	}
	switch {
	case l.log.overflow[r] != nil:
		l.log.overflow[r] = write
	case r.queued.Load() >= mostRestless:
		if l.enqueueLog(limit, writeLatest) {
			l.log.overflow[r] = write
		}
	case l.enqueueLog(limit, dequeue):
		r.queued.Add(1)
	}
}

// logLater has write called on the mailbox's goroutine after delay. The lock is not held.
func (l *Lifecycle[K]) logLater(delay time.Duration, write func()) {
	l.lock()
	defer l.mu.Unlock()
	l.logLaterLocked(delay, write)
}

func (l *Lifecycle[K]) logLaterLocked(delay time.Duration, write func()) {
	l.log.later.Add(&write, time.Now().Add(delay))
	l.wakeLoop()
}

// logDue enqueues the records whose time has come, and returns when the next one's will.
func (l *Lifecycle[K]) logDue(now time.Time) time.Time {
	if l.log == nil {
		return time.Time{}
	}
	next := l.remind(now)
	for first := l.log.later.First(); first != nil; first = l.log.later.First() {
		if !due.HasCome(first.At, now) {
			return due.Earliest(next, first.At)
		}
		l.log.later.Remove(first)
		l.enqueueLog(logBacklog, *first.Value)
	}
	return next
}

func (l *Lifecycle[K]) logDropped() {
	l.lock()
	count := l.log.dropped
	l.log.dropped = 0
	maps.DeleteFunc(l.log.keys, func(key K, _ *keyLog) bool { return l.entries[key] == nil })
	l.mu.Unlock()
	l.log.out.Warn("log records were dropped", "count", count)
}

func (l *Lifecycle[K]) logObserverFailure(err error) {
	if l.log == nil {
		return
	}
	l.enqueueLog(logBacklog, func() {
		if l.log.observers.Failed("", err) {
			l.log.out.Error("observer failed", "err", err)
		}
	})
}
