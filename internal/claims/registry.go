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
	listed    bool
	anchor    string            // its UID, or empty if the list had none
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

// NewRegistry makes n one. anchorKey names an object that lasts as long as its cluster
// does.
func NewRegistry[K comparable](n *Node[K], anchorKey K, lookUp LookUp[K], recheck Recheck[K]) *Registry[K] {
	n.space.Lock()
	defer n.space.Unlock()
	n.registry = &Registry[K]{node: n, anchorKey: anchorKey, lookUp: lookUp, recheck: recheck}
	return n.registry
}

// Put takes an object from the watch.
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
	n.announce(removal[K]{key, uid, Deleted})
}

// advanceTo trusts an event's revision only if the list had one.
func (r *Registry[K]) advanceTo(obj Object) {
	if r.seen.Revision > 0 {
		r.seen = revision.Now(obj.Revision)
	}
}

// Replace takes a whole list. No claim is asked for until all of it is in, or an old
// holder could pass for one of a new cluster.
func (r *Registry[K]) Replace(objects map[K]Object, listing Listing) {
	n := r.node
	n.space.Lock()
	defer n.space.Unlock()
	r.seen = revision.Now(listing.Revision)
	r.anchor = objects[r.anchorKey].UID
	issuer := IssuerNamed(registryPrefix + r.anchor)
	isFirst, isAllInDoubt := !r.listed, r.listed && issuer != n.issuer || listing.FollowsRestore
	n.issuer, r.listed = issuer, true

	r.noteAbsences(objects, listing)

	before := map[K]fact{}
	for key, f := range n.facts {
		if _, listed := objects[key]; !listed {
			before[key] = f
			delete(n.facts, key)
		}
	}
	for key, obj := range objects {
		if old, changed := r.store(key, obj); changed && !isFirst {
			before[key] = old
		}
	}
	for key, old := range before {
		r.announce(key, old)
	}
	switch {
	case isFirst:
		r.announceFirstList()
	case isAllInDoubt:
		n.space.refresh()
	}
}

func (r *Registry[K]) noteAbsences(objects map[K]Object, listing Listing) {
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

// announceFirstList leaves out what another watch of the same cluster has already shown,
// or each selector of a union would cost every key a look.
func (r *Registry[K]) announceFirstList() {
	n := r.node
	twin := r.twin()
	if twin == nil {
		n.space.refresh()
		return
	}
	for key, f := range n.facts {
		known, found := twin.facts[key]
		if f.isDesired() || !found || f.Identity != known.Identity || f.terminating != known.terminating {
			n.space.Touch(key)
		}
	}
	for key := range twin.facts {
		if _, found := n.facts[key]; !found {
			n.space.Touch(key)
		}
	}
}

func (r *Registry[K]) twin() *Node[K] {
	for other := range r.node.space.root.all {
		if other != r.node && other.registry != nil && other.issuer == r.node.issuer {
			return other
		}
	}
	return nil
}

func (r *Registry[K]) store(key K, obj Object) (old fact, changed bool) {
	n := r.node
	old = n.facts[key]
	next := fact{Identity: Identity{obj.UID, n.issuer}, desire: Undesired, terminating: obj.Terminating}
	// A tenant that is being deleted is served until it is gone, whatever its labels say.
	if obj.Selected || obj.Terminating && old.desire == Desired && old.ID == obj.UID {
		next.desire = Desired
	}
	n.put(key, next)
	return old, n.facts[key] != old
}

// announce tells of a change from old. A holder that was terminating, and is no longer
// in its cluster, has been deleted. So has one whose deletion another source has seen.
func (r *Registry[K]) announce(key K, old fact) {
	n := r.node
	now, found := n.facts[key]
	hasLeft := !found || now.Differs(old.Identity)
	if hasLeft && old.Issuer == n.issuer && (old.terminating || old.dead) {
		n.announce(removal[K]{key, old.ID, Deleted})
	} else {
		n.space.Touch(key)
	}
}

func (r *Registry[K]) find(key K, about Identity, f fact, found bool) Finding {
	n, anchor := r.node, r.anchor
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

// asker returns a Finding's AskHolder.
func (r *Registry[K]) asker(key K, about Identity, evidence Evidence) func(context.Context) (string, error) {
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

// ask takes the holder for alive unless the cluster with that anchor says that it lacks it.
// The address may lead to a restored cluster that the watch has yet to notice.
func (r *Registry[K]) ask(ctx context.Context, key K, uid, anchor string) (Answer, error) {
	found, listed, err := r.lookUp(ctx, key)
	if err != nil || found == uid {
		return Answer{MayBeAlive: true}, err
	}
	seen := revision.Now(listed)
	found, _, err = r.lookUp(ctx, r.anchorKey)
	return Answer{MayBeAlive: found != anchor, Seen: seen}, err
}
