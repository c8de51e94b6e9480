package lifecycle

import (
	"context"
	"log/slog"
	"maps"
	"time"

	"github.com/tenure/tenure/internal/problems"
)

const (
	// remindEvery is how often a problem that lasts is logged again.
	remindEvery = time.Hour
	// reminderBytes is how much of its error's text a reminder shows.
	reminderBytes = 512
)

// remindLater makes sure that Run's loop calls remind within remindEvery.
func (l *Lifecycle[K]) remindLater() {
	if l.log.remindAt.IsZero() {
		l.log.remindAt = time.Now().Add(remindEvery)
		l.wakeLoop()
	}
}

// remind logs every problem that is still there, and forgets the subjects that have long healed. It
// schedules the next reminder only if something is left for that to do.
func (l *Lifecycle[K]) remind(now time.Time) {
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
		state := &e.published
		// The one line above stands for all the keys that are held.
		if state.Err != nil && !state.Held {
			phase := slog.String("phase", state.Phase.String())
			l.remindOf("key is still in trouble", state.Err, slog.Any("key", key), phase)
		}
	}
}

// remindOf logs one reminder, and schedules the next. It does nothing if err is nil.
func (l *Lifecycle[K]) remindOf(message string, err error, attrs ...slog.Attr) {
	if err == nil {
		return
	}
	l.remindLater()
	l.enqueueLog(func() {
		attrs = append(attrs, slog.String("err", problems.Clip(err, reminderBytes)))
		l.log.out.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
	})
}
