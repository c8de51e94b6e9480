package router

import "slices"

// This file finds out which triggers are shadowed. That is only for status: each request
// finds its own owner. A change marks the groups that it may concern as stale, and each is
// then reviewed on the queue of a namespace that has a route in it.

// A verdict is who gets a group's requests. The table's lock for changes guards it.
type verdict struct {
	// winners has, for each method, the namespace that gets all of the group's requests. It
	// is nil if they are split, or go to a namespace outside it. Any other in it is shadowed.
	winners [otherMethod]*owner
	// isContested says that an older route of another namespace may overlap the group's.
	isContested bool
	// deciders has the groups whose routes won a request in the review. No other's removal matters.
	deciders []*group
	// isQueued says that a review is due and has not begun.
	isQueued bool
	// The verdict is stale while changes is ahead of reviewed.
	changes, reviewed int
	// awaiting has the claims whose status is to be reported after the review.
	awaiting map[*claim]bool
	// span covers the stamps of every claim that the group has had.
	span span
}

// A span bounds stamps in both of the ways in which they are compared, so it can show that
// all of them are before or after another.
type span struct {
	isSet                         bool
	oldest, youngest              age
	lowestVersion, highestVersion string
	hasEdit                       bool
}

func (s *span) include(st stamp) {
	if !s.isSet || st.age.Before(s.oldest) {
		s.oldest = st.age
	}
	if !s.isSet || s.youngest.Before(st.age) {
		s.youngest = st.age
	}
	if !s.isSet || compareNumerals(st.version, s.lowestVersion) < 0 {
		s.lowestVersion = st.version
	}
	if !s.isSet || compareNumerals(st.version, s.highestVersion) > 0 {
		s.highestVersion = st.version
	}
	s.hasEdit = s.hasEdit || st.isEdit
	s.isSet = true
}

// mayPrecede reports whether one of s's stamps may be before one of other's.
func (s span) mayPrecede(other span) bool {
	hasEdit := s.hasEdit || other.hasEdit
	return s.oldest.Before(other.youngest) || hasEdit && compareNumerals(s.lowestVersion, other.highestVersion) <= 0
}

func (g *group) isStale() bool { return g.changes != g.reviewed }

func (g *group) await(c *claim) {
	if g.awaiting == nil {
		g.awaiting = map[*claim]bool{}
	}
	g.awaiting[c] = true
}

func (g *group) markStale() {
	g.changes++
	if o := g.anyOwner(); o != nil && !g.isQueued {
		g.isQueued = true
		o.reviews.Add(g)
	}
}

// isLost reports whether every namespace in g is known to be shadowed.
func (g *group) isLost() bool {
	hasWinner := slices.ContainsFunc(g.winners[:], func(o *owner) bool { return o != nil })
	return !hasWinner && !g.isStale()
}

func (t *table) noteAddition(r *route) {
	r.group.await(r.claim)
	for _, e := range r.claim.history {
		r.group.span.include(e.since)
	}
	r.group.markStale()
	// An edit adds only what is younger than every other claim.
	var added span
	added.include(r.claim.present().since)
	t.eachNear(r.group, func(other *group) {
		if !other.isQueued && other.isConcernedBy(r.claim.owner) && added.mayPrecede(other.span) {
			other.markStale()
		}
	})
}

func (t *table) noteRemoval(r *route) {
	delete(r.group.awaiting, r.claim)
	r.group.markStale()
	t.eachNear(r.group, func(other *group) {
		if !other.isQueued && (other.isStale() || slices.Contains(other.deciders, r.group)) {
			other.markStale()
		}
	})
}

// isConcernedBy reports whether a new route of o can change g's verdict. One of g's own
// namespace can only by beating a third route, and any other only by taking what g has.
func (g *group) isConcernedBy(o *owner) bool {
	if g.isLost() {
		return g.holdings[o] != nil
	}
	return g.isContested || g.isStale() || g.soleOwner() != o
}

// eachNear visits the other groups that may share a request with g.
func (t *table) eachNear(g *group, visit func(*group)) {
	visitTree := func(tree *node) {
		tree.eachNear(g.pattern.segments, g.pattern.isOpen, func(other *group) {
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

// conflictOf returns what keeps c from some of its requests, or nil. If a verdict on c is
// stale it reports false, and c is reported again after the review.
func (t *table) conflictOf(c *claim) (conflict *Problem, isKnown bool) {
	t.changing.Lock()
	defer t.changing.Unlock()
	for _, r := range c.routes {
		if r.group.isStale() {
			r.group.await(c)
			return nil, false
		}
	}
	for _, r := range c.routes {
		for m := range c.present().methods.all() {
			if r.group.winners[m] != c.owner {
				return shadowed(m, r.pattern), true
			}
			h := r.group.holdings[c.owner]
			if at := h.place(r, m); at > 0 && conflict == nil {
				conflict = duplicate(m, r.pattern, h.routes[m][at-1].claim.age.name)
			}
		}
	}
	return conflict, true
}
