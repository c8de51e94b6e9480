// Package due compares the times at which things fall due, and orders values by them.
package due

import "time"

// HasCome reports whether t is now or in the past. The zero time means never, and so has not come.
func HasCome(t, now time.Time) bool { return !t.IsZero() && !t.After(now) }

// Earliest returns the earlier of two times. The zero time means never, so it is returned only if
// both are zero.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() {
		return b
	}
	if !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Latest returns the later of two times. Here the zero time means long ago.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
