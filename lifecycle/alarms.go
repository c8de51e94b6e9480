package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/due"
)

// alarms has the keys that wait for a point in time. Idle keys are not in it, and Run's
// one timer serves all that are.
type alarms[K comparable] struct {
	queue due.Queue[*entry[K], time.Time]
}

// set moves e's alarm, or clears it for the zero time. It reports whether
// Run's timer may now be too late.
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

func (a *alarms[K]) next() time.Time {
	if a.queue.Len() == 0 {
		return time.Time{}
	}
	return a.queue.First().At
}

// due returns a key whose time has come, or nil.
func (a *alarms[K]) due(now time.Time) *entry[K] {
	if !due.HasCome(a.next(), now) {
		return nil
	}
	return a.queue.First().Value
}
