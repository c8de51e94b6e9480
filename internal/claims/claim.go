// Package claims holds what a Lifecycle's sources say, as one tree that can be asked about any key.
//
// The leaves of the tree hold facts. Every other node is a rule that combines its children's claims
// into one, so the order of the rules cannot change what a fact means. When a fact changes, the
// Lifecycle is told only which key it concerns, and asks the root for that key's [Claim].
//
// A key's holder is the tenant that has the key at one time. A namespace that is deleted and
// created again is one key with two holders, each with its own [Identity].
//
// The Lifecycle's lock guards the whole tree, and "the lock" means that one. The exported methods
// that change a [Node] take it, unless their comments say otherwise. Node.Claim, the [Hooks], a
// [Host]'s methods and a [Space]'s methods are called with it held.
package claims

import (
	"cmp"
	"context"
	"unique"

	"github.com/tenure/tenure/internal/revision"
)

// A Desire says whether a key should run. It has the values of lifecycle.Desire.
type Desire uint8

const (
	// Unknown means that a source which may desire the key has yet to say.
	Unknown Desire = iota
	// Undesired means that no replica should run the key.
	Undesired
	// HeldElsewhere means that the key is desired, and is another replica's to run.
	HeldElsewhere
	// Desired means that this replica should run the key.
	Desired
)

// An Identity tells one holder of a key from the next. Its zero value matches any.
type Identity struct {
	// ID is the key's version, such as a namespace's UID.
	ID string
	// Issuer is the source that gave the ID. Only that source can prove, by lacking the ID, that
	// the holder is gone.
	Issuer Issuer
}

// Differs reports whether the two are known to be different holders.
func (id Identity) Differs(other Identity) bool {
	return id.ID != "" && other.ID != "" && id.ID != other.ID
}

// An Issuer names a source in a way that lasts across restarts. Its zero value is an unknown
// source. It is one word long, because every key has one.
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
	// NoEvidence means that no source knows anything about the identity.
	NoEvidence Evidence = iota
	// Awaited means that a source which might know the identity has not synced.
	Awaited
	// Outdated means that the source no longer has the identity, and that this proves nothing.
	Outdated
	// OtherCluster means that the identity was issued by a cluster that the source no longer talks
	// to, as after a restore.
	OtherCluster
	// Absent means that the identity's issuer does not have it. That is proof of a deletion only
	// together with a record that has never been restored.
	Absent
	// RolledBack means that the identity vanished when its cluster's storage went back in time.
	// That outweighs its absence from another watch, which may not have noticed the restore.
	RolledBack
	// Present means that a source has the identity.
	Present
	// Terminating means that the holder is being deleted, which cannot be undone.
	Terminating
	// Gone means that a source has seen the holder deleted.
	Gone
)

// A Finding is the Evidence about an identity, and what its source can add to that.
type Finding struct {
	Evidence Evidence
	// Issuer is set by a Registry that has the identity, whether or not it desires the key.
	Issuer Issuer
	// Seen is the revision that the watch had reached when it found the identity Present or Absent.
	Seen revision.Sighting
	// Missing says that nothing has the key's name, so there is nothing to drain.
	Missing bool
	// Unseen says that some watch of the identity's own cluster lacks it, and so may have yet to
	// deliver it.
	Unseen bool
	// Disputed says that the identity is Present in one watch and Absent from another.
	// Either may be the one that lags.
	Disputed bool
	// Verify asks the source's server whether the holder may be alive. It may be nil. It blocks, so
	// it must be called without the lock.
	Verify func(context.Context) (Answer, error)
	// AskHolder asks the server for the ID that has the key now, which is "" if none has. It is nil
	// unless a Registry watches the cluster that issued the identity. It blocks, so it must be
	// called without the lock.
	AskHolder func(context.Context) (id string, err error)
}

