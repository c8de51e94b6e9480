package router

import "slices"

// mostTwins is how many of one namespace's triggers for the same route a request considers.
const mostTwins = 16

type groupKey struct {
	host, expression    string
	isSubtree, isShared bool
}

// A group is the routes of all namespaces that match the same host and paths. Its key and
// its pattern never change, and the table's locks guard the rest.
type group struct {
	groupKey
	pattern *pattern
	node    *node
	index   int // It is the group's place in its node.

	holdings map[*owner]*holding
	// ranks has the holdings for each method, by the age of their oldest route.
	ranks [otherMethod][]*holding
	verdict
}

// A holding is one namespace's routes in a group.
type holding struct {
	owner *owner
	size  int
	// routes has those for each method, oldest first.
	routes [otherMethod][]*route
}

func keyOf(r *route) groupKey {
	return groupKey{r.claim.present().host, r.pattern.key(), r.pattern.isSubtree, r.claim.isShared}
}

// String names the group in a queue.
func (g *group) String() string { return g.pattern.text }

func (g *group) add(r *route) {
	h := g.holdings[r.claim.owner]
	if h == nil {
		h = &holding{owner: r.claim.owner}
		g.holdings[h.owner] = h
	}
	h.size++
	for m := range r.claim.present().methods.all() {
		at := h.place(r, m)
		g.rerank(h, m, func() { h.routes[m] = slices.Insert(h.routes[m], at, r) })
		g.noteTwin(h, m, at+1)
	}
}

func (g *group) remove(r *route) {
	h := g.holdings[r.claim.owner]
	for m := range r.claim.present().methods.all() {
		at := h.place(r, m)
		g.rerank(h, m, func() { h.routes[m] = deleteAt(h.routes[m], at) })
		g.noteTwin(h, m, at)
	}
	h.size--
	if h.size == 0 {
		delete(g.holdings, h.owner)
	}
}

// noteTwin has the status of a route reported again, because the one before it has changed.
func (g *group) noteTwin(h *holding, m method, at int) {
	if at < len(h.routes[m]) {
		g.await(h.routes[m][at].claim)
	}
}

func (h *holding) place(r *route, m method) int {
	at, _ := slices.BinarySearchFunc(h.routes[m], r, compareAge)
	return at
}

// rerank keeps h in its place among the holdings while change alters its routes for m.
func (g *group) rerank(h *holding, m method, change func()) {
	if len(h.routes[m]) > 0 {
		g.ranks[m] = deleteAt(g.ranks[m], g.rankOf(h, m))
	}
	change()
	if len(h.routes[m]) > 0 {
		g.ranks[m] = slices.Insert(g.ranks[m], g.rankOf(h, m), h)
	}
}

func (g *group) rankOf(h *holding, m method) int {
	at, _ := slices.BinarySearchFunc(g.ranks[m], h, func(a, b *holding) int { return compareAge(a.routes[m][0], b.routes[m][0]) })
	return at
}

// deleteAt moves the shorter side, so that deleting the first element takes constant time.
func deleteAt[T any](s []*T, at int) []*T {
	if at >= len(s)/2 {
		return slices.Delete(s, at, at+1)
	}
	copy(s[1:], s[:at])
	s[0] = nil
	return s[1:]
}

// appendContenders appends the routes that may have the oldest claim on a request. Those
// behind one that was never edited cannot. It reports whether it left out a namespace.
func (g *group) appendContenders(routes []*route, m method) (_ []*route, isPartial bool) {
	for i, h := range g.ranks[m] {
		routes = h.appendOldest(routes, m)
		if h.routes[m][0].claim.isUnedited() {
			return routes, i+1 < len(g.ranks[m])
		}
	}
	return routes, false
}

// appendOldest does nothing if h is nil.
func (h *holding) appendOldest(routes []*route, m method) []*route {
	if h == nil {
		return routes
	}
	return append(routes, h.routes[m][:min(len(h.routes[m]), mostTwins)]...)
}

func (g *group) methods() (methods methodSet) {
	for m := range otherMethod {
		if len(g.ranks[m]) > 0 {
			methods |= 1 << m
		}
	}
	return methods
}

// soleOwner returns nil unless g has just one holding.
func (g *group) soleOwner() *owner {
	if len(g.holdings) != 1 {
		return nil
	}
	return g.anyOwner()
}

func (g *group) anyOwner() *owner {
	for _, holdings := range g.ranks {
		if len(holdings) > 0 {
			return holdings[0].owner
		}
	}
	for o := range g.holdings {
		return o
	}
	return nil
}
