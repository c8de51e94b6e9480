package shard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A checker holds the truth about every holder that a key has had, and what the replicas
// are doing. Its lock also guards whatever else of the model the replicas read.
type checker struct {
	mu     sync.Mutex
	began  time.Time
	trace  []string
	broken bool

	hasLostRecords bool // the hub has been lost at least once

	holders map[string]*holder // by UID
	work    map[job]*program
	open    map[job]*program // by cluster, for each replica
}

// A holder is one namespace, from its creation.
type holder struct {
	key     string
	deleted bool // or terminating; one that a restore has lost is not
	// steady says that it has been desired, with the same labels, all its life.
	steady bool
	// mustDepart says that it was recorded when it was deleted, and mustDepartAsGone that nothing but
	// the deletion can then explain its departure.
	mustDepart, mustDepartAsGone bool
}

// A job is one thing that a replica does for a key: a run, a drain or a departure.
type job struct{ key, what string }

func (c *checker) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// note and fail are called with the lock held.
func (c *checker) note(format string, args ...any) {
	elapsed := time.Since(c.began).Round(time.Millisecond)
	c.trace = append(c.trace, fmt.Sprintf("%8v ", elapsed)+fmt.Sprintf(format, args...))
}

func (c *checker) fail(format string, args ...any) {
	c.broken = true
	c.note("BROKEN: "+format, args...)
}

func (c *checker) forgetWorkOf(p *program) {
	maps.DeleteFunc(c.work, func(_ job, by *program) bool { return by == p })
}

// begin checks that no other replica works on key, and that a departure overlaps nothing.
func (p *program) begin(key, what, version string, check func()) (end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return func() {}
	}
	p.note("%s: %s %s %s", p.name, what, key, version)
	if what == "run" {
		what = p.runName()
	}
	for _, other := range []string{p.runName(), "drain", "depart"} {
		by := p.work[job{key, other}]
		if p.elects && by != p && what == p.runName() {
			continue // a standby runs a key whatever the leader does with it
		}
		// Only a run and a drain may overlap, and only on one replica.
		mayOverlap := by == p && other != what && other != "depart" && what != "depart"
		if by != nil && !mayOverlap {
			p.fail("%s begins to %s %s during a %s on %s", p.name, what, key, other, by.name)
		}
	}
	if p.nested && what != "depart" && p.open[job{clusterOf(key), p.name}] == nil {
		p.fail("%s has not opened the cluster of %s", p.name, key)
	}
	check()
	p.work[job{key, what}] = p
	return func() {
		p.locked(func() {
			if p.work[job{key, what}] == p {
				delete(p.work, job{key, what})
			}
		})
	}
}

// runName is the same for all replicas, unless they are meant to run keys side by side.
func (p *program) runName() string {
	if p.elects {
		return "run on " + p.name
	}
	return "run"
}

func (p *program) beginRun(key, version string) (end func(gone bool)) {
	endWork := p.begin(key, "run", version, func() {
		if p.elects && p.disturbed {
			return // a standby knows only the records that its watch has delivered
		}
		// A replica that lags may still start an earlier holder, which inherits nothing new.
		isLatest := version != "" && version == p.uidOf(key)
		for uid, earlier := range p.holders {
			if isLatest && earlier.key == key && earlier.mustDepartAsGone && version != uid {
				p.fail("%s starts at %s, and inherits from %s", key, version, uid)
			}
		}
	})
	return func(gone bool) {
		p.locked(func() {
			p.note("%s: stop %s %s, gone %t", p.name, key, version, gone)
			if gone {
				p.checkIsGone(key, version)
			}
			if p.nested && !p.dead && p.open[job{clusterOf(key), p.name}] == nil {
				p.fail("%s has closed the cluster of %s too early", p.name, key)
			}
		})
		endWork()
	}
}

func (p *program) beginDrain(key string) (end func()) {
	return p.begin(key, "drain", "", func() {
		if p.mustKnowAsDesired(key) {
			p.fail("%s drains %s, which it has never seen undesired", p.name, key)
		}
	})
}

func (p *program) beginDeparture(key, version string, gone bool) (end func()) {
	return p.begin(key, "depart", fmt.Sprint(version, ", gone ", gone), func() {
		if gone {
			p.checkIsGone(key, version)
		}
	})
}

func (p *program) noteDeparted(key, version string, gone bool) {
	p.locked(func() {
		if h := p.holders[version]; h != nil && !p.dead {
			p.note("%s: departed %s %s", p.name, key, version)
			h.mustDepart = false
			h.mustDepartAsGone = h.mustDepartAsGone && !gone
		}
	})
}

// noteHeldAsLost excuses a deletion that came between a replica's decision to hold a departure and
// its write of that. The record then looked intact, but the replica had already ceased to trust it.
func (c *checker) noteHeldAsLost(version string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.holders[version]; h != nil && c.hasLostRecords {
		c.note("%s %s is held as lost", h.key, version)
		h.mustDepart, h.mustDepartAsGone = false, false
	}
}

// checkIsGone fails the sequence unless that holder of key was deleted. It takes an empty version
// for any holder, as a run may learn its own late.
func (c *checker) checkIsGone(key, version string) {
	for uid, h := range c.holders {
		isMeant := version == uid || version == ""
		if h.key == key && h.deleted && isMeant {
			return
		}
	}
	c.fail("%s %q is called gone, but was never deleted", key, version)
}

func (p *program) noteOpen(scope *lifecycle.Scope[string]) {
	opened := job{scope.Key(), p.name}
	p.locked(func() { p.open[opened] = p })
	scope.Defer(func(context.Context) error {
		p.locked(func() { delete(p.open, opened) })
		return nil
	})
}

// running returns the keys that have a run, in order.
func (c *checker) running() (keys []string) {
	for j := range c.work {
		if strings.HasPrefix(j.what, "run") {
			keys = append(keys, j.key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func clusterOf(key string) string {
	cluster, _, nested := strings.Cut(key, "/")
	if !nested {
		return ""
	}
	return cluster
}

func nameOf(key string) string { return key[strings.Index(key, "/")+1:] }
