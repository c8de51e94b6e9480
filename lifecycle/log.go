package lifecycle

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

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
	dropped  int
	mostKeys int       // since the backlog was last empty, as all may stop at once
	remindAt time.Time // zero while nothing is in trouble
	subjects map[subject]*subjectLog

	// Used by the mailbox's goroutine alone.
	dampers   map[K]*keyLog
	observers problems.Damper
}

// A keyLog exists once a key has been in trouble.
type keyLog struct {
	bySubscriber map[string]*[3]problems.Damper // apart, so that flapping hides no failure and no stuck stop
	recovered    bool                           // a recovery was logged, so its turning Active is news
}

func newLogger[K comparable](out *slog.Logger) *logger[K] {
	g := &logger[K]{out: out, subjects: map[subject]*subjectLog{}, dampers: map[K]*keyLog{}}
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

// enqueueRestless keeps a flood of changes from taking the room of other keys. It
// does not count what it leaves out, as the dampers would hardly pass any of it.
func (l *Lifecycle[K]) enqueueRestless(queued *atomic.Int32, limit int, write func()) {
	dequeue := func() {
		queued.Add(-1)
		write()
	}
	if queued.Add(1) > mostRestless || !l.enqueueLog(limit, dequeue) {
		queued.Add(-1)
	}
}

func (l *Lifecycle[K]) logDropped() {
	l.lock()
	count := l.log.dropped
	l.log.dropped = 0
	maps.DeleteFunc(l.log.dampers, func(key K, _ *keyLog) bool { return l.entries[key] == nil })
	l.mu.Unlock()
	l.log.out.Warn("log records were dropped", "count", count)
}

// logEvent picks the level under the lock, so that retries take no room.
func (l *Lifecycle[K]) logEvent(e Event[K]) {
	level, message, limit := slog.LevelDebug, "subscriber changed", logBacklog
	switch now, old := e.New, e.Old; {
	case now.Draining != old.Draining && now.Cause == 0:
		l.enqueueLog(limit, func() { l.log.out.Info("key changed", "key", e.Key, "draining", now.Draining) })
		return
	case e.Subscriber == "" && now.Phase == old.Phase:
		return
	case e.Subscriber == "" && (now.Phase == Stopped || now.Phase == Active):
		level, message = slog.LevelInfo, "key changed"
	case e.Subscriber == "":
		message = "key changed"
	case now.Stuck && !old.Stuck:
		level, message = slog.LevelError, "subscriber is stuck"
	case now.Failures > old.Failures:
		level, message = slog.LevelWarn, "subscriber failed"
	case now.Phase == Degraded:
		level, message = slog.LevelWarn, "subscriber is degraded"
	case now.Phase == Active && (old.Phase == Degraded || now.Failures > 0):
		level, message = slog.LevelInfo, "subscriber recovered"
	}
	switch {
	case level >= slog.LevelWarn:
		l.remindLater()
	case level == slog.LevelDebug && (e.New.Cause == 0 || e.New.Cause == CauseFailed) && (e.New.Failures > 0 || e.New.Err != nil):
		return // the steps of a retry, or of flapping
	case level == slog.LevelDebug:
		limit /= 2
	}
	write := func() { l.log.write(level, message, e) }
	running := func(s State) bool { return s.Phase == Active || s.Phase == Degraded }
	if entry := l.entries[e.Key]; entry != nil && running(e.Old) && running(e.New) && e.New.Failures == e.Old.Failures {
		l.enqueueRestless(&entry.logQueued, limit, write)
	} else {
		l.enqueueLog(limit, write)
	}
}

func (g *logger[K]) write(level slog.Level, message string, e Event[K]) {
	if level > slog.LevelDebug && !g.isNews(e, level >= slog.LevelWarn) {
		return
	}
	attrs := []slog.Attr{slog.Any("key", e.Key), slog.String("phase", e.New.Phase.String())}
	if e.Subscriber != "" {
		attrs = append(attrs, slog.String("subscriber", e.Subscriber))
	}
	if e.New.Cause != 0 {
		attrs = append(attrs, slog.String("cause", e.New.Cause.String()))
	}
	if e.New.Err != nil {
		attrs = append(attrs, slog.Any("err", e.New.Err))
	}
	g.out.LogAttrs(context.Background(), level, message, attrs...)
}

func (g *logger[K]) isNews(e Event[K], trouble bool) (news bool) {
	k := g.dampers[e.Key]
	switch {
	case e.Subscriber == "" && e.New.Phase == Stopped:
		delete(g.dampers, e.Key)
		return true
	case e.Subscriber == "" && k != nil:
		news, k.recovered = k.recovered, false
		return news
	case k == nil && !trouble:
		return e.Subscriber == ""
	case k == nil:
		k = &keyLog{bySubscriber: map[string]*[3]problems.Damper{}}
		g.dampers[e.Key] = k
	}
	dampers := cmp.Or(k.bySubscriber[e.Subscriber], &[3]problems.Damper{})
	k.bySubscriber[e.Subscriber] = dampers
	switch {
	case !trouble:
		for i := range dampers {
			news = dampers[i].Healed() || news
		}
		k.recovered = k.recovered || news
	case e.New.Stuck && !e.Old.Stuck:
		news = dampers[0].Failed(problems.KindOf(e.New.Err))
	case e.New.Failures > e.Old.Failures:
		news = dampers[1].Failed(problems.KindOf(e.New.Err))
	default:
		news = dampers[2].Failed(problems.KindOf(e.New.Err))
	}
	return news
}

func (l *Lifecycle[K]) logObserverFailure(err error) {
	if l.log == nil {
		return
	}
	l.enqueueLog(logBacklog, func() {
		if l.log.observers.Failed(problems.KindOf(err)) {
			l.log.out.Error("observer failed", "err", err)
		}
	})
}

// logUndrained says that a key may leave finalizers behind.
func (l *Lifecycle[K]) logUndrained(key K, skipped bool) {
	if l.log == nil {
		return
	}
	message := "key departs, because its drain has timed out"
	if skipped {
		message = "key departs without a drain, because its outer key is closed"
	}
	l.enqueueLog(logBacklog, func() { l.log.out.Warn(message, "key", key) })
}
