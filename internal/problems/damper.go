package problems

import (
	"slices"
	"time"
)

const (
	remembered = 16 // kinds, since a retry may fail in one of several ways
	freeLines  = 10 // after these, the gap between lines doubles from a second
	longestGap = 2 * time.Hour
)

// A Damper decides which changes of one thing's trouble are news, and so worth a log line or an
// Event. The zero value is ready to use.
type Damper struct {
	known []memory // the latest that were news, oldest first
	// Problems that come back have an allowance apart, so that flapping hides no new problem.
	firsts, returns allowance
}

type memory struct {
	kind      Kind
	hasHealed bool
}

// Failed reports whether a problem is news: it has not been since the last recovery, and such
// news has not been coming too fast.
func (d *Damper) Failed(kind Kind) bool {
	i := slices.IndexFunc(d.known, func(m memory) bool { return m.kind == kind })
	switch {
	case i < 0 && d.firsts.take(freeLines):
		d.known = append(d.known[max(0, len(d.known)-remembered+1):], memory{kind: kind})
		return true
	case i >= 0 && d.known[i].hasHealed && d.returns.take(freeLines-1): // its first line was one
		d.known[i].hasHealed = false
		return true
	}
	return false
}

// Healed reports whether the recovery is news, which it is if the last news was of a problem.
func (d *Damper) Healed() (isNews bool) {
	for i := range d.known {
		isNews = isNews || !d.known[i].hasHealed
		d.known[i].hasHealed = true
	}
	return isNews
}

// An allowance admits ever less often, until it has had a long rest.
type allowance struct {
	taken int
	last  time.Time
}

func (a *allowance) take(free int) bool {
	quiet := time.Since(a.last)
	if quiet > 2*longestGap {
		a.taken = 0
	}
	if a.taken >= free && quiet < min(time.Second<<min(a.taken-free, 16), longestGap) {
		return false
	}
	a.taken++
	a.last = time.Now()
	return true
}
