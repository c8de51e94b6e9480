package router

import (
	"slices"
	"sync"
)

// The table holds the routes of all namespaces, in a tree for each host. No regular
// expression runs under changeMu or mu.
type table struct {
	// changeMu is held throughout a change, and while status reads the table. It guards the
	// next three fields, and each group's shadowing. Requests never take it.
	changeMu sync.Mutex
	groups   map[groupKey]*group
	// latest is the highest resource version of a trigger so far.
	latest string
	// sequence counts the stamps that the method now has returned.
	sequence int

	// mu guards the trees and the groups' routes. A change takes it after changeMu, only while it
	// alters those. A request holds it only while it copies the routes that may match.
	mu sync.RWMutex
	// trees holds a tree for each host, and that for any host under "".
	trees map[string]*node

	// reviewMu lets all reviews together take one step at a time, so that they never take more than
	// one processor from the requests, and a change waits for one step at most. It is taken before
	// the other two locks.
	reviewMu sync.Mutex
}

// replace takes old's routes out and puts next's in, in one step, so that no request falls
// between. Either may be nil.
func (t *table) replace(old, next *claim) {
	t.changeMu.Lock()
	defer t.changeMu.Unlock()
	var gone, added []*route
	if old != nil {
		gone = old.routes
	}
	if next != nil {
		added = next.routes
	}

	t.mu.Lock()
	for _, r := range gone {
		r.group.remove(r)
	}
	for _, r := range added {
		r.group = t.groupFor(r)
		r.group.add(r)
	}
	for _, r := range gone {
		t.dropIfEmpty(r.group)
	}
	t.mu.Unlock()

	for _, r := range gone {
		t.noteRemoval(r)
	}
	for _, r := range added {
		t.noteAddition(r)
	}
}

// groupFor returns the group that r belongs in, which it creates if need be. changeMu and mu are
// held.
func (t *table) groupFor(r *route) *group {
	key := keyOf(r)
	if g := t.groups[key]; g != nil {
		return g
	}
	if t.groups == nil {
		t.groups = map[groupKey]*group{}
		t.trees = map[string]*node{}
	}
	if t.trees[key.host] == nil {
		t.trees[key.host] = &node{}
	}
	g := &group{groupKey: key, pattern: r.pattern, holdings: map[*owner]*holding{}}
	t.groups[key] = g
	t.trees[key.host].insert(g)
	return g
}

// dropIfEmpty removes g from the table if it has no routes. changeMu and mu are held.
func (t *table) dropIfEmpty(g *group) {
	if len(g.holdings) > 0 {
		return
	}
	delete(t.groups, g.groupKey)
	g.node.remove(g)
	if t.trees[g.host].isEmpty() {
		delete(t.trees, g.host)
	}
}

// noteVersion records a trigger's resource version, so that t.now can return a later stamp.
func (t *table) noteVersion(version string) {
	t.changeMu.Lock()
	defer t.changeMu.Unlock()
	if compareNumerals(version, t.latest) > 0 {
		t.latest = version
	}
}

// now returns a stamp that is after every other so far, for a trigger of the given age.
func (t *table) now(a age) stamp {
	t.changeMu.Lock()
	defer t.changeMu.Unlock()
	t.sequence++
	return stamp{age: a, isEdit: true, version: t.latest, sequence: t.sequence}
}

// eachFor visits the groups that may match req's host and path, under the read lock.
func (t *table) eachFor(req request, visit func(*group)) {
	filtered := func(g *group) {
		if g.pattern.mayMatch(req.path) {
			visit(g)
		}
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	t.trees[""].eachFor(req.path, filtered)
	if req.host != "" {
		t.trees[req.host].eachFor(req.path, filtered)
	}
}

// lookUp decides which namespace req belongs to, and appends that namespace's routes that may match
// it. They are in order of precedence. routes must be empty, and only saves an allocation.
func (t *table) lookUp(routes []*route, req request) []*route {
	if req.method == otherMethod {
		return routes
	}
	routes, isPartial := t.appendContenders(routes, req)
	hasOtherOwner := func(r *route) bool { return r.claim.owner != routes[0].claim.owner }
	if isPartial || slices.ContainsFunc(routes, hasOtherOwner) {
		var winner *owner
		if best := oldestClaim(routes, req); best != nil {
			winner = best.claim.owner
		}
		routes = slices.DeleteFunc(routes, func(r *route) bool { return r.claim.owner != winner })
		if isPartial {
			// The winner may also have routes in a group that left it out, because another
			// namespace is older there.
			t.eachFor(req, func(g *group) { routes = g.holdings[winner].appendOldest(routes, req.method) })
		}
	}
	slices.SortFunc(routes, comparePrecedence)
	return slices.Compact(routes)
}

// appendContenders appends the routes of all groups that may have the oldest claim on req.
// isPartial says that a group has left out a namespace.
func (t *table) appendContenders(routes []*route, req request) (_ []*route, isPartial bool) {
	t.eachFor(req, func(g *group) {
		var hasMore bool
		routes, hasMore = g.appendContenders(routes, req.method)
		isPartial = isPartial || hasMore
	})
	return routes, isPartial
}

// hasPath reports whether a route matches req but for its method.
func (t *table) hasPath(req request) bool {
	var patterns []*pattern
	t.eachFor(req, func(g *group) {
		if !g.methods().has(req.method) {
			patterns = append(patterns, g.pattern)
		}
	})
	return slices.ContainsFunc(patterns, func(p *pattern) bool { return p.matches(req.path) })
}
