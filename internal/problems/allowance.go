package problems

import "time"

const (
	// freeLines is how many times something may be said before the gaps begin.
	freeLines = 10
	// The gap then doubles from firstGap to longestGap.
	firstGap   = time.Second
	longestGap = 2 * time.Hour
	// mostDoublings is more than it takes to reach longestGap, and keeps the shift from overflowing.
	mostDoublings = 16
	// restsAfter is how long nothing must be admitted for an Allowance to start over.
	restsAfter = 2 * longestGap
)

// An Allowance admits repeats less and less often, until it has had a long rest. The zero value is
// ready to use.
type Allowance struct {
	taken int       // since the last rest
	last  time.Time // when it last admitted one
}

// Take reports whether one more repeat is admitted, and counts it if so. The first occurrence, which
// is no repeat and is not asked about, counts as one of the free ones.
func (a *Allowance) Take() bool { return a.take(freeLines - 1) }

// take is Take with the given number of free occurrences.
func (a *Allowance) take(free int) bool {
	quiet := time.Since(a.last)
	if quiet > restsAfter {
		a.taken = 0
	}
	if a.taken >= free {
		doublings := min(a.taken-free, mostDoublings)
		gap := min(firstGap<<doublings, longestGap)
		if quiet < gap {
			return false
		}
	}
	a.taken++
	a.last = time.Now()
	return true
}
