package problems

import (
	"hash/maphash"
	"slices"
	"time"
)

const (
	remembered = 32 // problems, since a retry may fail in one of several ways
	freeLines  = 10 // after these, the gap between lines doubles from a second
	longestGap = 2 * time.Hour
	// returnsAfter is longer than any wait between retries, so a problem that has not been seen for
	// that long had gone.
	returnsAfter = 30 * time.Minute
)

// A Damper decides which changes of one thing's trouble are news, and so worth a log line or an
// Event. The zero value is ready to use.
type Damper struct {
	known []memory // the latest that were news, oldest first
	// Problems that come back have an allowance apart, so that flapping hides no new problem.
	firsts, returns Allowance
}

type memory struct {
	effect    string
	kind      kind
	seenAt    time.Time
	hasHealed bool
}

// Failed reports whether err holds news: a problem that is new or has come back, while such news has
// not been coming too fast. The same problem with another effect, such as a failure in place of a
// slowdown, counts as new. err may be nil, for an effect alone. It calls user code.
func (d *Damper) Failed(effect string, err error) bool {
	kinds := kindsOf(err)
	if err == nil {
		kinds = []kind{0}
	}
	var hasFirst, hasReturn bool
	for _, kind := range kinds {
		switch m := d.find(effect, kind); {
		case m == nil:
			hasFirst = true
		case m.hasHealed || time.Since(m.seenAt) > returnsAfter:
			hasReturn = true
		default:
			m.seenAt = time.Now()
		}
	}
	isNews := hasFirst && d.firsts.take(freeLines) || hasReturn && d.returns.Take()
	if isNews {
		for _, kind := range kinds {
			d.remember(memory{effect: effect, kind: kind, seenAt: time.Now()})
		}
	}
	return isNews
}

func (d *Damper) find(effect string, kind kind) *memory {
	i := slices.IndexFunc(d.known, func(m memory) bool { return m.effect == effect && m.kind == kind })
	if i < 0 {
		return nil
	}
	return &d.known[i]
}

func (d *Damper) remember(m memory) {
	if known := d.find(m.effect, m.kind); known != nil {
		*known = m
		return
	}
	d.known = append(d.known[max(0, len(d.known)-remembered+1):], m)
}

// Healed reports whether the recovery is news, which it is if the last news was of a problem.
func (d *Damper) Healed() (isNews bool) {
	for i := range d.known {
		isNews = isNews || !d.known[i].hasHealed
		d.known[i].hasHealed = true
	}
	return isNews
}

// An Allowance admits repeats less and less often, until it has had a long rest. The zero value is
// ready to use.
type Allowance struct {
	taken int
	last  time.Time
}

// Take reports whether one more repeat is admitted.
func (a *Allowance) Take() bool { return a.take(freeLines - 1) } // the first time was one of the free ones

func (a *Allowance) take(free int) bool {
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

// mostDeparted bounds the memory of a Departed.
const mostDeparted = 1000

// Departed keeps the damping of keys that have stopped, so that a key which comes and goes is damped
// too. It holds on to no key. The zero value is empty.
type Departed[K comparable, V any] struct {
	seed   maphash.Seed
	byHash map[uint64]V
}

// Put keeps value. When it is full, it first forgets all the others.
func (d *Departed[K, V]) Put(key K, value V) {
	if d.byHash == nil || len(d.byHash) >= mostDeparted {
		d.seed = maphash.MakeSeed()
		d.byHash = map[uint64]V{}
	}
	d.byHash[maphash.Comparable(d.seed, key)] = value
}

// Take returns what was kept for key, or the zero value, and forgets it.
func (d *Departed[K, V]) Take(key K) (value V) {
	if d.byHash != nil {
		hash := maphash.Comparable(d.seed, key)
		value = d.byHash[hash]
		delete(d.byHash, hash)
	}
	return value
}
