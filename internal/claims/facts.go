package claims

import (
	"cmp"
	"fmt"

	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
)

// revisionIssuer is the Issuer's name for the versions that Revise is given, which identify no
// holder.
const revisionIssuer = "revision"

// A fact is what one node last said of a key. One that is Undesired is kept while the
// Host uses the key, so that a later deletion is known to be of the same holder.
type fact struct {
	Identity
	desire      Desire
	elsewhere   bool // another replica takes the key's departure steps
	terminating bool // the holder is being deleted
	dead        bool // some source has seen this ID deleted
	tombstone   bool // the key was removed as Deleted, which counts only once the source has synced
}

func (f fact) isDesired() bool { return f.desire >= HeldElsewhere && !f.dead }

// A Reason says why a source removes a key.
type Reason uint8

const (
	// Deselected means that the key is no longer desired, and that the source may still see it
	// deleted.
	Deselected Reason = iota
	// Dropped means that the key may well exist, but the source no longer follows it.
	Dropped
	// Deleted means that the holder which the source last named is proven to be gone.
	Deleted
	// HandedOver means that the key is left to another replica.
	HandedOver
)

// A removal is a Remove that is being announced. Some Reasons leave no fact behind, so ownClaim
// finds them here while the Host asks.
type removal[K comparable] struct {
	key    K
	id     string
	reason Reason
}

// Add desires key. Its version is an identity, so a new one proves that the last is gone.
// An empty version keeps the last.
func (n *Node[K]) Add(key K, version string) {
	n.desire(key, Identity{ID: version, Issuer: n.issuer}, true)
}

// Revise desires key at a version whose change restarts it, and proves nothing.
func (n *Node[K]) Revise(key K, revision string) {
	n.desire(key, Identity{ID: revision, Issuer: IssuerNamed(revisionIssuer)}, false)
}

// desire is Add and Revise, and takes the lock. provesLastGone says whether a new ID proves that
// the last holder is gone.
func (n *Node[K]) desire(key K, id Identity, provesLastGone bool) {
	if !n.validate(key) {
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
	if provesLastGone && old.Differs(id) && !n.mayBeReplaying() {
		n.announceDeletion(key, old.ID)
	} else {
		n.space.Touch(key)
	}
}

// Elsewhere desires key on another replica. The channel is as Remove's.
func (n *Node[K]) Elsewhere(key K) <-chan struct{} {
	if !n.validate(key) {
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

// remove is Remove with the lock held. The departure of a key that was elsewhere is left to the
// replica that held it.
func (n *Node[K]) remove(key K, reason Reason) {
	old := n.facts[key]
	next := fact{Identity: old.Identity, desire: Undesired, elsewhere: old.elsewhere || reason == HandedOver}
	switch {
	case reason != Deleted:
		n.put(key, next)
	case n.mayBeReplaying():
		// The deletion may be old history. announceTombstone tells of it if it still stands at the sync.
		next.tombstone = true
		reason = Deselected
		n.put(key, next)
	case old.elsewhere:
		n.put(key, fact{desire: Undesired, elsewhere: true})
	default:
		delete(n.facts, key)
	}
	n.announce(removal[K]{key: key, id: old.ID, reason: reason})
}

// announce tells the Host of a removal, which n's claims reflect for the length of the call.
func (n *Node[K]) announce(r removal[K]) {
	n.removal = &r
	defer func() { n.removal = nil }()
	if r.reason == Deleted && r.id != "" {
		n.announceDeletion(r.key, r.id)
	} else {
		n.space.Touch(r.key)
	}
}

// validate reports whether key is valid. If it is not, it shows in status until its source removes
// it. The lock must not be held.
func (n *Node[K]) validate(key K) bool {
	err := n.check(key)
	if err != nil {
		n.ReportInput(invalidTopic(key), fmt.Errorf("ignored a key: %w", err))
	}
	return err == nil
}

func invalidTopic[K comparable](key K) string { return problems.Hidden(fmt.Sprint("invalid ", key)) }

// put stores f, and marks it dead if its holder has been seen deleted. It does not tell the Host.
func (n *Node[K]) put(key K, f fact) {
	if n.facts == nil {
		n.facts = map[K]fact{}
	}
	if f.desire != Undesired || n.registry != nil {
		n.reviveIfWitness(key, f.ID)
	}
	old := n.facts[key]
	wasDead := old.dead && old.ID == f.ID
	f.dead = wasDead || n.space.graves.has(key, f.ID)
	n.facts[key] = f
}

// forgetIfUnused drops the fact about an undesired key once the Host has finished with it. A
// Registry keeps its facts, because it must know every holder.
func (n *Node[K]) forgetIfUnused(key K) {
	if n.registry == nil && n.facts[key].desire == Undesired && n.space.Use(key) == Unused {
		delete(n.facts, key)
	}
}

// ownKeys yields the keys that n's facts desire, and those of its Parts. It leaves out its
// children's.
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

// ownClaim returns what n's own facts say about key, without its children's.
func (n *Node[K]) ownClaim(key K, about Identity) Claim {
	f, found := n.facts[key]
	c := Claim{Desire: Undesired, Elsewhere: f.elsewhere, Stale: n.isStale()}
	switch {
	case f.isDesired():
		c.Desire = f.desire
		c.Identity = f.Identity
		if n.space.hasOffboarding() && n.mayBeReplaying() && about != f.Identity {
			// This may be a past holder. If it were recorded with its Issuer, the next holder in
			// the replay would prove it gone.
			c.Identity.Issuer = Issuer{}
		}
	case !n.isOwnSynced() || n.isUnsureOf(key):
		c.Desire = Unknown
	}
	if n.registry != nil {
		c.Finding = n.registry.find(key, about, f, found)
		c.AskHolder = n.registry.holderLookUp(key, about, c.Evidence)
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
		// A deletion that names no holder applies to any holder that this source may have issued.
		namesNoHolder := r.reason == Deleted && r.id == ""
		isIssuedHere := n.isSlot && about.Issuer == n.issuer
		mayBeOurs := about.ID == "" || isIssuedHere
		if namesNoHolder && mayBeOurs && !f.elsewhere {
			c.Desire = Undesired
			c.Evidence = Gone
		}
	}
	return c
}

// evidence returns what the fact f shows about a holder, for a source that is no Registry and so
// names only the keys that it desires.
func (n *Node[K]) evidence(about Identity, f fact) Evidence {
	hasSuccessor := f.isDesired() && f.Differs(about) && f.Issuer == about.Issuer
	switch {
	case f.isDesired() && f.ID != "" && f.ID == about.ID:
		return Present
	case hasSuccessor && f.Issuer.String() == revisionIssuer:
		return Outdated
	case hasSuccessor:
		return Absent
	case !n.isOwnSynced():
		return Awaited
	}
	return NoEvidence
}

// isUnsureOf asks the function that was given to Unsure. If that panics, the key is unknown.
func (n *Node[K]) isUnsureOf(key K) bool {
	if n.unsure == nil {
		return false
	}
	unsure := true
	_ = panics.Catch(func() error {
		unsure = n.unsure(key)
		return nil
	})
	return unsure
}
