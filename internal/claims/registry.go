package claims

import (
	"cmp"
	"context"
	"strings"

	"github.com/tenure/tenure/internal/revision"
)

// registryPrefix begins the Issuer's name for a cluster. The UID of its anchor follows.
const registryPrefix = "cluster/"

// A Registry is a source that sees every object of a cluster that can hold a key,
// selected or not. So it can tell a holder that is deselected from one that is absent.
type Registry[K comparable] struct {
	node      *Node[K]
	anchorKey K
	lookUp    LookUp[K]
	recheck   Recheck[K]
	listed    bool              // the first list is in
	anchor    string            // the UID that anchorKey has, or empty if the list had none
	seen      revision.Sighting // of the latest list or event

	// missedDeletions is nil until a list has followed a restore. It then has the UIDs that were
	// there after the restore, and that a later list lacked. Any other may have been lost in it.
	missedDeletions map[string]bool
}

// An Object is what a Registry needs to know of one holder.
type Object struct {
	UID         string
	Selected    bool
	Terminating bool
	Revision    uint64 // zero if it is not known
}

// A Listing is what is known of a list as a whole.
type Listing struct {
	Revision uint64 // zero if it is not known
	// FollowsRestore says that the cluster's storage has gone back in time. The UIDs and the
	// anchor stay as they were, so nothing else shows that what the list lacks was never deleted.
	FollowsRestore bool
}

// A LookUp asks the server for an object's UID, which is "" if there is none, and for the
// revision of that answer.
type LookUp[K comparable] func(ctx context.Context, key K) (uid string, listed uint64, err error)

// A Recheck is a cheaper LookUp, for a key whose holder the watch shows as Present. It may take a
// recent answer about that holder for the server's.
type Recheck[K comparable] func(ctx context.Context, key K, uid string) (holder string, err error)

// NewRegistry makes n a Registry. anchorKey names the anchor: an object that lasts as long as its
// cluster does, so that its UID tells one cluster from another.
func NewRegistry[K comparable](n *Node[K], anchorKey K, lookUp LookUp[K], recheck Recheck[K]) *Registry[K] {
	n.space.Lock()
	defer n.space.Unlock()
	n.registry = &Registry[K]{node: n, anchorKey: anchorKey, lookUp: lookUp, recheck: recheck}
	return n.registry
}

// Put takes an object that the watch has seen added or changed.
func (r *Registry[K]) Put(key K, obj Object) {
	r.node.space.Lock()
	defer r.node.space.Unlock()
	r.advanceTo(obj)
	old, changed := r.store(key, obj)
	if changed {
		r.announce(key, old)
	}
}

// Delete takes a delete event, which is proof because the watch has no selector.
func (r *Registry[K]) Delete(key K, obj Object) {
	n := r.node
	n.space.Lock()
	defer n.space.Unlock()
	r.advanceTo(obj)
	uid := cmp.Or(obj.UID, n.facts[key].ID)
	delete(n.facts, key)
	n.announce(removal[K]{key: key, id: uid, reason: Deleted})
}

// advanceTo notes that the watch has reached obj's revision. It trusts that only if the list had a
// revision too, which a fake's has not.
func (r *Registry[K]) advanceTo(obj Object) {
	if r.seen.Revision > 0 {
		r.seen = revision.Now(obj.Revision)
	}
}

// Replace takes a whole list. It stores all of it before it tells the Host of any key, or an old
// holder could pass for one of a new cluster.
func (r *Registry[K]) Replace(objects map[K]Object, listing Listing) {
	n := r.node
	n.space.Lock()
	defer n.space.Unlock()
	r.seen = revision.Now(listing.Revision)
	r.anchor = objects[r.anchorKey].UID
	issuer := IssuerNamed(registryPrefix + r.anchor)
	isFirst := !r.listed
	isOtherCluster := r.listed && issuer != n.issuer
	n.issuer = issuer
	r.listed = true

	r.recordMissedDeletions(objects, listing)

	before := map[K]fact{} // the old facts of the keys that the list changes
	for key, f := range n.facts {
		if _, listed := objects[key]; !listed {
			before[key] = f
			delete(n.facts, key)
		}
	}
	for key, obj := range objects {
		old, changed := r.store(key, obj)
		if changed && !isFirst {
			before[key] = old
		}
	}
	for key, old := range before {
		r.announce(key, old)
	}
	switch {
	case isFirst:
		r.announceFirstList()
	case isOtherCluster || listing.FollowsRestore:
		n.space.refresh()
	}
}

// recordMissedDeletions brings missedDeletions up to date with a list that has yet to be stored.
func (r *Registry[K]) recordMissedDeletions(objects map[K]Object, listing Listing) {
	switch {
	case listing.FollowsRestore:
		r.missedDeletions = map[string]bool{}
	case r.missedDeletions != nil:
		for key, f := range r.node.facts {
			if objects[key].UID != f.ID {
				r.missedDeletions[f.ID] = true
			}
		}
	}
}

