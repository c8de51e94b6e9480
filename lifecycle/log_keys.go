package lifecycle

import (
	"context"
	"log/slog"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// A keyLog remembers what has been logged about a key's problems. A key has one from its first problem
// until it stops. Only the mailbox's goroutine uses it.
type keyLog struct {
	bySubscriber map[string]*subscriberLog
	recovered    bool // a subscriber's recovery was logged, so the key's turning Active is logged too
}

// A subscriberLog is the part of a keyLog for one subscriber.
type subscriberLog struct {
	damper problems.Damper
	// hasCrashed says that the subscriber failed after it was up. A new start then proves nothing, so
	// its recovery is logged only once it has lasted.
	hasCrashed bool

	writeRecovery func()    // logs that recovery; nil unless one is pending
	recoversAt    time.Time // when it will have lasted
	checkAt       time.Time // when checkRecovery is next called, if that has yet to come
}

// logEvent enqueues the record of an Event, if it gets one. The level is chosen here, under the lock,
// so that the steps of a retry take no room in the backlog.
func (l *Lifecycle[K]) logEvent(e Event[K]) {
	switch {
	case e.New.Held && !e.Old.Held:
		l.remindLater()
		l.enqueueLog(func() { l.log.out.Warn("departure is held", "key", e.Key, "err", e.New.Err) })
		return
	case e.New.Draining != e.Old.Draining && e.New.Cause == 0:
		l.enqueueLog(func() { l.log.out.Info("key changed", "key", e.Key, "draining", e.New.Draining) })
		return
	case e.Subscriber == "" && e.New.Phase == e.Old.Phase:
		return
	}

	level, message := e.describe()
	if level == slog.LevelDebug && e.isPartOfAProblem() {
		return
	}
	if level >= slog.LevelWarn {
		l.remindLater()
	}
	write := func() { l.writeEventIfNews(level, message, e) }
	isChangeOfProblem := e.Old.isUp() && e.New.isUp() && e.New.Failures == e.Old.Failures
	if entry := l.entries[e.Key]; entry != nil && isChangeOfProblem {
		l.enqueueFlapping(flapper{queued: &entry.logQueued, subscriber: e.Subscriber}, level, write)
	} else {
		l.enqueueLogAt(level, write)
	}
}

// describe returns the level and the message of e's record.
func (e Event[K]) describe() (slog.Level, string) {
	if e.Subscriber == "" {
		if e.New.Phase == Stopped || e.New.Phase == Active {
			return slog.LevelInfo, "key changed"
		}
		return slog.LevelDebug, "key changed"
	}
	hadProblem := e.Old.Phase == Degraded || e.New.Failures > 0
	switch {
	case e.New.Stuck && !e.Old.Stuck:
		return slog.LevelError, "subscriber is stuck"
	case e.New.Failures > e.Old.Failures:
		return slog.LevelWarn, "subscriber failed"
	case e.New.Phase == Degraded:
		return slog.LevelWarn, "subscriber is degraded"
	case e.New.Phase == Active && hadProblem:
		return slog.LevelInfo, "subscriber recovered"
	}
	return slog.LevelDebug, "subscriber changed"
}

// isPartOfAProblem reports whether e may be one of the steps of a retry or of flapping, which repeat for
// as long as the problem lasts.
func (e Event[K]) isPartOfAProblem() bool {
	runGoesOn := e.New.Cause == 0 || e.New.Cause == CauseFailed
	hasProblem := e.New.Failures > 0 || e.New.Err != nil
	return runGoesOn && hasProblem
}

// writeEventIfNews writes e's record, unless that would repeat what the log has said lately. It runs
// on the mailbox's goroutine.
func (l *Lifecycle[K]) writeEventIfNews(level slog.Level, message string, e Event[K]) {
	var isNews bool
	switch {
	case level == slog.LevelDebug:
		isNews = true
	case e.Subscriber == "":
		isNews = l.log.noteKeyChange(e)
	case level >= slog.LevelWarn:
		isNews = l.log.noteProblem(message, e)
	default:
		isNews = l.noteRecovery(e, func() { l.log.writeEvent(level, message, e) })
	}
	if isNews {
		l.log.writeEvent(level, message, e)
	}
}

// writeEvent calls the handler. It runs on the mailbox's goroutine.
func (g *logger[K]) writeEvent(level slog.Level, message string, e Event[K]) {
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

// noteKeyChange notes that a key has turned Active or has stopped, and reports whether that is news.
// It runs on the mailbox's goroutine.
func (g *logger[K]) noteKeyChange(e Event[K]) (isNews bool) {
	log := g.keys[e.Key]
	if log == nil {
		return true
	}
	hasRecovered := log.recovered
	log.recovered = false
	if e.New.Phase != Stopped {
		return hasRecovered
	}
	for _, s := range log.bySubscriber {
		s.heal()
	}
	delete(g.keys, e.Key)
	g.stoppedKeys.Put(e.Key, log)
	return true
}

// noteProblem notes that a subscriber has failed, is degraded or is stuck, and reports whether that is
// news. It runs on the mailbox's goroutine.
func (g *logger[K]) noteProblem(message string, e Event[K]) (isNews bool) {
	s := g.ensureKeyLog(e.Key).ensureSubscriberLog(e.Subscriber)
	s.writeRecovery = nil
	if e.Old.isUp() && e.New.Failures > e.Old.Failures {
		s.hasCrashed = true
	}
	return s.damper.Failed(message, e.New.Err)
}

// noteRecovery notes that a subscriber is Active again, and reports whether that is news now. After a
// crash it is not, and writeLater is called if the recovery lasts. It runs on the mailbox's goroutine.
func (l *Lifecycle[K]) noteRecovery(e Event[K], writeLater func()) (isNews bool) {
	log := l.log.keys[e.Key]
	if log == nil {
		return false
	}
	s := log.ensureSubscriberLog(e.Subscriber)
	if s.hasCrashed {
		s.writeRecovery = writeLater
		s.recoversAt = time.Now().Add(backoff.Stable)
		l.checkRecovery(s)
		return false
	}
	isNews = s.heal()
	if isNews {
		log.recovered = true
	}
	return isNews
}

// checkRecovery writes s's pending recovery if that has lasted, and otherwise has itself called again
// when it will have. However often s flaps, at most one such call is pending. It runs on the mailbox's
// goroutine.
func (l *Lifecycle[K]) checkRecovery(s *subscriberLog) {
	write := s.writeRecovery
	if write == nil {
		return
	}
	now := time.Now()
	if due.HasCome(s.recoversAt, now) {
		isNews := s.heal()
		if isNews {
			write()
		}
		return
	}
	if s.checkAt.After(now) {
		return
	}
	s.checkAt = s.recoversAt
	l.lock()
	defer l.mu.Unlock()
	l.logLater(s.checkAt.Sub(now), func() { l.checkRecovery(s) })
}

// heal notes that the subscriber has no problem any more, and reports whether that is news.
func (s *subscriberLog) heal() (isNews bool) {
	s.hasCrashed = false
	s.writeRecovery = nil
	return s.damper.Healed()
}

// ensureKeyLog returns key's log. A key that has stopped and come back gets its old one, if that is
// still kept, so that its problems stay damped.
func (g *logger[K]) ensureKeyLog(key K) *keyLog {
	if log := g.keys[key]; log != nil {
		return log
	}
	log := g.stoppedKeys.Take(key)
	if log == nil {
		log = &keyLog{bySubscriber: map[string]*subscriberLog{}}
	}
	g.keys[key] = log
	return log
}

func (k *keyLog) ensureSubscriberLog(name string) *subscriberLog {
	if k.bySubscriber[name] == nil {
		k.bySubscriber[name] = &subscriberLog{}
	}
	return k.bySubscriber[name]
}

// logUndrained warns that a key departs without a finished drain, and so may leave finalizers behind.
func (l *Lifecycle[K]) logUndrained(key K, skipped bool) {
	if l.log == nil {
		return
	}
	message := "key departs, because its drain has timed out"
	if skipped {
		message = "key departs without a drain, because its outer key is closed"
	}
	l.enqueueLog(func() { l.log.out.Warn(message, "key", key) })
}
