package claims

import (
	"context"
	"strings"
)

// registryPrefix begins the Issuer's name for a cluster. The UID of its anchor follows.
const registryPrefix = "cluster/"

// A Registry is a source that sees every object of a cluster that can hold a key,
// selected or not. So it can tell a holder that is deselected from one that is absent.
type Registry[K comparable] struct {
	node     *Node[K]
	verify   func(ctx context.Context, key K, uid string) (alive bool, err error)
	listed   bool
	anchored bool
}

// An Object is what a Registry needs to know of one holder.
type Object struct {
	UID         string
	Selected    bool
	Terminating bool
}

// NewRegistry makes n one. verify asks the server whether an object is alive.
func NewRegistry[K comparable](n *Node[K], verify func(ctx context.Context, key K, uid string) (bool, error)) *Registry[K] {
	n.space.Lock()
	defer n.space.Unlock()
	n.registry = &Registry[K]{node: n, verify: verify}
	return n.registry
}

// Put takes an object from the watch.
func (r *Registry[K]) Put(key K, obj Object) {
	r.node.space.Lock()
	defer r.node.space.Unlock()
	if old, changed := r.store(key, obj); changed {
		r.announce(key, old)
	}
}

// Delete takes a delete event, which is proof because the watch has no selector.
func (r *Registry[K]) Delete(key K, uid string) {
	n := r.node
	n.space.Lock()
	defer n.space.Unlock()
	if uid == "" {
		uid = n.facts[key].ID
	}
	delete(n.facts, key)
	n.announce(removal[K]{key, uid, Deleted})
}

// Replace takes a whole list. anchor is the UID of an object that lasts as long as the
// cluster does, or empty if the list has none. No claim is asked for until all of the
// list is in, or an old holder could pass for one of the new cluster.
func (r *Registry[K]) Replace(anchor string, objects map[K]Object) {
	n := r.node
	n.space.Lock()
	defer n.space.Unlock()
	issuer := IssuerNamed(registryPrefix + anchor)
	movedCluster := r.listed && issuer != n.issuer
	n.issuer, r.anchored, r.listed = issuer, anchor != "", true

	before := map[K]fact{}
	for key, f := range n.facts {
		if _, listed := objects[key]; !listed {
			before[key] = f
			delete(n.facts, key)
		}
	}
	for key, obj := range objects {
		if old, changed := r.store(key, obj); changed {
			before[key] = old
		}
	}
	for key, old := range before {
		r.announce(key, old)
	}
	if movedCluster {
		n.space.refresh()
	}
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
	n := r.node
	verify := func(ctx context.Context) (bool, error) { return r.verify(ctx, key, about.ID) }
	isSame := found && about.ID != "" && f.ID == about.ID
	switch {
	case isSame && f.terminating:
		return Finding{Evidence: Terminating}
	case isSame && !f.dead:
		return Finding{Evidence: Present, Verify: verify}
	case !r.listed:
		return Finding{Evidence: Awaited}
	case about.ID != "" && about.Issuer == (Issuer{}) && !found:
		// Whoever issued the version, a name that the cluster lacks has nothing to drain.
		return Finding{Evidence: Outdated, Missing: true}
	case about.ID == "" || !strings.HasPrefix(about.Issuer.String(), registryPrefix):
		return Finding{}
	case about.Issuer != n.issuer:
		return Finding{Evidence: OtherCluster, Missing: !found}
	case !r.anchored && n.space.offboard == nil:
		// The records of a Nest's keys are in another cluster, so they cannot show that
		// this one was restored, and without an anchor nothing else can.
		return Finding{Evidence: Outdated, Missing: !found}
	}
	return Finding{Evidence: Absent, Missing: !found, SameCluster: r.anchored, Verify: verify}
}
