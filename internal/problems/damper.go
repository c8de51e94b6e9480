package problems

import (
	"slices"
	"time"
)

const (
	// mostRemembered is how many problems a Damper knows, since a retry may fail in one of several ways.
	mostRemembered = 32
	// returnsAfter is longer than any wait between retries, so a problem that has not been seen for
	// that long had gone.
	returnsAfter = 30 * time.Minute
)

// A Damper decides which changes to one thing's problems are news, and so worth a log line or an
// Event. The zero value is ready to use. Its owner locks it.
type Damper struct {
	known []knownProblem // the latest that were news, oldest first

	// Problems that come back have an allowance of their own, so that flapping hides no new problem.
	forNew       Allowance
	forReturning Allowance
}

// A knownProblem is one that a Damper has called news.
type knownProblem struct {
	effect    string
	kind      kind
	seenAt    time.Time
	hasHealed bool
}

// Failed notes err, and reports whether it holds news: a problem that is new or has come back, while
// such news has not been coming too fast. The same problem with another effect, such as a failure in
// place of a slowdown, counts as new. err may be nil, for an effect alone. It calls user code.
func (d *Damper) Failed(effect string, err error) (isNews bool) {
	kinds := kindsOf(err)
	if err == nil {
		kinds = []kind{0}
	}
	var hasNew, hasReturning bool
	for _, kind := range kinds {
		known := d.find(effect, kind)
		switch {
		case known == nil:
			hasNew = true
		case known.hasHealed || time.Since(known.seenAt) > returnsAfter:
			hasReturning = true
		default:
			known.seenAt = time.Now()
		}
	}

	if hasNew {
		isNews = d.forNew.take(freeLines)
	}
	if hasReturning && !isNews {
		isNews = d.forReturning.Take()
	}
	if isNews {
		for _, kind := range kinds {
			d.remember(knownProblem{effect: effect, kind: kind, seenAt: time.Now()})
		}
	}
	return isNews
}

// Healed notes that no problem is left. It reports whether that is news, which it is if the last news
// was of a problem.
func (d *Damper) Healed() (isNews bool) {
	for i := range d.known {
		if !d.known[i].hasHealed {
			d.known[i].hasHealed = true
			isNews = true
		}
	}
	return isNews
}

// find returns the known problem of that effect and kind, or nil.
func (d *Damper) find(effect string, kind kind) *knownProblem {
	i := slices.IndexFunc(d.known, func(p knownProblem) bool { return p.effect == effect && p.kind == kind })
	if i < 0 {
		return nil
	}
	return &d.known[i]
}

// remember adds or renews p. If d is full, it forgets the oldest problem.
func (d *Damper) remember(p knownProblem) {
	if known := d.find(p.effect, p.kind); known != nil {
		*known = p
		return
	}
	if len(d.known) == mostRemembered {
		d.known = d.known[1:]
	}
	d.known = append(d.known, p)
}
