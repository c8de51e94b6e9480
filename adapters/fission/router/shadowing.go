package router

import "slices"

// This file finds out which triggers are shadowed. That is only for status: each request
// finds its own owner. A change marks the groups that it may concern as stale, and each is
// then reviewed on the queue of a namespace that has a route in it.

// shadowing is what the last review has found out about a group. The table's changeMu guards it,
// and is held in every function of this file but conflictOf, which takes it.
type shadowing struct {
	// winners holds, for each method, the namespace that gets all of the group's requests. The
	// group's other namespaces are shadowed. A winner is nil if the requests are split, or go to a
	// namespace that has no route in the group.
	winners [otherMethod]*owner
	// isContested says that an older route of another namespace may overlap the group's.
	isContested bool
	// deciders holds the groups whose routes won a request in the review. Only the removal of one
	// of their routes can change its result.
	deciders []*group
	// isQueued says that a review is due and has not begun.
	isQueued bool
	// changes counts the changes that may affect the result, and reviewed is that count as of the
	// last review. The result is stale while they differ.
	changes, reviewed int
	// awaiting has the claims whose status is to be reported after the review.
	awaiting map[*claim]bool
	// span covers the stamps of every claim that the group has had.
	span span
}

func (g *group) isStale() bool { return g.changes != g.reviewed }

// reportAfterReview has c's status reported after g's next review.
func (g *group) reportAfterReview(c *claim) {
	if g.awaiting == nil {
		g.awaiting = map[*claim]bool{}
	}
	g.awaiting[c] = true
}

// markStale counts a change that may affect g, and queues a review unless one is queued or g is
// empty.
func (g *group) markStale() {
	g.changes++
	if o := g.anyOwner(); o != nil && !g.isQueued {
		g.isQueued = true
		o.reviews.Add(g)
	}
}

// isAllShadowed reports whether every namespace in g is known to be shadowed.
func (g *group) isAllShadowed() bool {
	hasWinner := slices.ContainsFunc(g.winners[:], func(o *owner) bool { return o != nil })
	return !hasWinner && !g.isStale()
}

// noteAddition marks r's group as stale, and each other group that r may take requests from.
func (t *table) noteAddition(r *route) {
	r.group.reportAfterReview(r.claim)
	for _, e := range r.claim.history {
		r.group.span.include(e.since)
	}
	r.group.markStale()
	// Only the claim's present stamp counts. What it inherits from earlier reaches, it had before.
	var added span
	added.include(r.claim.present().since)
	t.eachOverlapping(r.group, func(other *group) {
		if !other.isQueued && other.isAffectedBy(r.claim.owner) && added.mayPrecede(other.span) {
			other.markStale()
		}
	})
}

// noteRemoval marks r's group as stale, and each other group whose last review r's group may have
// decided. A group whose review is under way is marked too, as that may have seen r.
func (t *table) noteRemoval(r *route) {
	delete(r.group.awaiting, r.claim)
	r.group.markStale()
	t.eachOverlapping(r.group, func(other *group) {
		if other.isQueued {
			return
		}
		if other.isStale() || slices.Contains(other.deciders, r.group) {
			other.markStale()
		}
	})
}

// isAffectedBy reports whether a new route of o, in another group, can change who is shadowed in g.
// If o has routes in g, it can do so only by winning requests back from another namespace. If o has
// none, it can do so only by taking requests that g still wins.
func (g *group) isAffectedBy(o *owner) bool {
	if g.isAllShadowed() {
		return g.holdings[o] != nil
	}
	return g.isContested || g.isStale() || g.soleOwner() != o
}

// eachOverlapping visits the other groups that may share a request with g.
func (t *table) eachOverlapping(g *group, visit func(*group)) {
	visitTree := func(tree *node) {
		tree.eachOverlapping(g.pattern.segments, g.pattern.isOpen, func(other *group) {
			if other != g && mayOverlap(g.pattern, other.pattern) {
				visit(other)
			}
		})
	}
	if g.host != "" {
		visitTree(t.trees[g.host])
		visitTree(t.trees[""])
		return
	}
	for _, tree := range t.trees {
		visitTree(tree)
	}
}

// conflictOf returns what keeps c from some of its requests, or nil. If one of c's groups is stale
// it reports false, and c is reported again after the review.
func (t *table) conflictOf(c *claim) (conflict *Problem, isKnown bool) {
	t.changeMu.Lock()
	defer t.changeMu.Unlock()
	for _, r := range c.routes {
		if r.group.isStale() {
			r.group.reportAfterReview(c)
			return nil, false
		}
	}
	for _, r := range c.routes {
		for m := range c.present().methods.all() {
			if r.group.winners[m] != c.owner {
				return shadowed(m, r.pattern), true
			}
			h := r.group.holdings[c.owner]
			if at := h.indexOf(r, m); at > 0 && conflict == nil {
				conflict = duplicate(m, r.pattern, h.routes[m][at-1].claim.age.name)
			}
		}
	}
	return conflict, true
}
