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
	// logBacklog is how many records may wait for the handler, besides two for each key.
	logBacklog = 8192
	// debugBacklog is the length of the backlog from which records for the debug level are dropped.
	debugBacklog = logBacklog / 2
	// flappingBacklog is how many of the records that wait may be about one key's problems coming and
	// going, or one subject's.
	flappingBacklog = 64
)

// A logger writes to Options.Logger. It has a mailbox, because a slog.Handler is user code. Each value
// in that is a function that writes one record, or decides not to. Unlike an observer, the logger
// drops what it cannot keep up with.
type logger[K comparable] struct {
	mailbox[func()]
	out *slog.Logger

	// The Lifecycle's lock guards these.
	dropped    int                           // records, since that was last logged
	mostKeys   int                           // since the mailbox was last idle, as all may stop at once
	overflow   map[flapper]func()            // the latest record of each that has too many in the backlog
	later      due.Queue[*func(), time.Time] // records that are enqueued when their time comes
	remindAt   time.Time                     // zero while there is nothing to remind of or to forget
	subjects   map[subject]*subjectLog
	loggedIdle bool // a source has said that it selects no key

	// Only the mailbox's goroutine uses these.
	keys           map[K]*keyLog
	stoppedKeys    problems.Departed[K, *keyLog]
	observerPanics problems.Damper
}

// A flapper is a subscriber of one key, or a subject. Its problems may come and go faster than they can
// be written.
type flapper struct {
	queued     *atomic.Int32 // the key's or the subject's records in the backlog
	subscriber string
}

func newLogger[K comparable](out *slog.Logger) *logger[K] {
	g := &logger[K]{
		out:      out,
		overflow: map[flapper]func(){},
		subjects: map[subject]*subjectLog{},
		keys:     map[K]*keyLog{},
	}
	g.receive = func(write func()) { write() }
	return g
}

// enqueueLog has write called on the mailbox's goroutine. If the backlog is full, it counts the record
// as dropped instead.
func (l *Lifecycle[K]) enqueueLog(write func()) { l.enqueueLogAt(slog.LevelInfo, write) }

// enqueueLogAt is enqueueLog for a record that may be for the debug level. It reports whether there
// was room.
func (l *Lifecycle[K]) enqueueLogAt(level slog.Level, write func()) (queued bool) {
	if !l.log.active {
		l.log.mostKeys = 0
	}
	l.log.mostKeys = max(l.log.mostKeys, len(l.entries))
	limit := logBacklog + 2*l.log.mostKeys
	if level == slog.LevelDebug {
		limit = debugBacklog
	}
	if len(l.log.backlog) < limit {
		post(l, &l.log.mailbox, write)
		return true
	}
	// The debug level is probably not enabled, so its records are not counted.
	if level == slog.LevelDebug {
		return false
	}
	l.log.dropped++
	if l.log.dropped == 1 {
		post(l, &l.log.mailbox, l.logDropped)
	}
	return false
}

// enqueueFlapping is enqueueLogAt for a record of f. It keeps a flood of those from taking the room of
// others. Once f has too many in the backlog, only its latest is kept, so the last line is true.
func (l *Lifecycle[K]) enqueueFlapping(f flapper, level slog.Level, write func()) {
	switch {
	case l.log.overflow[f] != nil:
		l.log.overflow[f] = write
	case f.queued.Load() >= flappingBacklog:
		queued := l.enqueueLogAt(level, func() { l.writeOverflow(f) })
		if queued {
			l.log.overflow[f] = write
		}
	default:
		queued := l.enqueueLogAt(level, func() {
			f.queued.Add(-1)
			write()
		})
		if queued {
			f.queued.Add(1)
		}
	}
}

// writeOverflow writes the latest of f's records that were too many. It runs on the mailbox's goroutine.
func (l *Lifecycle[K]) writeOverflow(f flapper) {
	l.lock()
	write := l.log.overflow[f]
	delete(l.log.overflow, f)
	l.mu.Unlock()
	write()
}

// logLater has write called on the mailbox's goroutine after delay.
func (l *Lifecycle[K]) logLater(delay time.Duration, write func()) {
	l.log.later.Add(&write, time.Now().Add(delay))
	l.wakeLoop()
}

// enqueueDueLogs enqueues the reminders and the other records whose time has come. It returns when
// the next one's will, or the zero time.
func (l *Lifecycle[K]) enqueueDueLogs(now time.Time) time.Time {
	if l.log == nil {
		return time.Time{}
	}
	if due.HasCome(l.log.remindAt, now) {
		l.remind(now)
	}
	for l.log.later.Len() > 0 {
		first := l.log.later.First()
		if !due.HasCome(first.At, now) {
			return due.Earliest(l.log.remindAt, first.At)
		}
		l.log.later.Remove(first)
		l.enqueueLog(*first.Value)
	}
	return l.log.remindAt
}

// logDropped says how many records were dropped. It runs on the mailbox's goroutine.
func (l *Lifecycle[K]) logDropped() {
	l.lock()
	count := l.log.dropped
	l.log.dropped = 0
	// The record of a key's stop, which would have removed its keyLog, may be among those dropped.
	maps.DeleteFunc(l.log.keys, func(key K, _ *keyLog) bool { return l.entries[key] == nil })
	l.mu.Unlock()
	l.log.out.Warn("log records were dropped", "count", count)
}

// logObserverFailure logs the panic of an observer, unless it is one that was logged lately.
func (l *Lifecycle[K]) logObserverFailure(err error) {
	if l.log == nil {
		return
	}
	l.enqueueLog(func() {
		isNews := l.log.observerPanics.Failed("", err)
		if isNews {
			l.log.out.Error("observer failed", "err", err)
		}
	})
}
