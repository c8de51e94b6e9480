package claims

import (
	"cmp"
	"fmt"

	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
)

// revisions is the Issuer's name for versions that identify nobody.
const revisions = "revision"

// A fact is what one node last said of a key. One that is Undesired is kept while the
// Host uses the key, so that a later deletion is known to be of the same holder.
type fact struct {
	Identity
	desire      Desire
	elsewhere   bool
	terminating bool
	dead        bool // some source has seen this ID deleted
	tombstone   bool // it was removed as Deleted, which counts once the source has synced
}

func (f fact) isDesired() bool { return f.desire >= HeldElsewhere && !f.dead }

// A Reason says why a source removes a key.
type Reason uint8

// The Reasons.
const (
	// Deselected means that the source may still see the key deleted.
	Deselected Reason = iota
	// Dropped means that the key may well exist, but the source no longer follows it.
	Dropped
	// Deleted is proof about the holder that the source last named.
	Deleted
	// HandedOver leaves the key to another replica.
	HandedOver
)

type removal[K comparable] struct {
	key    K
	id     string
	reason Reason
}

// Add desires key. Its version is an identity, so a new one proves that the last is gone.
// An empty version keeps the last.
func (n *Node[K]) Add(key K, version string) {
	n.desire(key, Identity{version, n.issuer}, true)
}

// Revise desires key at a version whose change restarts it, and proves nothing.
func (n *Node[K]) Revise(key K, revision string) {
	n.desire(key, Identity{revision, IssuerNamed(revisions)}, false)
}

func (n *Node[K]) desire(key K, id Identity, proves bool) {
	if !n.isValid(key) {
		return
	}
	n.space.Lock()
	defer n.space.Unlock()
	old := n.facts[key]
	if id.ID == "" && !old.dead && !old.tombstone {
		id = old.Identity
	}
	if old.desire == Desired && old.Identity == id {
		return
	}
	n.put(key, fact{Identity: id, desire: Desired})
	if proves && old.Differs(id) && !n.mayBeReplaying() {
		n.announceDeletion(key, old.ID)
	} else {
		n.space.Touch(key)
	}
}

// Elsewhere desires key on another replica. The channel is as Remove's.
func (n *Node[K]) Elsewhere(key K) <-chan struct{} {
	if !n.isValid(key) {
		return signals.Closed()
	}
	n.space.Lock()
	defer n.space.Unlock()
	n.put(key, fact{Identity: n.facts[key].Identity, desire: HeldElsewhere, elsewhere: true})
	n.space.Touch(key)
	return cmp.Or(n.space.Ended(key), signals.Closed())
}

// Remove stops desiring key. The channel closes when this replica has finished with it.
func (n *Node[K]) Remove(key K, reason Reason) <-chan struct{} {
	if n.check(key) != nil {
		n.ReportInput(invalidTopic(key), nil)
		return signals.Closed()
	}
	n.space.Lock()
	defer n.space.Unlock()
	n.remove(key, reason)
	return cmp.Or(n.space.Ended(key), signals.Closed())
}

// remove leaves the departure of a key that was elsewhere to the replica that held it.
func (n *Node[K]) remove(key K, reason Reason) {
	old := n.facts[key]
	next := fact{Identity: old.Identity, desire: Undesired, elsewhere: old.elsewhere || reason == HandedOver}
	switch {
	case reason != Deleted:
		n.put(key, next)
	case n.mayBeReplaying():
		next.tombstone, reason = true, Deselected
		n.put(key, next)
	case old.elsewhere:
		n.put(key, fact{desire: Undesired, elsewhere: true})
	default:
		delete(n.facts, key)
	}
	n.announce(removal[K]{key, old.ID, reason})
}

func (n *Node[K]) announce(r removal[K]) {
	n.removal = &r
	defer func() { n.removal = nil }()
	if r.reason == Deleted && r.id != "" {
		n.announceDeletion(r.key, r.id)
	} else {
		n.space.Touch(r.key)
	}
}

// isValid reports an invalid key, until its source removes it.
func (n *Node[K]) isValid(key K) bool {
	err := n.check(key)
	if err != nil {
		n.ReportInput(invalidTopic(key), fmt.Errorf("ignored a key: %w", err))
	}
	return err == nil
}

func invalidTopic[K comparable](key K) string { return problems.Hidden(fmt.Sprint("invalid ", key)) }

func (n *Node[K]) put(key K, f fact) {
	if n.facts == nil {
		n.facts = map[K]fact{}
	}
	if f.desire != Undesired || n.registry != nil {
		n.reviveIfWitness(key, f.ID)
	}
	old := n.facts[key]
	f.dead = n.space.graves.has(key, f.ID) || old.dead && old.ID == f.ID
	n.facts[key] = f
}

func (n *Node[K]) forgetIfUnused(key K) {
	if n.registry == nil && n.facts[key].desire == Undesired && n.space.Use(key) == Unused {
		delete(n.facts, key)
	}
}

func (n *Node[K]) ownKeys(yield func(K) bool) {
	if n.hooks.Parts != nil {
		n.hooks.Parts.Keys(yield)
	}
	for key, f := range n.facts {
		if f.isDesired() && !yield(key) {
			return
		}
	}
}

func (n *Node[K]) ownClaim(key K, about Identity) Claim {
	f, found := n.facts[key]
	c := Claim{Desire: Undesired, Elsewhere: f.elsewhere, Stale: n.isStale()}
	switch {
	case f.isDesired():
		c.Desire, c.Identity = f.desire, f.Identity
		if n.space.recordsListed != nil && n.mayBeReplaying() && about != f.Identity {
			c.Identity.Issuer = Issuer{} // or the record of a past holder would prove it gone
		}
	case !n.isOwnSynced() || n.isUnsureOf(key):
		c.Desire = Unknown
	}
	if n.registry != nil {
		c.Finding = n.registry.find(key, about, f, found)
		c.AskHolder = n.registry.asker(key, about, c.Evidence)
		c.Behind = c.Stale
	} else {
		c.Evidence = n.evidence(about, f)
	}
	if n.isSlot && c.Evidence == Absent && n.successorIsInDoubt(key, about) {
		c = c.Without(Unknown)
		c.Evidence = Awaited
	}
	if r := n.removal; r != nil && r.key == key {
		c.Final = r.reason == Dropped
		// A deletion that names no holder is of whichever one this source may speak for.
		isOurs := about.ID == "" || n.isSlot && about.Issuer == n.issuer
		if r.reason == Deleted && r.id == "" && isOurs && !f.elsewhere {
			c.Desire, c.Evidence = Undesired, Gone
		}
	}
	return c
}

// evidence is that of a source that names only the keys that it desires.
func (n *Node[K]) evidence(about Identity, f fact) Evidence {
	hasSuccessor := f.isDesired() && f.Differs(about) && f.Issuer == about.Issuer
	switch {
	case f.isDesired() && f.ID != "" && f.ID == about.ID:
		return Present
	case hasSuccessor && f.Issuer.String() == revisions:
		return Outdated
	case hasSuccessor:
		return Absent
	case !n.isOwnSynced():
		return Awaited
	}
	return NoEvidence
}

func (n *Node[K]) isUnsureOf(key K) bool {
	if n.unsure == nil {
		return false
	}
	unsure := true
	_ = panics.Catch(func() error { // a function that panics cannot vouch for the key
		unsure = n.unsure(key)
		return nil
	})
	return unsure
}
