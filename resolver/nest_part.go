package resolver

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/signals"
)

// A part is one outer key of a Nest. It exists while that key is desired or open, or the
// Lifecycle uses a key nested in it.
type part[O, I comparable] struct {
	*nest[O, I]
	key  O
	name string

	limits   limits
	opened   bool             // the outer keys' Lifecycle has been told to run it
	identity claims.Identity  // that it was opened for
	hasScope bool             // from the call of open until its last cleanup
	inner    *claims.Space[I] // nil while it is closed
	doubtful bool             // counted in the nest's doubts

	uses             map[I]claims.Use
	working, running int // keys with at least that Use
	stopped          signals.Change
	ended            chan struct{} // nil unless someone waits
}

// limits are what the nested keys' claims take from the outer key's.
type limits struct {
	desire                   claims.Desire
	elsewhere, stays, behind bool
}

func limitsOf(c claims.Claim) limits {
	return limits{c.Desire, c.Elsewhere, c.Stays, c.Behind && c.Desire == claims.Undesired}
}

// part returns key's, which review drops again if nothing needs it.
func (n *nest[O, I]) part(key O) *part[O, I] {
	p := n.parts[key]
	if p == nil {
		p = &part[O, I]{nest: n, key: key, name: fmt.Sprint(key), uses: map[I]claims.Use{}}
		p.limits = limitsOf(n.outer.Claim(key, claims.Identity{}))
		n.parts[key] = p
		n.outer.UseChanged(key)
	}
	return p
}

func (p *part[O, I]) nested(key I) Nested[O, I] { return Nested[O, I]{p.key, key} }

// isSynced is false of nil.
func (p *part[O, I]) isSynced() bool { return p != nil && p.inner != nil && p.inner.Root().IsSynced() }

// allKeys returns a snapshot of the inner keys that are desired or in use.
func (p *part[O, I]) allKeys() iter.Seq[I] {
	if p.inner != nil {
		return p.inner.AllKeys()
	}
	return slices.Values(slices.Collect(maps.Keys(p.uses)))
}

// touchAll follows a change to the part as a whole. It costs no other part anything.
func (p *part[O, I]) touchAll(keys iter.Seq[I]) {
	for key := range keys {
		p.node.Space().Touch(p.nested(key))
	}
	p.review()
}

// follow takes a change to the outer key's claim.
func (p *part[O, I]) follow() {
	c := p.outer.Claim(p.key, p.identity)
	if p.opened && c.Evidence == claims.Gone {
		if c.Desire == claims.Desired && c.Identity.Differs(p.identity) {
			p.opener.Add(p.key, c.Identity.ID) // which proves the last one gone
		} else {
			p.opener.Remove(p.key, claims.Deleted)
			p.opened = false
		}
		p.identity = claims.Identity{}
	}
	if c.Desire == claims.Desired {
		p.opened, p.identity = true, c.Holder(p.identity)
		p.opener.Revise(p.key, p.identity.ID)
	}
	if next := limitsOf(c); next != p.limits {
		p.limits = next
		p.touchAll(p.allKeys())
	} else {
		p.review()
	}
}

func (p *part[O, I]) setUse(key I, use claims.Use) {
	old := p.uses[key]
	if use == old {
		return
	}
	if use == claims.Unused {
		delete(p.uses, key)
	} else {
		p.uses[key] = use
	}
	p.working += oneIf(use >= claims.Working) - oneIf(old >= claims.Working)
	p.running += oneIf(use == claims.Running) - oneIf(old == claims.Running)
	if p.inner != nil {
		p.inner.UseChanged(key)
	}
	p.review()
}

// review draws the consequences of any change. An outer key that is no longer desired
// stays open while a nested key runs, so that one can drain, or find its cluster back.
func (p *part[O, I]) review() {
	if p.running == 0 {
		p.stopped.Notify()
		if p.opened && p.limits.desire != claims.Desired && !p.limits.stays {
			p.close()
		}
	}
	if p.ended != nil && p.hasEnded() {
		close(p.ended)
		p.ended = nil
	}

	isKnown := p.limits.desire == claims.Desired && p.isSynced() && p.inner.Root().IsComplete()
	doubtful := p.limits.desire >= claims.HeldElsewhere && !isKnown
	p.doubts += oneIf(doubtful) - oneIf(p.doubtful)
	p.doubtful = doubtful

	isNeeded := doubtful || p.opened || p.hasScope || len(p.uses) > 0
	if !isNeeded && p.parts[p.key] == p {
		delete(p.parts, p.key)
		p.outer.UseChanged(p.key)
	}
}

func (p *part[O, I]) close() {
	reason := claims.Dropped
	if p.limits.elsewhere {
		reason = claims.HandedOver
	}
	p.opener.Remove(p.key, reason)
	p.opened, p.identity = false, claims.Identity{}
}

// hasEnded reports whether this replica has finished with the key and those nested in it,
// or is to go on with them after all.
func (p *part[O, I]) hasEnded() bool {
	return p.working == 0 && !p.hasScope || p.limits.desire == claims.Desired
}

func (p *part[O, I]) anyRunning() (key I) {
	for key, use := range p.uses {
		if use == claims.Running {
			return key
		}
	}
	return key
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