// An Answer is what a server has replied about an identity. Unlike a watch, it cannot lag.
type Answer struct {
	// MayBeAlive is false only if the server lacks the identity, and is still the cluster that the
	// source watches. For the Evidence OtherCluster, that is not the cluster that issued it.
	MayBeAlive bool
	// Seen is the revision at which the server lacked it.
	Seen revision.Sighting
}

// HasVanished reports whether the identity's source no longer has it, and did not see it go.
func (f Finding) HasVanished() bool {
	return f.Evidence == OtherCluster || f.Evidence == Absent || f.Evidence == RolledBack
}

// Beside combines what two sources have found about one identity. The stronger Evidence wins.
func (f Finding) Beside(other Finding) Finding {
	if other.Evidence > f.Evidence {
		f, other = other, f
	}
	isAbsentFromWatch := other.Evidence == Absent && other.Verify != nil
	isContradicted := other.Disputed || isAbsentFromWatch
	if f.Evidence == Present && isContradicted {
		f.Disputed = true
		f.Verify = other.Verify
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

// In a union, the greater value wins.
const (
	// NotNested means that the key has no outer key.
	NotNested Outer = iota
	// OuterClosed means that the outer key has no inner source, so the key cannot run.
	OuterClosed
	// OuterOpen means that the outer key's inner source has been opened.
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
	// Outer is the state of the key's outer key, if it is a key of a Nest.
	Outer Outer
	// Stays says that the key is Unknown only because it might be excluded. It must not
	// start, but need not stop.
	Stays bool
	// Final says that the source no longer follows an undesired key. So a run that was retained
	// would never be ended.
	Final bool
	// Stale says that a source reports trouble. Its last answer stands, so that alone puts no key
	// in doubt.
	Stale bool
	// Behind says that a watch of the key's cluster is down, so it may have missed the very
	// change that made another source drop the key.
	Behind bool
	// Finding is about the identity that was asked about, which need not be Identity.
	Finding
}

// IsDesired reports whether some replica should run the key.
func (c Claim) IsDesired() bool { return c.Desire >= HeldElsewhere }

// CanRun reports false only for a nested key that is not Desired and whose outer key is closed.
func (c Claim) CanRun() bool { return c.Desire == Desired || c.Outer != OuterClosed }

// Holder returns the identity that a desired key should have, given the current one, which the
// claim was asked about. It keeps the current one for as long as a source has it, or may yet turn
// out to. Otherwise two sources that disagree would restart the key by turns.
func (c Claim) Holder(current Identity) Identity {
	mayLive := c.Evidence == Awaited || c.Evidence == Present || c.Evidence == Terminating
	outranksOther := mayLive && c.Identity.Differs(current)
	if c.Identity.ID == "" || outranksOther {
		// A record may lack the Issuer, without which it can prove no deletion.
		return Identity{ID: current.ID, Issuer: cmp.Or(current.Issuer, c.Issuer)}
	}
	return c.Identity
}

// union combines the claims of two sources that stand side by side. Of their two holders, it keeps
// the one that better matches about.
func (c Claim) union(other Claim, about Identity) Claim {
	if other.Desire.precedence() > c.Desire.precedence() {
		c.Desire = other.Desire
	}
	if other.Identity.matchScore(about) > c.Identity.matchScore(about) {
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

// precedence orders the Desires in a union. It puts Undesired below Unknown, because a key that one
// source may desire must never read as undesired.
func (d Desire) precedence() int {
	if d == Undesired {
		return -1
	}
	return int(d)
}

// matchScore says how well id matches other. From the lowest: id is empty, has another ID, has the
// same ID from another Issuer, or is equal.
func (id Identity) matchScore(other Identity) int {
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

// Without returns the claim without its holder, and with desire in place of its own. A rule uses it
// to overrule a source that desires the key.
func (c Claim) Without(desire Desire) Claim {
	c.Desire = desire
	c.Identity = Identity{}
	c.Stays = c.Stays && desire == Unknown
	return c
}
