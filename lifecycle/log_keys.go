package lifecycle

import (
	"context"
	"log/slog"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// A keyLog exists once a key has been in trouble.
type keyLog struct {
	bySubscriber map[string]*subscriberLog
	recovered    bool // a recovery was logged, so its turning Active is news
}

type subscriberLog struct {
	damper problems.Damper
	// hasCrashed says that it failed while it ran. Its next start then shows nothing until it has lasted.
	hasCrashed bool
	// recovery writes the line of that start at recoversAt. It is nil unless the subscriber is well.
	recovery   func()
	recoversAt time.Time
	lookAt     time.Time // when awaitRecovery is next called, if that has yet to come
}

func (s State) isUp() bool { return s.Phase == Active || s.Phase == Degraded }

// logEvent picks the level under the lock, so that retries take no room.
func (l *Lifecycle[K]) logEvent(e Event[K]) {
	level, message, limit := slog.LevelDebug, "subscriber changed", logBacklog
	switch now, old := e.New, e.Old; {
	case now.Held && !old.Held:
		l.remindLater()
		l.enqueueLog(limit, func() { l.log.out.Warn("departure is held", "key", e.Key, "err", now.Err) })
		return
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
	write := func() {
		if level == slog.LevelDebug || l.isNews(level, message, e) {
			l.log.write(level, message, e)
		}
	}
	if entry := l.entries[e.Key]; entry != nil && e.Old.isUp() && e.New.isUp() && e.New.Failures == e.Old.Failures {
		l.enqueueRestless(restless{&entry.logQueued, e.Subscriber}, limit, write)
	} else {
		l.enqueueLog(limit, write)
	}
}

func (g *logger[K]) write(level slog.Level, message string, e Event[K]) {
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

// isNews runs on the mailbox's goroutine.
func (l *Lifecycle[K]) isNews(level slog.Level, message string, e Event[K]) bool {
	isTrouble := level >= slog.LevelWarn
	k := l.log.keys[e.Key]
	switch {
	case e.Subscriber == "":
		return l.log.isKeysNews(k, e)
	case k == nil && !isTrouble:
		return false
	case k == nil:
		k = l.log.beginKeyLog(e.Key)
	}
	s := k.bySubscriber[e.Subscriber]
	if s == nil {
		s = &subscriberLog{}
		k.bySubscriber[e.Subscriber] = s
	}

	switch {
	case isTrouble:
		s.recovery = nil
		s.hasCrashed = s.hasCrashed || e.Old.isUp() && e.New.Failures > e.Old.Failures
		return s.damper.Failed(message, e.New.Err)
	case s.hasCrashed:
		s.recovery = func() { l.log.write(level, message, e) }
		s.recoversAt = time.Now().Add(backoff.Stable)
		l.awaitRecovery(s)
		return false
	}
	isNews := s.heal()
	k.recovered = k.recovered || isNews
	return isNews
}

// awaitRecovery writes s's recovery once it is due. It does not block, and keeps one look pending
// however often s flaps.
func (l *Lifecycle[K]) awaitRecovery(s *subscriberLog) {
	write := s.recovery
	switch now := time.Now(); {
	case write == nil:
	case due.HasCome(s.recoversAt, now):
		if s.heal() {
			write()
		}
	case !s.lookAt.After(now):
		s.lookAt = s.recoversAt
		l.logLater(s.lookAt.Sub(now), func() { l.awaitRecovery(s) })
	}
}

// heal reports whether the recovery is news.
func (s *subscriberLog) heal() bool {
	s.hasCrashed = false
	s.recovery = nil
	return s.damper.Healed()
}

func (g *logger[K]) beginKeyLog(key K) *keyLog {
	k := g.departed.Take(key)
	if k == nil {
		k = &keyLog{bySubscriber: map[string]*subscriberLog{}}
	}
	g.keys[key] = k
	return k
}

// isKeysNews takes a key that has turned Active or has stopped. k may be nil.
func (g *logger[K]) isKeysNews(k *keyLog, e Event[K]) bool {
	if k == nil {
		return true
	}
	hasRecovered := k.recovered
	k.recovered = false
	if e.New.Phase != Stopped {
		return hasRecovered
	}
	for _, s := range k.bySubscriber {
		s.heal()
	}
	delete(g.keys, e.Key)
	g.departed.Put(e.Key, k)
	return true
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
