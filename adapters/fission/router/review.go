package router

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

// A review works out one group's verdict, by asking who gets a typical request of the
// group, and one that it shares with each of its rivals.
type review struct {
	table   *table
	group   *group
	changes int
	// rivals has the other groups that may take requests from it.
	rivals map[*group]bool
	// probes begins with the group itself. It is empty if nothing can shadow the group.
	probes  []probe
	winners [otherMethod]*owner
}

// A probe is a set of requests in which another namespace may have the older claim. Their
// paths are those that a and b share.
type probe struct {
	host    string
	a, b    *pattern
	methods methodSet
}

// review blocks for as long as the patterns take, and holds none of the table's locks meanwhile.
func (t *table) review(ctx context.Context, g *group) error {
	r, isDue := t.beginReview(g)
	if !isDue {
		return nil
	}
	for i, p := range r.probes {
		isAllSplit := r.winners == [otherMethod]*owner{}
		if ctx.Err() != nil || isAllSplit || t.isGone(g) {
			break
		}
		r.ask(p, i == 0)
	}
	for _, c := range r.publish() {
		c.owner.report(c.age.name)
	}
	return nil
}

func (t *table) isGone(g *group) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(g.holdings) == 0
}

func (t *table) beginReview(g *group) (r *review, isDue bool) {
	t.changing.Lock()
	defer t.changing.Unlock()
	if !g.isStale() || len(g.holdings) == 0 {
		return nil, false
	}
	r = &review{table: t, group: g, changes: g.changes, rivals: map[*group]bool{}}
	for m := range g.methods().all() {
		r.winners[m] = g.ranks[m][0].owner
	}
	t.eachNear(g, func(other *group) {
		if g.mayLoseTo(other) {
			r.rivals[other] = true
		}
	})
	if len(r.rivals) > 0 || g.soleOwner() == nil {
		r.addProbes(g)
	}
	for other := range r.rivals {
		r.addProbes(other)
	}
	return r, true
}

// mayLoseTo leaves out what g yields on purpose: a catch-all to everyone, and one shared
// route to another.
func (g *group) mayLoseTo(other *group) bool {
	if g.isCatchAll() || other.isCatchAll() || g.isShared && other.isShared {
		return false
	}
	sole := g.soleOwner()
	isForeign := sole == nil || other.soleOwner() != sole
	return isForeign && g.methods()&other.methods() != 0 && other.span.mayPrecede(g.span)
}

func (g *group) isCatchAll() bool { return g.host == "" && g.isSubtree && g.expression == "/" }

// addProbes adds one for other, and one for each earlier reach of its claims, in which they
// are older than elsewhere.
func (r *review) addProbes(other *group) {
	methods := r.group.methods() & other.methods()
	r.probes = append(r.probes, probe{other.host, r.group.pattern, other.pattern, methods})
	for m := range methods.all() {
		contenders, _ := other.appendContenders(nil, m)
		for _, contender := range contenders {
			history := contender.claim.history
			for _, earlier := range history[:len(history)-1] {
				for _, p := range earlier.patterns {
					host := cmp.Or(other.host, earlier.host)
					r.probes = append(r.probes, probe{host, r.group.pattern, p, 1 << m}, probe{host, other.pattern, p, 1 << m})
				}
			}
		}
	}
}

// ask finds out who gets a request that the group shares with p.
func (r *review) ask(p probe, isFirst bool) {
	r.table.comparing.Lock()
	defer r.table.comparing.Unlock()
	path, isFound := commonPath(p.a, p.b)
	if !isFound || !r.group.pattern.matches(path) {
		return
	}
	for m := range p.methods.all() {
		winner := r.winnerOf(request{cmp.Or(r.group.host, p.host), path, m})
		switch {
		case winner == nil:
			// The table has changed, so another review follows.
		case isFirst:
			r.winners[m] = winner
		case winner != r.winners[m]:
			r.winners[m] = nil
		}
	}
}

// winnerOf counts only the rivals against a shared group, which yields to the rest on purpose.
func (r *review) winnerOf(req request) *owner {
	routes, _ := r.table.appendContenders(nil, req)
	if r.group.isShared {
		routes = slices.DeleteFunc(routes, func(other *route) bool { return other.group != r.group && !r.rivals[other.group] })
	}
	return ownerOf(routes, req)
}

// publish stores the verdict unless it is stale already, and returns the claims whose
// status may have changed.
func (r *review) publish() []*claim {
	r.table.changing.Lock()
	defer r.table.changing.Unlock()
	g := r.group
	if g.changes != r.changes {
		return nil
	}
	for m := range otherMethod {
		if g.winners[m] == r.winners[m] {
			continue
		}
		for _, o := range []*owner{g.winners[m], r.winners[m]} {
			if h := g.holdings[o]; h != nil {
				for _, route := range h.routes[m] {
					g.await(route.claim)
				}
			}
		}
	}
	g.winners = r.winners
	g.isContested = len(r.probes) > 0
	g.reviewed = r.changes
	claims := slices.Collect(maps.Keys(g.awaiting))
	g.awaiting = nil
	return claims
}
