// Package claims holds what a Lifecycle's sources say, as one tree that can be asked
// about any key.
//
// The leaves hold facts. Every other node is a rule that makes one claim of its
// children's, so the order of the rules cannot change what a fact means. A change calls
// the Lifecycle with the key alone, and the Lifecycle asks the root.
//
// The Lifecycle's own lock guards the whole tree. Methods that change a Node take it.
// Node.Claim, the hooks and the methods of a Space need it held.
package claims

import (
	"cmp"
	"context"
	"unique"

	"github.com/tenure/tenure/internal/revision"
)

// A Desire has the values of lifecycle.Desire.
type Desire uint8

// The Desires.
const (
	Unknown Desire = iota
	Undesired
	HeldElsewhere
	Desired
)

// An Identity tells one holder of a key from the next. Its zero value matches any.
type Identity struct {
	// ID is the key's version, such as a namespace's UID.
	ID string
	// Issuer alone can prove from the ID's absence that its holder is gone.
	Issuer Issuer
}

// Differs reports whether the two are known to be different holders.
func (id Identity) Differs(other Identity) bool {
	return id.ID != "" && other.ID != "" && id.ID != other.ID
}

// An Issuer names a source in a way that lasts across restarts. Its zero value is
// unknown. It is one word long, because every key has one.
type Issuer struct{ name unique.Handle[string] }

// IssuerNamed is the inverse of Issuer.String.
func IssuerNamed(name string) Issuer {
	if name == "" {
		return Issuer{}
	}
	return Issuer{unique.Make(name)}
}

// String returns the name that records store.
func (i Issuer) String() string {
	if i == (Issuer{}) {
		return ""
	}
	return i.name.Value()
}

// Evidence is what the sources know of one Identity. Where they disagree, the greater
// value wins.
type Evidence uint8

const (
	// NoEvidence means that no source speaks for the identity.
	NoEvidence Evidence = iota
	// Awaited means that a source which might speak for it has not synced.
	Awaited
	// Outdated means that the source has moved on from it, which proves nothing.
	Outdated
	// OtherCluster means that it was issued by a cluster that the source no longer
	// talks to, as after a restore.
	OtherCluster
	// Absent means that its issuer does not have it. That is proof only together with a
	// record that has never been restored.
	Absent
	// RolledBack means that it vanished when its cluster's storage went back in time. That
	// outweighs the absence in another watch, which may not have noticed the restore.
	RolledBack
	// Present means that a source has it.
	Present
	// Terminating means that it is being deleted, which cannot be undone.
	Terminating
	// Gone means that a source has seen it deleted.
	Gone
)

// A Finding is the Evidence about an identity, and what its source can add to that.
type Finding struct {
	Evidence Evidence
	// Issuer is that of a Registry which has the identity, whether or not it desires the key.
	Issuer Issuer
	// Seen is how far the watch has come that finds the identity Present or Absent.
	Seen revision.Sighting
	// Missing says that nothing has the key's name, so there is nothing to drain.
	Missing bool
	// Unseen says that some watch of the identity's own cluster lacks it, and so may have
	// yet to deliver it.
	Unseen bool
	// Disputed says that the identity is Present in one watch and Absent from another.
	// Either may be the one that lags.
	Disputed bool
	// Verify asks the source's server whether the identity may be alive. It may be nil,
	// and must be called without the lock.
	Verify func(context.Context) (Answer, error)
	// AskHolder asks the server for the ID that has the key now, which is "" if none has. It is nil
	// unless a Registry watches the cluster that issued the identity. It must be called
	// without the lock.
	AskHolder func(context.Context) (id string, err error)
}

// An Answer is a server's word about an identity. Unlike a watch, it cannot lag.
type Answer struct {
	MayBeAlive bool
	Seen       revision.Sighting
}

// HasVanished reports whether the identity's source no longer has it, and did not see it go.
func (f Finding) HasVanished() bool {
	return f.Evidence == OtherCluster || f.Evidence == Absent || f.Evidence == RolledBack
}

