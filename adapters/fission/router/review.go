package router

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/backoff"
)

// A review rests after a slow step, so that one namespace's large templates take at most a
// tenth of a processor from the requests. Only that namespace's reviews wait meanwhile.
const (
	slowStep   = 5 * time.Millisecond
	restFactor = 9
)

// A review works out one group's verdict, by asking who gets a typical request of the
// group, and one that it shares with each of its rivals.
type review struct {
	table   *table
	group   *group
	changes int
	// rivals has the other groups that may take requests from it.
	rivals []*group
	// isContested is false if nothing can shadow the group.
	isContested bool
	winners     [otherMethod]*owner
	deciders    []*group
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
	if r.isContested {
		r.askAll(ctx)
	}
	for _, c := range r.publish() {
		c.owner.report(c.age.name)
	}
	return nil
}

// askAll begins with the group itself, and ends as soon as each method has lost a request.
func (r *review) askAll(ctx context.Context) {
	isFirst := true
	for _, other := range slices.Concat([]*group{r.group}, r.rivals) {
		for _, p := range r.probesFor(other) {
			isLost := r.winners == [otherMethod]*owner{}
			if ctx.Err() != nil || isLost || r.isOvertaken() {
				return
			}
			if took := r.ask(p, isFirst); took > slowStep {
				backoff.Sleep(ctx, restFactor*took)
			}
			isFirst = false
		}
	}
}

// isOvertaken reports whether the group has gone, or another review of it is due.
func (r *review) isOvertaken() bool {
	r.table.changing.Lock()
	defer r.table.changing.Unlock()
	return r.group.changes != r.changes
}

func (t *table) beginReview(g *group) (r *review, isDue bool) {
	t.comparing.Lock()
	defer t.comparing.Unlock()
	t.changing.Lock()
	defer t.changing.Unlock()
	g.isQueued = false
	if !g.isStale() || len(g.holdings) == 0 {
		return nil, false
	}
	r = &review{table: t, group: g, changes: g.changes}
	for m := range g.methods().all() {
		r.winners[m] = g.ranks[m][0].owner
	}
	sole := g.soleOwner()
	t.eachNear(g, func(other *group) {
		isForeign := sole == nil || other.soleOwner() != sole
		if isForeign && g.mayLoseTo(other) {
			r.rivals = append(r.rivals, other)
		}
	})
	r.isContested = len(r.rivals) > 0 || sole == nil
	return r, true
}

// mayLoseTo leaves out what g yields on purpose: a catch-all to everyone, and a shared route
// to a shared one that is more specific.
func (g *group) mayLoseTo(other *group) bool {
	if g.isCatchAll() || other.isCatchAll() {
		return false
	}
	if g.isShared && other.isShared && compareSpecificity(g.site(), other.site()) != 0 {
		return false
	}
	return other.span.mayPrecede(g.span) && g.methods()&other.methods() != 0
}

func (g *group) isCatchAll() bool { return g.host == "" && g.isSubtree && g.expression == "/" }

// probesFor returns one for other, and one for each earlier reach of its claims, in which they
// are older than elsewhere.
func (r *review) probesFor(other *group) []probe {
	r.table.mu.RLock()
	defer r.table.mu.RUnlock()
	methods := r.group.methods() & other.methods()
	probes := []probe{{other.host, r.group.pattern, other.pattern, methods}}
	for m := range methods.all() {
		contenders, _ := other.appendContenders(nil, m)
		for _, contender := range contenders {
			history := contender.claim.history
			for _, earlier := range history[:len(history)-1] {
				for _, p := range earlier.patterns {
					host := cmp.Or(other.host, earlier.host)
					probes = append(probes, probe{host, r.group.pattern, p, 1 << m}, probe{host, other.pattern, p, 1 << m})
				}
			}
		}
	}
	return probes
}

// ask finds out who gets a request that the group shares with p.
func (r *review) ask(p probe, isFirst bool) (took time.Duration) {
	r.table.comparing.Lock()
	defer r.table.comparing.Unlock()
	began := time.Now()
	if path, isFound := commonPath(p.a, p.b); isFound && r.group.pattern.matches(path) {
		r.noteWinners(p, path, isFirst)
	}
	return time.Since(began)
}

func (r *review) noteWinners(p probe, path string, isFirst bool) {
	for m := range p.methods.all() {
		winner := r.winnerOf(request{cmp.Or(r.group.host, p.host), path, m})
		if winner == nil {
			continue // The table has changed, so another review follows.
		}
		if !slices.Contains(r.deciders, winner.group) {
			r.deciders = append(r.deciders, winner.group)
		}
		if isFirst || winner.claim.owner == r.winners[m] {
			r.winners[m] = winner.claim.owner
		} else {
			r.winners[m] = nil
		}
	}
}

// winnerOf counts only the rivals against a shared group, which yields to the rest on purpose.
func (r *review) winnerOf(req request) *route {
	routes, _ := r.table.appendContenders(nil, req)
	if r.group.isShared {
		routes = slices.DeleteFunc(routes, func(other *route) bool { return other.group != r.group && !slices.Contains(r.rivals, other.group) })
	}
	return oldestClaim(routes, req)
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
		if g.holdings[r.winners[m]] == nil {
			r.winners[m] = nil
		}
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
	g.isContested = r.isContested
	g.deciders = r.deciders
	g.reviewed = r.changes
	claims := slices.Collect(maps.Keys(g.awaiting))
	g.awaiting = nil
	return claims
}
