package router

import (
	"cmp"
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

	// mu is taken after changing, for the few steps in which a change shows. A request
	// holds it only while it copies the routes that may match.
	mu    sync.RWMutex
	trees map[string]*node // The tree for any host is under "".

	// comparing lets status compare one pair of patterns at a time, so that it never takes
	// more than one processor from the requests.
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

// noteVersion returns the highest resource version so far.
func (t *table) noteVersion(version string) (latest string) {
	t.changing.Lock()
	defer t.changing.Unlock()
	if compareNumerals(version, t.latest) > 0 {
		t.latest = version
	}
	return t.latest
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
		winner := ownerOf(routes, req)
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

// A contender is a route that matches a request, and since when it has.
type contender struct {
	*route
	since stamp
}

// ownerOf returns the namespace that req belongs to, or nil if none of routes matches. That
// is the one with the oldest exclusive claim, unless an older shared one is at least as
// specific. The patterns of triggers that are too young to win are not run.
func ownerOf(routes []*route, req request) *owner {
	slices.SortFunc(routes, func(a, b *route) int { return cmp.Or(compareAge(a, b), comparePrecedence(a, b)) })
	var exclusive contender
	var shared []contender
	for _, r := range routes {
		if !r.pattern.matches(req.path) {
			continue
		}
		c := contender{r, r.claim.since(req)}
		if r.claim.isShared {
			shared = append(shared, c)
			continue
		}
		if exclusive.route == nil || c.since.before(exclusive.since) {
			exclusive = c
		}
		if !c.since.isEdit {
			break
		}
	}
	best := exclusive
	for _, c := range shared {
		isShadowed := exclusive.route != nil && exclusive.since.before(c.since)
		if !isShadowed && c.beats(best) {
			best = c
		}
	}
	if best.route == nil {
		return nil
	}
	return best.claim.owner
}

func (c contender) beats(other contender) bool {
	if other.route == nil {
		return true
	}
	order := compareSpecificity(c.route, other.route)
	return order < 0 || order == 0 && c.since.before(other.since)
}
