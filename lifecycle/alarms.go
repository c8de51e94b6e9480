package lifecycle

import (
	"container/heap"
	"time"
)

// alarms is a heap of the keys that wait for a point in time. Idle keys are
// not in it, and Run's one timer serves all that are.
type alarms[K comparable] []*entry[K]

// set moves e's alarm, or clears it for the zero time. It reports whether
// Run's timer may now be too late.
func (a *alarms[K]) set(e *entry[K], at time.Time) bool {
	if at.Equal(e.alarmAt) {
		return false
	}
	if e.alarmIndex >= 0 {
		heap.Remove(a, int(e.alarmIndex))
	}
	if e.alarmAt = at; !at.IsZero() {
		heap.Push(a, e)
	}
	return e.alarmIndex == 0
}

func (a *alarms[K]) next() time.Time {
	if len(*a) == 0 {
		return time.Time{}
	}
	return (*a)[0].alarmAt
}

// due returns a key whose time has come, or nil.
func (a *alarms[K]) due(now time.Time) *entry[K] {
	if !due(a.next(), now) {
		return nil
	}
	return (*a)[0]
}

func (a *alarms[K]) Len() int           { return len(*a) }
func (a *alarms[K]) Less(i, j int) bool { return (*a)[i].alarmAt.Before((*a)[j].alarmAt) }

func (a *alarms[K]) Swap(i, j int) {
	h := *a
	h[i], h[j] = h[j], h[i]
	h[i].alarmIndex, h[j].alarmIndex = h[j].alarmIndex, h[i].alarmIndex
}

func (a *alarms[K]) Push(x any) {
	e := x.(*entry[K])
	e.alarmIndex = int32(len(*a)) //nolint:gosec // no process has that many keys
	*a = append(*a, e)
}

func (a *alarms[K]) Pop() any {
	h, last := *a, len(*a)-1
	e := h[last]
	h[last], *a, e.alarmIndex = nil, h[:last], -1
	return e
}
