package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/due"
)

// alarms holds the keys that wait for a point in time. Idle keys are not in it, and the one timer
// of Run's loop serves all that are.
type alarms[K comparable] struct {
	queue due.Queue[*entry[K], time.Time]
}

// set moves e's alarm, or clears it for the zero time. It reports whether the alarm has moved
// to the front, in which case the loop's timer may be too late.
func (a *alarms[K]) set(e *entry[K], at time.Time) bool {
	if e.alarm != nil && e.alarm.At.Equal(at) {
		return false
	}
	if e.alarm != nil {
		a.queue.Remove(e.alarm)
		e.alarm = nil
	}
	if at.IsZero() {
		return false
	}
	e.alarm = a.queue.Add(e, at)
	return e.alarm == a.queue.First()
}

// next returns the time of the earliest alarm, or the zero time.
func (a *alarms[K]) next() time.Time {
	if a.queue.Len() == 0 {
		return time.Time{}
	}
	return a.queue.First().At
}

// firstDue returns the key with the earliest alarm if that is due, or nil. The alarm stays set.
func (a *alarms[K]) firstDue(now time.Time) *entry[K] {
	if !due.HasCome(a.next(), now) {
		return nil
	}
	return a.queue.First().Value
}
