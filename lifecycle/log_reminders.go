package lifecycle

import (
	"context"
	"log/slog"
	"maps"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

const (
	remindEvery  = time.Hour
	reminderText = 512 // bytes
)

func (l *Lifecycle[K]) remindLater() {
	if l.log.remindAt.IsZero() {
		l.log.remindAt = time.Now().Add(remindEvery)
		l.wakeLoop()
	}
}

// remind logs whatever is still in trouble, if that is due, and returns when it
// next will be.
func (l *Lifecycle[K]) remind(now time.Time) time.Time {
	if !due.HasCome(l.log.remindAt, now) {
		return l.log.remindAt
	}
	l.log.remindAt = time.Time{}
	maps.DeleteFunc(l.log.subjects, func(_ subject, log *subjectLog) bool {
		return !log.healedAt.IsZero() && now.Sub(log.healedAt) >= remindEvery
	})
	if len(l.log.subjects) > 0 {
		l.remindLater()
	}

	if l.source != nil {
		for status := range l.source.Root().Statuses {
			l.remindOf("source is still in trouble", status.Err, slog.String("source", status.Name))
		}
	}
	l.remindOf("departures are still held", l.heldErr)
	l.remindOf("shared work is still in trouble", l.root.scope.problems.Err())
	for key := range l.holdups.byKey {
		l.remindOf("key still holds up shared work", l.holdups.of(key), slog.Any("key", key))
	}
	for key, e := range l.entries {
		if e.state.Err != nil && !e.state.Held { // one line stands for all that are held
			l.remindOf("key is still in trouble", e.state.Err, slog.Any("key", key), slog.String("phase", e.state.Phase.String()))
		}
	}
	return l.log.remindAt
}

// remindOf does nothing if err is nil.
func (l *Lifecycle[K]) remindOf(message string, err error, attrs ...slog.Attr) {
	if err == nil {
		return
	}
	l.remindLater()
	l.enqueueLog(logBacklog, func() {
		attrs = append(attrs, slog.String("err", problems.Clip(err, reminderText)))
		l.log.out.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
	})
}
