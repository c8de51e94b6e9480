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

// A judge holds the truth about every holder that a key has had, and what the replicas
// are doing. Its lock also guards whatever else of the model the replicas read.
type judge struct {
	mu     sync.Mutex
	began  time.Time
	trace  []string
	broken bool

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
	// owed says that it was recorded when it was deleted, and owedAsGone that nothing but
	// the deletion can then explain its departure.
	owed, owedAsGone bool
}

type job struct{ key, what string }

func (r *judge) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// note and fail are called with the lock held.
func (r *judge) note(format string, args ...any) {
	r.trace = append(r.trace, fmt.Sprintf("%8v ", time.Since(r.began).Round(time.Millisecond))+fmt.Sprintf(format, args...))
}

func (r *judge) fail(format string, args ...any) {
	r.broken = true
	r.note("BROKEN: "+format, args...)
}

func (r *judge) forgetWorkOf(p *program) {
	maps.DeleteFunc(r.work, func(_ job, by *program) bool { return by == p })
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
		if by != nil && (by != p || other == what || other == "depart" || what == "depart") {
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
		for uid, earlier := range p.holders {
			if earlier.key == key && earlier.owedAsGone && version != uid && version == p.uidOf(key) && version != "" {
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
			h.owed = false
			h.owedAsGone = h.owedAsGone && !gone
		}
	})
}

// checkIsGone takes an empty version for any holder, as a run may learn its own late.
func (r *judge) checkIsGone(key, version string) {
	for uid, h := range r.holders {
		if h.key == key && h.deleted && (version == uid || version == "") {
			return
		}
	}
	r.fail("%s %q is called gone, but was never deleted", key, version)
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
func (r *judge) running() (keys []string) {
	for j := range r.work {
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
