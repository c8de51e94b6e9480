package events

import (
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// repeatEvery is half of the time for which the API server keeps an Event by default.
const repeatEvery = 30 * time.Minute

// A tracker decides which changes of the keys get an Event, and puts those Events in its backlog.
// It is not safe for concurrent use.
type tracker[K comparable] struct {
	runs    map[K]*run[K]
	stopped problems.Departed[K, damping] // for the next run of each key
	alarms  due.Queue[*run[K], time.Time]
	backlog *backlog[K]
}

// A run is what a tracker knows of one run of a key.
type run[K comparable] struct {
	key        K
	current    notice
	lastReason string // of the run's last Event, or "" if it has had none
	// hasCrashed says that the key has failed while it ran. It then gets no Served Event until a
	// start has lasted for backoff.Stable.
	hasCrashed bool
	damping

	// A run has at most one Event of each type in the backlog, so it cannot crowd others out.
	warning, normal *event[K]
	// alarm is when to repeat a Warning, or to record Served after a crash. It may be nil.
	alarm *due.Entry[*run[K], time.Time]
}

// damping limits the Events of a key that flaps. It is passed on from one run to the next.
type damping struct {
	damper   problems.Damper
	starts   problems.Allowance
	warnedAt time.Time
}

func newTracker[K comparable]() *tracker[K] {
	return &tracker[K]{runs: map[K]*run[K]{}, backlog: newBacklog[K]()}
}

// update takes a key's new state, and adds an Event if that is news.
func (t *tracker[K]) update(key K, n notice) {
	r := t.runs[key]
	if r == nil {
		r = &run[K]{key: key, damping: t.stopped.Take(key)}
		t.runs[key] = r
	}
	r.current = n
	r.hasCrashed = r.hasCrashed || n.isCrash
	t.clearAlarm(r)

	switch {
	case n.reason != reasonServed:
		t.noteTroubleOrDrain(r)
	case r.hasCrashed:
		t.setAlarm(r, time.Now().Add(backoff.Stable))
	default:
		t.noteServed(r)
	}
}

// noteTroubleOrDrain adds an Event if the damper finds the run's state to be news. A Warning that
// is no news waits for its next repeat.
func (t *tracker[K]) noteTroubleOrDrain(r *run[K]) {
	if r.current.reason != r.lastReason {
		r.damper.Healed()
	}
	isNews := r.damper.Failed(r.current.reason, r.current.err)
	switch {
	case isNews && r.current.isWarning():
		t.addWarning(r, urgent)
	case isNews:
		t.addNormal(r, routine)
	case r.current.isWarning():
		t.setAlarm(r, due.Latest(r.warnedAt.Add(repeatEvery), time.Now()))
	}
}

// noteServed adds a Served Event, unless the last Event says so already. A recovery always gets
// one. A start without trouble gets one only if the key has not been starting too often.
func (t *tracker[K]) noteServed(r *run[K]) {
	r.hasCrashed = false
	r.damper.Healed()
	if r.lastReason == reasonServed {
		return
	}
	isRecovery := r.lastReason != ""
	if isRecovery {
		t.addNormal(r, routine)
		return
	}
	r.lastReason = reasonServed
	isAllowed := r.starts.Take()
	if isAllowed {
		t.addNormal(r, optional)
	}
}

// addNormal adds a Normal Event, in place of one that is waiting.
func (t *tracker[K]) addNormal(r *run[K], priority priority) {
	r.lastReason = r.current.reason
	t.backlog.remove(r.normal)
	r.normal = t.backlog.add(r.key, r.current, priority)
}

// addWarning adds a Warning, in place of any Event that is waiting, and sets the alarm to repeat it.
func (t *tracker[K]) addWarning(r *run[K], priority priority) {
	r.lastReason = r.current.reason
	r.warnedAt = time.Now()
	t.setAlarm(r, r.warnedAt.Add(repeatEvery))
	t.backlog.remove(r.normal)
	if r.warning.isWaiting() && r.warning.priority <= priority {
		// The Warning that is waiting keeps its place, and gets the new text.
		r.warning.notice = r.current
		return
	}
	t.backlog.remove(r.warning)
	r.warning = t.backlog.add(r.key, r.current, priority)
}

// warnAgain adds a Warning for each key that is in trouble.
func (t *tracker[K]) warnAgain() {
	for _, r := range t.runs {
		if r.current.isWarning() {
			t.addWarning(r, urgent)
		}
	}
}

func (t *tracker[K]) setAlarm(r *run[K], at time.Time) {
	t.clearAlarm(r)
	r.alarm = t.alarms.Add(r, at)
}

func (t *tracker[K]) clearAlarm(r *run[K]) {
	if r.alarm != nil {
		t.alarms.Remove(r.alarm)
		r.alarm = nil
	}
}

// forget is called when a key has stopped. The Events that it has in the backlog are still recorded,
// unless the backlog is long, because keys that come and go would otherwise make it grow without end.
func (t *tracker[K]) forget(key K) {
	r := t.runs[key]
	if r == nil {
		return
	}
	delete(t.runs, key)
	t.clearAlarm(r)
	r.damper.Healed()
	t.stopped.Put(key, r.damping)

	if t.backlog.isLong() {
		t.backlog.remove(r.warning)
		t.backlog.remove(r.normal)
	}
	// A Served Event is always dropped, because a Warning of the key's next run could overtake it.
	if r.lastReason == reasonServed {
		t.backlog.remove(r.normal)
	}
}

// take returns an Event that is due. Otherwise it returns when to ask again, which is zero if no
// Event waits and no alarm is set.
func (t *tracker[K]) take(now time.Time) (e *event[K], retryAt time.Time) {
	t.fireAlarms(now)
	e, retryAt = t.backlog.take(now)
	if alarm := t.alarms.First(); alarm != nil {
		retryAt = due.Earliest(retryAt, alarm.At)
	}
	return e, retryAt
}

// fireAlarms adds the Events whose time has come.
func (t *tracker[K]) fireAlarms(now time.Time) {
	for {
		alarm := t.alarms.First()
		if alarm == nil || !due.HasCome(alarm.At, now) {
			return
		}
		r := alarm.Value
		t.clearAlarm(r)
		if r.current.isWarning() {
			t.addWarning(r, routine)
		} else {
			t.noteServed(r)
		}
	}
}