// announceFirstList tells the Host of the first list. It leaves out what another watch of the same
// cluster has already shown, or every key would be looked at again for each selector of a union.
func (r *Registry[K]) announceFirstList() {
	n := r.node
	peer := r.peer()
	if peer == nil {
		n.space.refresh()
		return
	}
	for key, f := range n.facts {
		known, found := peer.facts[key]
		peerAgrees := found && f.Identity == known.Identity && f.terminating == known.terminating
		if f.isDesired() || !peerAgrees {
			n.space.Touch(key)
		}
	}
	for key := range peer.facts {
		if _, found := n.facts[key]; !found {
			n.space.Touch(key)
		}
	}
}

// peer returns the node of another Registry that watches the same cluster, or nil.
func (r *Registry[K]) peer() *Node[K] {
	for other := range r.node.space.root.all {
		if other != r.node && other.registry != nil && other.issuer == r.node.issuer {
			return other
		}
	}
	return nil
}

// store makes obj the fact about key, and returns the one that it replaces. It does not tell the
// Host.
func (r *Registry[K]) store(key K, obj Object) (old fact, changed bool) {
	n := r.node
	old = n.facts[key]
	next := fact{Identity: Identity{ID: obj.UID, Issuer: n.issuer}, desire: Undesired, terminating: obj.Terminating}
	// A tenant that is being deleted is served until it is gone, whatever its labels say.
	isTerminatingTenant := obj.Terminating && old.desire == Desired && old.ID == obj.UID
	if obj.Selected || isTerminatingTenant {
		next.desire = Desired
	}
	n.put(key, next)
	return old, n.facts[key] != old
}

// announce tells the Host that the fact about key is no longer old. A holder that has left its
// cluster counts as deleted if it was terminating, or if another source has seen its deletion.
func (r *Registry[K]) announce(key K, old fact) {
	n := r.node
	now, found := n.facts[key]
	hasLeft := !found || now.Differs(old.Identity)
	wasBeingDeleted := old.terminating || old.dead
	if hasLeft && wasBeingDeleted && old.Issuer == n.issuer {
		n.announce(removal[K]{key: key, id: old.ID, reason: Deleted})
	} else {
		n.space.Touch(key)
	}
}

// find returns what the Registry knows about one holder of key. f is its fact about key, if found
// is true.
func (r *Registry[K]) find(key K, about Identity, f fact, found bool) Finding {
	n := r.node
	anchor := r.anchor // verify runs without the lock, so it needs a copy
	verify := func(ctx context.Context) (Answer, error) { return r.ask(ctx, key, about.ID, anchor) }
	isSame := found && about.ID != "" && f.ID == about.ID
	switch {
	case isSame && f.terminating:
		return Finding{Evidence: Terminating, Issuer: n.issuer}
	case isSame && !f.dead:
		return Finding{Evidence: Present, Issuer: n.issuer, Seen: r.seen, Verify: verify}
	case !r.listed:
		return Finding{Evidence: Awaited}
	case about.ID != "" && about.Issuer == (Issuer{}) && !found:
		// Whoever issued the version, a name that the cluster lacks has nothing to drain.
		return Finding{Evidence: Outdated, Missing: true}
	case about.ID == "" || !strings.HasPrefix(about.Issuer.String(), registryPrefix):
		return Finding{}
	case about.Issuer != n.issuer:
		return Finding{Evidence: OtherCluster, Missing: !found, Verify: verify}
	case r.missedDeletions != nil && !r.missedDeletions[about.ID]:
		return Finding{Evidence: RolledBack, Missing: !found}
	case anchor == "" && n.space.offboard == nil:
		// The records of a Nest's keys are in another cluster, so they cannot show that
		// this one was restored, and without an anchor nothing else can.
		return Finding{Evidence: Outdated, Missing: !found}
	}
	return Finding{Evidence: Absent, Seen: r.seen, Missing: !found, Unseen: anchor != "", Verify: verify}
}

// holderLookUp returns the AskHolder of a Finding about the holder, which is nil unless this
// cluster issued it.
func (r *Registry[K]) holderLookUp(key K, about Identity, evidence Evidence) func(context.Context) (string, error) {
	if !r.listed || about.ID == "" || about.Issuer != r.node.issuer {
		return nil
	}
	return func(ctx context.Context) (string, error) {
		if evidence == Present {
			return r.recheck(ctx, key, about.ID)
		}
		uid, _, err := r.lookUp(ctx, key)
		return uid, err
	}
}

// ask is the Verify of a Finding, and blocks until the server has answered. It takes the holder for
// alive unless the server lacks it and still has the given anchor. The server's address may lead to
// a restored cluster that the watch has yet to notice.
func (r *Registry[K]) ask(ctx context.Context, key K, uid, anchor string) (Answer, error) {
	found, listed, err := r.lookUp(ctx, key)
	if err != nil || found == uid {
		return Answer{MayBeAlive: true}, err
	}
	seen := revision.Now(listed)
	found, _, err = r.lookUp(ctx, r.anchorKey)
	return Answer{MayBeAlive: found != anchor, Seen: seen}, err
}