// Beside returns what two sources have found together.
func (f Finding) Beside(other Finding) Finding {
	if other.Evidence > f.Evidence {
		f, other = other, f
	}
	if f.Evidence == Present && (other.Disputed || other.Evidence == Absent && other.Verify != nil) {
		f.Disputed, f.Verify = true, other.Verify
	}
	if f.Evidence == other.Evidence && other.Seen.Revision > f.Seen.Revision {
		f.Seen = other.Seen
	}
	if f.AskHolder == nil {
		f.AskHolder = other.AskHolder
	}
	f.Unseen = f.Unseen || other.Unseen
	return f
}

// An Outer is the state of a nested key's outer key.
type Outer uint8

// The states of an outer key. In a union, the greater value wins.
const (
	NotNested Outer = iota
	OuterClosed
	OuterOpen
)

// A Claim is the answer about one key, and about one identity that has held it.
type Claim struct {
	Desire Desire
	// Identity is the holder that is desired, here or elsewhere.
	Identity Identity
	// Elsewhere says that another replica takes the key's departure steps. A key that
	// a source outside the shards desires runs here all the same.
	Elsewhere bool
	Outer     Outer
	// Stays says that the key is Unknown only because it might be excluded. It must not
	// start, but need not stop.
	Stays bool
	// Final says that the source will have no more news of an undesired key, so that
	// nothing would ever end a run that was kept.
	Final bool
	// Stale says that a source reports trouble. That is no doubt about any key.
	Stale bool
	// Behind says that a watch of the key's cluster is down, so it may have missed the very
	// change that made another source drop the key.
	Behind bool
	Finding
}

// IsDesired reports whether some replica should run the key.
func (c Claim) IsDesired() bool { return c.Desire >= HeldElsewhere }

// CanRun is false for a nested key whose outer key is not open.
func (c Claim) CanRun() bool { return c.Desire == Desired || c.Outer != OuterClosed }

// Holder returns the identity that a desired key should have, given the one that the
// claim was asked about. It keeps that one for as long as a source has it, or may yet
// turn out to, so that sources that disagree do not take turns.
func (c Claim) Holder(current Identity) Identity {
	mayLive := c.Evidence == Awaited || c.Evidence == Present || c.Evidence == Terminating
	if c.Identity.ID == "" || c.Identity.Differs(current) && mayLive {
		// A record may lack the Issuer, without which it can prove no deletion.
		return Identity{current.ID, cmp.Or(current.Issuer, c.Issuer)}
	}
	return c.Identity
}

// or is the rule of a union.
func (c Claim) or(other Claim, about Identity) Claim {
	if other.Desire.strength() > c.Desire.strength() {
		c.Desire = other.Desire
	}
	if other.Identity.likeness(about) > c.Identity.likeness(about) {
		c.Identity = other.Identity
	}
	c.Finding = c.Beside(other.Finding)
	c.Outer = max(c.Outer, other.Outer)
	c.Elsewhere = c.Elsewhere || other.Elsewhere
	c.Stays = c.Stays || other.Stays
	c.Final = c.Final || other.Final
	c.Stale = c.Stale || other.Stale
	c.Behind = c.Behind || other.Behind
	return c
}

// strength puts Undesired below Unknown, because unknown must never read as absent.
func (d Desire) strength() int {
	if d == Undesired {
		return -1
	}
	return int(d)
}

func (id Identity) likeness(other Identity) int {
	switch {
	case id.ID == "":
		return 0
	case id.ID != other.ID:
		return 1
	case id.Issuer != other.Issuer:
		return 2
	}
	return 3
}

// Without returns the claim with a Desire that names no holder.
func (c Claim) Without(desire Desire) Claim {
	c.Desire = desire
	c.Identity = Identity{}
	c.Stays = c.Stays && desire == Unknown
	return c
}
