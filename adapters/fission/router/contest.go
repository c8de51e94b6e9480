package router

import (
	"cmp"
	"slices"
)

// A contender is a route that matches a request, and since when it has.
type contender struct {
	*route
	since stamp
}

// oldestClaim returns the route whose namespace req belongs to, or nil if none matches. That
// is the oldest exclusive one, unless an older shared one is at least as
// specific. The patterns of triggers that are too young to win are not run.
func oldestClaim(routes []*route, req request) *route {
	routes = withoutHopeless(routes)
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
	return best.route
}

// withoutHopeless moves to the end, and leaves out, the routes that are younger than one
// which is sure to match. So a request does not sort the templates that came after its owner.
func withoutHopeless(routes []*route) []*route {
	var sure *route
	for _, r := range routes {
		isSure := r.pattern.expression == nil && !r.claim.isShared && r.claim.isUnedited()
		if isSure && (sure == nil || compareAge(r, sure) < 0) {
			sure = r
		}
	}
	if sure == nil {
		return routes
	}
	kept := 0
	for i, r := range routes {
		if compareAge(r, sure) <= 0 {
			routes[kept], routes[i] = r, routes[kept]
			kept++
		}
	}
	return routes[:kept]
}

func (c contender) beats(other contender) bool {
	if other.route == nil {
		return true
	}
	order := compareSpecificity(c.group.site(), other.group.site())
	return order < 0 || order == 0 && c.since.before(other.since)
}
