// Package due compares the times at which things fall due, and orders values by them.
package due

import "time"

// HasCome takes the zero time for never.
func HasCome(t, now time.Time) bool { return !t.IsZero() && !t.After(now) }

// Earliest takes the zero time for never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Latest takes the zero time for long ago.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
