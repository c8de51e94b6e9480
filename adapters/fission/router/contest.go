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

// oldestClaim returns the route whose namespace req belongs to, or nil if none matches. That is the
// exclusive route that has matched req for the longest, unless an older shared one is at least as
// specific. It reorders routes, and does not run the patterns of triggers that are too young to
// win.
func oldestClaim(routes []*route, req request) *route {
	routes = withoutCertainLosers(routes)
	slices.SortFunc(routes, func(a, b *route) int { return cmp.Or(compareAge(a, b), comparePrecedence(a, b)) })
	var exclusive contender
	var shared []contender
	for _, r := range routes {
		if !r.pattern.matches(req.path) {
			continue
		}
		c := contender{route: r, since: r.claim.since(req)}
		if r.claim.isShared {
			shared = append(shared, c)
			continue
		}
		if exclusive.route == nil || c.since.before(exclusive.since) {
			exclusive = c
		}
		if !c.since.isEdit {
			// This route has matched since its trigger's creation, and all the remaining triggers are younger.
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

// withoutCertainLosers leaves out the routes that are younger than an exclusive, unedited route
// which is sure to match. So a request does not have to sort the templates that came after its
// owner. It works in place, and moves those routes to the end of the slice, where the caller still
// has them.
func withoutCertainLosers(routes []*route) []*route {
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
			routes[kept], routes[i] = routes[i], routes[kept]
			kept++
		}
	}
	return routes[:kept]
}

// beats reports whether c is more specific than other, or as specific and older. Every contender
// beats the zero value.
func (c contender) beats(other contender) bool {
	if other.route == nil {
		return true
	}
	if order := compareSpecificity(c.group.site(), other.group.site()); order != 0 {
		return order < 0
	}
	return c.since.before(other.since)
}
