package resolver

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/signals"
)

// A part is the state of one outer key of a Nest. It exists while that key is desired or open, or
// the user's Lifecycle uses a key nested in it. That Lifecycle's lock is held in all of its
// methods.
type part[O, I comparable] struct {
	*nest[O, I]
	key  O
	name string // the key as it prints

	limits     limits
	opened     bool             // the private Lifecycle has been told to run the key
	identity   claims.Identity  // the holder that it was opened for
	hasScope   bool             // true from the call of open until its last cleanup
	inner      *claims.Space[I] // holds what the inner source says; nil while the part is closed
	incomplete bool             // the part is counted in the nest's incompleteParts

	uses             map[I]claims.Use // what the user's Lifecycle holds for each nested key
	working, running int              // how many nested keys have at least that Use
	stopped          signals.Change   // notified when no nested key is running
	ended            chan struct{}    // closed once hasEnded is true; nil unless someone waits
}

// limits are what the nested keys' claims take from the outer key's. When they change, every nested
// key must be looked at again.
type limits struct {
	desire                   claims.Desire
	elsewhere, stays, behind bool
}

func limitsOf(c claims.Claim) limits {
	return limits{
		desire:    c.Desire,
		elsewhere: c.Elsewhere,
		stays:     c.Stays,
		behind:    c.Behind && c.Desire == claims.Undesired,
	}
}

// part returns key's part, and makes one if there is none. review drops it again if nothing needs
// it.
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

func (p *part[O, I]) nested(key I) Nested[O, I] { return Nested[O, I]{Outer: p.key, Inner: key} }

// isSynced reports whether the part is open and its inner source has synced. p may be nil.
func (p *part[O, I]) isSynced() bool { return p != nil && p.inner != nil && p.inner.Root().IsSynced() }

// allKeys returns a snapshot of the inner keys that are desired or in use.
func (p *part[O, I]) allKeys() iter.Seq[I] {
	if p.inner != nil {
		return p.inner.AllKeys()
	}
	return slices.Values(slices.Collect(maps.Keys(p.uses)))
}

// touchAll has the given nested keys looked at again, after a change to the part as a whole. It
// visits no key of any other part.
func (p *part[O, I]) touchAll(keys iter.Seq[I]) {
	for key := range keys {
		p.node.Space().Touch(p.nested(key))
	}
	p.review()
}

// follow brings the part in line with the outer key's claim, after that may have changed. It has
// the private Lifecycle open or restart the key, and leaves closing one that is merely undesired to
// review.
func (p *part[O, I]) follow() {
	c := p.outer.Claim(p.key, p.identity)
	if p.opened && c.Evidence == claims.Gone {
		if c.Desire == claims.Desired && c.Identity.Differs(p.identity) {
			// Adding the next holder proves to the private Lifecycle that the last one is gone.
			p.opener.Add(p.key, c.Identity.ID)
		} else {
			p.opener.Remove(p.key, claims.Deleted)
			p.opened = false
		}
		p.identity = claims.Identity{}
	}
	if c.Desire == claims.Desired {
		p.opened = true
		p.identity = c.Holder(p.identity)
		p.opener.Revise(p.key, p.identity.ID)
	}
	if next := limitsOf(c); next != p.limits {
		p.limits = next
		p.touchAll(p.allKeys())
	} else {
		p.review()
	}
}

// setUse records what the user's Lifecycle now holds for a nested key.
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

// review is called after any change to the part. It closes the outer key if that is due, wakes
// whoever waits for the part, and drops the part if nothing needs it.
func (p *part[O, I]) review() {
	if p.running == 0 {
		p.stopped.Notify()
		// An outer key that is no longer desired has stayed open until now, so that its nested keys
		// could drain, or run on if it came back.
		shouldStayOpen := p.limits.desire == claims.Desired || p.limits.stays
		if p.opened && !shouldStayOpen {
			p.close()
		}
	}
	if p.ended != nil && p.hasEnded() {
		close(p.ended)
		p.ended = nil
	}

	isKnown := p.limits.desire == claims.Desired && p.isSynced() && p.inner.Root().IsComplete()
	incomplete := p.limits.desire >= claims.HeldElsewhere && !isKnown
	p.incompleteParts += oneIf(incomplete) - oneIf(p.incomplete)
	p.incomplete = incomplete

	isNeeded := incomplete || p.opened || p.hasScope || len(p.uses) > 0
	if !isNeeded && p.parts[p.key] == p {
		delete(p.parts, p.key)
		p.outer.UseChanged(p.key)
	}
}

// close tells the private Lifecycle to stop the outer key. It does not wait.
func (p *part[O, I]) close() {
	reason := claims.Dropped
	if p.limits.elsewhere {
		reason = claims.HandedOver
	}
	p.opener.Remove(p.key, reason)
	p.opened = false
	p.identity = claims.Identity{}
}

// hasEnded reports whether this replica has finished with the key and those nested in it,
// or is to go on with them after all.
func (p *part[O, I]) hasEnded() bool {
	hasFinished := p.working == 0 && !p.hasScope
	return hasFinished || p.limits.desire == claims.Desired
}

// anyRunning returns one of the nested keys that are running, for an error to name.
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
