package router

import "slices"

// maxDuplicates is how many of one namespace's triggers for the same route a request considers.
const maxDuplicates = 16

// A groupKey is what the routes of one group have in common.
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
	// index is the group's position among those of its node.
	index int

	holdings map[*owner]*holding
	// ranks holds, for each method, the holdings that have a route for it. The one with the oldest
	// route is first.
	ranks [otherMethod][]*holding
	shadowing
}

// A holding is one namespace's routes in a group.
type holding struct {
	owner *owner
	// size counts the routes, including any that has no method.
	size int
	// routes holds the routes for each method, oldest first.
	routes [otherMethod][]*route
}

func keyOf(r *route) groupKey {
	return groupKey{
		host:       r.claim.present().host,
		expression: r.pattern.key(),
		isSubtree:  r.pattern.isSubtree,
		isShared:   r.claim.isShared,
	}
}

// String names the group in a queue.
func (g *group) String() string { return g.pattern.text }

// add puts r into g. Both of the table's locks are held.
func (g *group) add(r *route) {
	h := g.holdings[r.claim.owner]
	if h == nil {
		h = &holding{owner: r.claim.owner}
		g.holdings[h.owner] = h
	}
	h.size++
	for m := range r.claim.present().methods.all() {
		at := h.indexOf(r, m)
		g.rerank(h, m, func() { h.routes[m] = slices.Insert(h.routes[m], at, r) })
		g.noteNextDuplicate(h, m, at+1)
	}
}

// remove takes r out of g. Both of the table's locks are held.
func (g *group) remove(r *route) {
	h := g.holdings[r.claim.owner]
	for m := range r.claim.present().methods.all() {
		at := h.indexOf(r, m)
		g.rerank(h, m, func() { h.routes[m] = deleteAt(h.routes[m], at) })
		g.noteNextDuplicate(h, m, at)
	}
	h.size--
	if h.size == 0 {
		delete(g.holdings, h.owner)
	}
}

// noteNextDuplicate has the status of h's route at this index reported again, if there is one. A
// duplicate's status names the route before it, which has just changed.
func (g *group) noteNextDuplicate(h *holding, m method, at int) {
	if at < len(h.routes[m]) {
		g.reportAfterReview(h.routes[m][at].claim)
	}
}

// indexOf returns where r is, or belongs, among h's routes for m.
func (h *holding) indexOf(r *route, m method) int {
	at, _ := slices.BinarySearchFunc(h.routes[m], r, compareAge)
	return at
}

// rerank calls change, which alters h's routes for m, and moves h to its new position in g.ranks.
func (g *group) rerank(h *holding, m method, change func()) {
	if len(h.routes[m]) > 0 {
		g.ranks[m] = deleteAt(g.ranks[m], g.rankOf(h, m))
	}
	change()
	if len(h.routes[m]) > 0 {
		g.ranks[m] = slices.Insert(g.ranks[m], g.rankOf(h, m), h)
	}
}

// rankOf returns where h is, or belongs, in g.ranks for m.
func (g *group) rankOf(h *holding, m method) int {
	byOldestRoute := func(a, b *holding) int { return compareAge(a.routes[m][0], b.routes[m][0]) }
	at, _ := slices.BinarySearchFunc(g.ranks[m], h, byOldestRoute)
	return at
}

// deleteAt deletes one element of s. It moves the shorter side, so that deleting the first element
// takes constant time.
func deleteAt[T any](s []*T, at int) []*T {
	if at >= len(s)/2 {
		return slices.Delete(s, at, at+1)
	}
	copy(s[1:], s[:at])
	s[0] = nil
	return s[1:]
}

// appendContenders appends g's routes that may have the oldest claim on a request with method m. It
// stops after a namespace whose oldest trigger was never edited, because no younger trigger can
// beat that one. isPartial says that it has left out a namespace.
func (g *group) appendContenders(routes []*route, m method) (_ []*route, isPartial bool) {
	for i, h := range g.ranks[m] {
		routes = h.appendOldest(routes, m)
		if h.routes[m][0].claim.isUnedited() {
			return routes, i+1 < len(g.ranks[m])
		}
	}
	return routes, false
}

// appendOldest appends h's oldest routes for m, up to maxDuplicates. It appends none if h is nil.
func (h *holding) appendOldest(routes []*route, m method) []*route {
	if h == nil {
		return routes
	}
	return append(routes, h.routes[m][:min(len(h.routes[m]), maxDuplicates)]...)
}

// methods returns those for which g has a route.
func (g *group) methods() (methods methodSet) {
	for m := range otherMethod {
		if len(g.ranks[m]) > 0 {
			methods |= 1 << m
		}
	}
	return methods
}

// soleOwner returns the owner of all of g's routes, or nil if they have several or there are none.
func (g *group) soleOwner() *owner {
	if len(g.holdings) != 1 {
		return nil
	}
	return g.anyOwner()
}

// anyOwner returns the owner of one of g's routes, or nil if g is empty. A route that has no method
// is in no rank, so the holdings are tried last.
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
