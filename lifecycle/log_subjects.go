package lifecycle

import (
	"context"
	"iter"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
)

// A subject is something other than a key's run whose problems are logged: a source, the root scope,
// or a key's holdups. Each is damped by itself, so that one cluster's outage hides no other's.
type subject struct {
	level           slog.Level // of its problems
	problemMessage  string
	recoveryMessage string

	nameAttr  string // the attribute that has its name; empty if it has none
	name      string
	position  string // tells sources of one name apart
	isOfInput bool   // it stands for a source's problems with single objects or keys
}

// A subjectLog exists from a subject's first problem until it has had none for an hour.
type subjectLog struct {
	healedAt time.Time       // zero while it has a problem; guarded by the Lifecycle's lock
	queued   atomic.Int32    // its records in the backlog
	damper   problems.Damper // used by the mailbox's goroutine alone
}

// logSource logs the news of one source.
func (l *Lifecycle[K]) logSource(news claims.News) {
	if l.log == nil || l.stage != running {
		return
	}
	s := subject{
		level:           slog.LevelWarn,
		problemMessage:  "source is in trouble",
		recoveryMessage: "source recovered",
		nameAttr:        "source",
		name:            news.Source,
		position:        news.Position,
		isOfInput:       news.IsOfInput,
	}
	switch {
	case news.IsIdle:
		l.logIdle(news)
	case news.HasLeft:
		delete(l.log.subjects, s)
	default:
		l.logSubject(s, news.Err)
	}
}

// logRoot logs a problem of the root scope, or its recovery for nil. The level is that of an error,
// because what fails in the root fails for every key.
func (l *Lifecycle[K]) logRoot(err error) {
	l.logSubject(subject{
		level:           slog.LevelError,
		problemMessage:  "shared work is in trouble",
		recoveryMessage: "shared work recovered",
	}, err)
}

// logHoldup logs a holdup of the named key, or the end of its last one for nil. The level is that of
// an error, because the work that is held up is every key's.
func (l *Lifecycle[K]) logHoldup(key string, err error) {
	l.logSubject(subject{
		level:           slog.LevelError,
		problemMessage:  "key holds up shared work",
		recoveryMessage: "key no longer holds up shared work",
		nameAttr:        "key",
		name:            key,
	}, err)
}

// logSubject logs a problem of s that has appeared or changed, if that is news. err is nil once s has
// no problem left.
func (l *Lifecycle[K]) logSubject(s subject, err error) {
	if l.log == nil {
		return
	}
	log := l.log.subjects[s]
	if log == nil {
		if err == nil {
			return
		}
		log = &subjectLog{}
		l.log.subjects[s] = log
	}
	log.healedAt = time.Time{}
	if err == nil {
		log.healedAt = time.Now()
	}
	// The reminder also forgets the subjects that have healed, so it is needed either way.
	l.remindLater()
	l.enqueueFlapping(flapper{queued: &log.queued}, s.level, func() { l.log.writeSubjectIfNews(s, log, err) })
}

// writeSubjectIfNews is the part of logSubject that runs on the mailbox's goroutine.
func (g *logger[K]) writeSubjectIfNews(s subject, log *subjectLog, err error) {
	var attrs []slog.Attr
	if err != nil {
		attrs = append(attrs, slog.Any("err", err))
	}
	if s.nameAttr != "" {
		attrs = append(attrs, slog.String(s.nameAttr, s.name))
	}
	if err == nil {
		isNews := log.damper.Healed()
		if isNews {
			g.out.LogAttrs(context.Background(), slog.LevelInfo, s.recoveryMessage, attrs...)
		}
		return
	}
	isNews := log.damper.Failed("", err)
	if isNews {
		g.out.LogAttrs(context.Background(), s.level, s.problemMessage, attrs...)
	}
}

// logHeld sums up the held departures, each of which has a line of its own too. It first lets them
// gather, because the line's command confirms all of them, and its count must not understate that.
func (l *Lifecycle[K]) logHeld() {
	const gatherFor = 10 * time.Second
	if l.log == nil {
		return
	}
	l.logLater(gatherFor, func() {
		if err := l.Health().HeldErr; err != nil {
			l.log.out.Warn("departures are held", "err", err)
		}
	})
}

// logIdle says that a selector matches nothing. That is no error, but it is often a mistake, and
// nothing else would show in the log. In one cluster of many it is less likely to be a mistake.
func (l *Lifecycle[K]) logIdle(news claims.News) {
	l.log.loggedIdle = true
	l.enqueueLog(func() {
		if news.Within == "" {
			l.log.out.Warn("source selects no key", "source", news.Source)
		} else {
			l.log.out.Info("source selects no key", "source", news.Source, "in", news.Within)
		}
	})
}

// logIfNoKey warns after the first sync if no key is desired, and no source has said why, as when a
// filter keeps nothing.
func (l *Lifecycle[K]) logIfNoKey() {
	if l.log != nil && !l.log.loggedIdle && l.desiresNoKey() {
		l.enqueueLog(func() { l.log.out.Warn("no key is selected") })
	}
}

// desiresNoKey reports whether it is certain that no key is desired, here or on another replica. It
// first asks about the keys that the Lifecycle has, one of which usually settles it, because AllKeys
// copies them all.
func (l *Lifecycle[K]) desiresNoKey() bool {
	return l.areUndesired(l.source.Keys) && l.areUndesired(l.source.AllKeys()) && l.source.Root().IsComplete()
}

func (l *Lifecycle[K]) areUndesired(keys iter.Seq[K]) bool {
	for key := range keys {
		if l.source.Claim(key, claims.Identity{}).Desire != claims.Undesired {
			return false
		}
	}
	return true
}
