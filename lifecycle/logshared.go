package lifecycle

import (
	"context"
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
	if l.stage == running {
		v := voice{slog.LevelWarn, "source is in trouble", "source recovered", "source"}
		l.logSubject(subject{v, news.Source, news.IsOfInput}, news.Err)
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

func (l *Lifecycle[K]) logHeld() {
	l.logSubject(subject{voice: voice{slog.LevelWarn, "departures are held", "departures are no longer held", ""}}, l.heldErr)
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
	l.enqueueRestless(&log.queued, logBacklog, func() {
		switch {
		case err == nil && log.damper.Healed():
			l.log.out.LogAttrs(context.Background(), slog.LevelInfo, s.recovery, attrs...)
		case err != nil && log.damper.Failed(problems.KindOf(err)):
			l.log.out.LogAttrs(context.Background(), s.level, s.trouble, slices.Insert(attrs, 0, slog.Any("err", err))...)
		}
	})
}

// logIdleSources follows the first sync. A selector that matches nothing is no error, but it is
// often a mistake, and nothing else would show in the log.
func (l *Lifecycle[K]) logIdleSources() {
	if l.log == nil {
		return
	}
	idle := slices.Collect(l.source.Root().Idle)
	switch {
	case l.desiresNoKey():
		l.enqueueLog(logBacklog, func() { l.log.out.Warn("no key is selected", "sources", idle) })
	case len(idle) > 0:
		l.enqueueLog(logBacklog, func() { l.log.out.Info("some sources select no key", "sources", idle) })
	}
}

// desiresNoKey counts the keys of other replicas too.
func (l *Lifecycle[K]) desiresNoKey() bool {
	for key := range l.source.AllKeys() {
		if l.source.Claim(key, claims.Identity{}).Desire != claims.Undesired {
			return false
		}
	}
	return l.source.Root().IsComplete()
}
