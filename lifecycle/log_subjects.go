package lifecycle

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
)

// A subject is something other than a key's run whose trouble is logged, such as a source. Each
// is damped by itself, so that one cluster's outage hides no other's.
type subject struct {
	voice
	name      string
	position  string // tells sources of one name apart
	isOfInput bool
}

// A voice is how the log speaks of one sort of subject.
type voice struct {
	level             slog.Level
	trouble, recovery string
	attribute         string // that has the subject's name, if it has one
}

// A subjectLog exists from a subject's first trouble until it has been well for an hour.
type subjectLog struct {
	healedAt time.Time       // zero while it is in trouble; guarded by the Lifecycle's lock
	queued   atomic.Int32    // its records in the backlog
	damper   problems.Damper // used by the mailbox's goroutine alone
}

func (l *Lifecycle[K]) logSource(news claims.News) {
	v := voice{slog.LevelWarn, "source is in trouble", "source recovered", "source"}
	s := subject{v, news.Source, news.Position, news.IsOfInput}
	switch {
	case l.log == nil || l.stage != running:
	case news.IsIdle:
		l.logIdle(news)
	case news.HasLeft:
		delete(l.log.subjects, s)
	default:
		l.logSubject(s, news.Err)
	}
}

// logRoot logs an error, because what fails in the root fails for every key.
func (l *Lifecycle[K]) logRoot(err error) {
	l.logSubject(subject{voice: voice{slog.LevelError, "shared work is in trouble", "shared work recovered", ""}}, err)
}

// logHoldup logs an error for the same reason.
func (l *Lifecycle[K]) logHoldup(key string, err error) {
	v := voice{slog.LevelError, "key holds up shared work", "key no longer holds up shared work", "key"}
	l.logSubject(subject{voice: v, name: key}, err)
}

// logHeld sums up the held departures, each of which has a line of its own too. It first lets them
// gather, because the line's command confirms all of them, and its count must not understate that.
func (l *Lifecycle[K]) logHeld() {
	const gatherFor = 10 * time.Second
	if l.log == nil {
		return
	}
	l.logLaterLocked(gatherFor, func() {
		if err := l.Health().HeldErr; err != nil {
			l.log.out.Warn("departures are held", "err", err)
		}
	})
}

// logSubject takes the problem that has appeared or changed, or nil once none is left.
func (l *Lifecycle[K]) logSubject(s subject, err error) {
	if l.log == nil || err == nil && l.log.subjects[s] == nil {
		return
	}
	log := l.log.subjects[s]
	if log == nil {
		log = &subjectLog{}
		l.log.subjects[s] = log
	}
	log.healedAt = time.Time{}
	if err == nil {
		log.healedAt = time.Now()
	}
	l.remindLater()

	var attrs []slog.Attr
	if s.attribute != "" {
		attrs = append(attrs, slog.String(s.attribute, s.name))
	}
	l.enqueueRestless(restless{queued: &log.queued}, logBacklog, func() {
		switch {
		case err == nil && log.damper.Healed():
			l.log.out.LogAttrs(context.Background(), slog.LevelInfo, s.recovery, attrs...)
		case err != nil && log.damper.Failed("", err):
			l.log.out.LogAttrs(context.Background(), s.level, s.trouble, slices.Insert(attrs, 0, slog.Any("err", err))...)
		}
	})
}

// logIdle says that a selector matches nothing. That is no error, but it is often a mistake, and
// nothing else would show in the log. In one cluster of many it is less likely to be.
func (l *Lifecycle[K]) logIdle(news claims.News) {
	l.log.hasToldIdle = true
	l.enqueueLog(logBacklog, func() {
		if news.Within == "" {
			l.log.out.Warn("source selects no key", "source", news.Source)
		} else {
			l.log.out.Info("source selects no key", "source", news.Source, "in", news.Within)
		}
	})
}

// logNoKey follows the first sync, for what no source has explained, such as a filter that keeps nothing.
func (l *Lifecycle[K]) logNoKey() {
	if l.log != nil && !l.log.hasToldIdle && l.desiresNoKey() {
		l.enqueueLog(logBacklog, func() { l.log.out.Warn("no key is selected") })
	}
}

// desiresNoKey counts the keys of other replicas too. It first asks about the keys that the
// Lifecycle has, one of which usually settles it, because AllKeys copies them all.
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
