package router

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/backoff"
)

// After a probe that took longer than slowStep, a review sleeps for restFactor times as long. So
// one namespace's large templates take at most a tenth of a processor from the requests. Only that
// namespace's reviews wait meanwhile.
const (
	slowStep   = 5 * time.Millisecond
	restFactor = 9
)

// A review works out which namespaces are shadowed in one group. It looks up who gets a typical
// request of the group, and who gets one that the group shares with each of its rivals.
type review struct {
	table *table
	group *group
	// changes is the group's count of changes when the review began.
	changes int
	// rivals holds the other groups that may take requests from this one.
	rivals []*group
	// isContested is false if nothing can shadow the group.
	isContested bool
	// winners and deciders become the group's, as described in shadowing.
	winners  [otherMethod]*owner
	deciders []*group
}

// A probe is a set of requests in which another namespace may have the older claim. Their
// paths are those that a and b share.
type probe struct {
	host    string
	a, b    *pattern
	methods methodSet
}

// review is the handler of each owner's reviews. It reviews g, and then reports the status of the
// triggers that awaited that. It blocks for as long as the patterns take, and runs them under no
// lock that a request or a change needs.
func (t *table) review(ctx context.Context, g *group) error {
	r, isDue := t.beginReview(g)
	if !isDue {
		return nil
	}
	if r.isContested {
		r.runProbes(ctx)
	}
	for _, c := range r.publish() {
		c.owner.report(c.age.name)
	}
	return nil
}

// runProbes runs the probes of the group itself, and then those of its rivals. It ends early once
// no method has a sole winner left, or the review is outdated.
func (r *review) runProbes(ctx context.Context) {
	isFirst := true
	for _, other := range slices.Concat([]*group{r.group}, r.rivals) {
		for _, p := range r.probesFor(other) {
			hasNoWinner := r.winners == [otherMethod]*owner{}
			if ctx.Err() != nil || hasNoWinner || r.isOutdated() {
				return
			}
			took := r.runProbe(p, isFirst)
			if took > slowStep {
				backoff.Sleep(ctx, restFactor*took)
			}
			isFirst = false
		}
	}
}

// isOutdated reports whether the group has gone, or another review of it is due.
func (r *review) isOutdated() bool {
	r.table.changeMu.Lock()
	defer r.table.changeMu.Unlock()
	return r.group.changes != r.changes
}

// beginReview finds g's rivals, and takes the oldest namespace for each method as its winner so
// far. It reports false if g is up to date or empty.
func (t *table) beginReview(g *group) (r *review, isDue bool) {
	t.reviewMu.Lock()
	defer t.reviewMu.Unlock()
	t.changeMu.Lock()
	defer t.changeMu.Unlock()
	g.isQueued = false
	if !g.isStale() || len(g.holdings) == 0 {
		return nil, false
	}
	r = &review{table: t, group: g, changes: g.changes}
	for m := range g.methods().all() {
		r.winners[m] = g.ranks[m][0].owner
	}
	sole := g.soleOwner()
	t.eachOverlapping(g, func(other *group) {
		isForeign := sole == nil || other.soleOwner() != sole
		if isForeign && g.mayLoseTo(other) {
			r.rivals = append(r.rivals, other)
		}
	})
	r.isContested = len(r.rivals) > 0 || sole == nil
	return r, true
}

// mayLoseTo reports whether other may shadow g. It leaves out what is yielded on purpose: the
// requests of a catch-all, and those of a shared route that a more specific shared one takes.
func (g *group) mayLoseTo(other *group) bool {
	if g.isCatchAll() || other.isCatchAll() {
		return false
	}
	if g.isShared && other.isShared && compareSpecificity(g.site(), other.site()) != 0 {
		return false
	}
	return other.span.mayPrecede(g.span) && g.methods()&other.methods() != 0
}

// isCatchAll reports whether g is the prefix "/" without a host.
func (g *group) isCatchAll() bool { return g.host == "" && g.isSubtree && g.expression == "/" }

// probesFor returns a probe for the requests that the group shares with other. It adds probes for
// each earlier reach of other's claims, because a claim is older within those than elsewhere.
func (r *review) probesFor(other *group) []probe {
	r.table.mu.RLock()
	defer r.table.mu.RUnlock()
	methods := r.group.methods() & other.methods()
	probes := []probe{{host: other.host, a: r.group.pattern, b: other.pattern, methods: methods}}
	for m := range methods.all() {
		contenders, _ := other.appendContenders(nil, m)
		for _, contender := range contenders {
			history := contender.claim.history
			for _, earlier := range history[:len(history)-1] {
				for _, p := range earlier.patterns {
					host := cmp.Or(other.host, earlier.host)
					probes = append(probes,
						probe{host: host, a: r.group.pattern, b: p, methods: 1 << m},
						probe{host: host, a: other.pattern, b: p, methods: 1 << m},
					)
				}
			}
		}
	}
	return probes
}

// runProbe finds a request that both p and the group match, if there is one, and notes who gets it.
// It returns how long that took.
func (r *review) runProbe(p probe, isFirst bool) (took time.Duration) {
	r.table.reviewMu.Lock()
	defer r.table.reviewMu.Unlock()
	began := time.Now()
	if path, isFound := commonPath(p.a, p.b); isFound && r.group.pattern.matches(path) {
		r.noteWinners(p, path, isFirst)
	}
	return time.Since(began)
}

// noteWinners looks up path for each of p's methods. The review's first probe sets the winner for a
// method, and a later one that goes to another namespace clears it.
func (r *review) noteWinners(p probe, path string, isFirst bool) {
	for m := range p.methods.all() {
		winner := r.winnerOf(request{host: cmp.Or(r.group.host, p.host), path: path, method: m})
		if winner == nil {
			// The table has changed, so another review follows.
			continue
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

// winnerOf returns the route whose namespace req belongs to, or nil. For a shared group it
// considers only the group and its rivals, because the group yields to the rest on purpose.
func (r *review) winnerOf(req request) *route {
	routes, _ := r.table.appendContenders(nil, req)
	if r.group.isShared {
		routes = slices.DeleteFunc(routes, func(other *route) bool {
			return other.group != r.group && !slices.Contains(r.rivals, other.group)
		})
	}
	return oldestClaim(routes, req)
}

// publish stores the review's result in its group, unless it is outdated already. It returns the
// claims whose status may have changed.
func (r *review) publish() []*claim {
	r.table.changeMu.Lock()
	defer r.table.changeMu.Unlock()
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
		// The status of both the old winner's triggers and the new one's has changed.
		for _, o := range []*owner{g.winners[m], r.winners[m]} {
			if h := g.holdings[o]; h != nil {
				for _, route := range h.routes[m] {
					g.reportAfterReview(route.claim)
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
