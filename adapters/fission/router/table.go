package router

import (
	"slices"
	"sync"
)

// The table holds the routes of all namespaces, in a tree for each host. No regular
// expression runs under its locks.
type table struct {
	// changing is held for a change, and by status to read one whole. Requests never take it.
	changing sync.Mutex
	groups   map[groupKey]*group
	// latest is the highest resource version of a trigger so far.
	latest string
	turns  int

	// mu is taken after changing, for the few steps in which a change shows. A request
	// holds it only while it copies the routes that may match.
	mu    sync.RWMutex
	trees map[string]*node // The tree for any host is under "".

	// comparing lets status take one step at a time, so that it never takes more than one
	// processor from the requests, and a change waits for one step at most.
	comparing sync.Mutex
}

// replace takes old's routes out and puts next's in, in one step, so that no request falls
// between. Either may be nil.
func (t *table) replace(old, next *claim) {
	t.changing.Lock()
	defer t.changing.Unlock()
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

func (t *table) noteVersion(version string) {
	t.changing.Lock()
	defer t.changing.Unlock()
	if compareNumerals(version, t.latest) > 0 {
		t.latest = version
	}
}

// now returns a stamp that is after every other so far, for a trigger of the given age.
func (t *table) now(a age) stamp {
	t.changing.Lock()
	defer t.changing.Unlock()
	t.turns++
	return stamp{age: a, isEdit: true, version: t.latest, turn: t.turns}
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

// lookUp appends to routes those that may match req, of the one namespace that may serve
// it. They are in order of precedence.
func (t *table) lookUp(routes []*route, req request) []*route {
	if req.method == otherMethod {
		return routes
	}
	routes, isPartial := t.appendContenders(routes, req)
	isContested := isPartial || slices.ContainsFunc(routes, func(r *route) bool { return r.claim.owner != routes[0].claim.owner })
	if isContested {
		var winner *owner
		if best := oldestClaim(routes, req); best != nil {
			winner = best.claim.owner
		}
		routes = slices.DeleteFunc(routes, func(r *route) bool { return r.claim.owner != winner })
		if isPartial {
			// An older claim may have won the request for a namespace that is behind in some group.
			t.eachFor(req, func(g *group) { routes = g.holdings[winner].appendOldest(routes, req.method) })
		}
	}
	slices.SortFunc(routes, comparePrecedence)
	return slices.Compact(routes)
}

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
