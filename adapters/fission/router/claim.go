package router

import (
	"slices"
	"sync/atomic"
)

// maxEdits is how many earlier reaches a claim remembers.
const maxEdits = 16

// A claim is a trigger's hold on the requests that it matches. Of several namespaces' claims on a
// request, the one that has matched it for the longest wins. An edit of the trigger's reach makes a
// new claim, which keeps the old one's seniority only for the requests that both match.
//
// Once a claim is in the table, only its field latest changes.
type claim struct {
	owner *owner
	age   age
	// isShared says that the claim yields to more specific triggers of other namespaces.
	isShared bool
	// history holds the trigger's reaches, oldest first, and ends with the present one.
	history []reachVersion
	routes  []*route
	// latest is the newest version of the trigger that has this reach.
	latest atomic.Pointer[trigger]
}

// A reachVersion is a reach, and when the trigger got it.
type reachVersion struct {
	reach
	since stamp
}

// A route is one pattern of a claim.
type route struct {
	claim   *claim
	pattern *pattern
	group   *group
}

// newClaim returns a claim for tr that dates from since. earlier is the history of the claim that
// it replaces. The newest part of that is kept, up to maxEdits reaches and stepsLeft steps.
func newClaim(o *owner, tr *trigger, since stamp, earlier []reachVersion, stepsLeft int) *claim {
	history := append(slices.Clone(earlier), reachVersion{reach: tr.reach, since: since})
	// An earlier reach that equals the present one matches every request that this claim does, so it
	// can never end the search in claim.since. It is dropped, and passes its stamp to the next.
	i := slices.IndexFunc(earlier, func(e reachVersion) bool { return e.equals(tr.reach) })
	if i >= 0 {
		history[i+1].since = history[i].since
		history = slices.Delete(history, i, i+1)
	}
	c := &claim{owner: o, age: since.age, isShared: tr.isShared, history: history}
	for len(c.history) > maxEdits+1 || c.earlierSteps() > stepsLeft {
		c.history = slices.Delete(c.history, 0, 1)
	}
	for _, p := range tr.reach.patterns {
		c.routes = append(c.routes, &route{claim: c, pattern: p})
	}
	c.latest.Store(tr)
	return c
}

func (c *claim) present() reachVersion { return c.history[len(c.history)-1] }

// historyFor returns the history that the claim of tr inherits from c. A shared claim has matched
// requests that it left to others, so it passes no history to a claim that would take those: one
// that is exclusive, or more specific.
func (c *claim) historyFor(tr *trigger) []reachVersion {
	before := c.present()
	takesNoMore := func(old, next *pattern) bool {
		return compareSpecificity(site{before.host, old}, site{tr.reach.host, next}) <= 0
	}
	yieldsAsBefore := tr.isShared && slices.EqualFunc(before.patterns, tr.reach.patterns, takesNoMore)
	if c.isShared && !yieldsAsBefore {
		return nil
	}
	return c.history
}

// earlierSteps returns the steps of the patterns that claim.since may have to run for c, besides
// those of its present reach. It returns zero if c is nil.
func (c *claim) earlierSteps() (n int) {
	if c == nil {
		return 0
	}
	for _, e := range c.history[:len(c.history)-1] {
		if !e.hasPathsOf(c.present().reach) {
			n += e.steps()
		}
	}
	return n
}

// since returns from when c has matched req without a break. c must match it now.
func (c *claim) since(req request) stamp {
	matches := func(e reachVersion) bool {
		if !e.accepts(req) {
			return false
		}
		// The present paths are known to match, so equal ones need not be run.
		return e.hasPathsOf(c.present().reach) || e.hasPath(req.path)
	}
	i := len(c.history) - 1
	for i > 0 && matches(c.history[i-1]) {
		i--
	}
	return c.history[i].since
}

// isUnedited reports whether c is as old as its trigger for every request.
func (c *claim) isUnedited() bool { return !c.present().since.isEdit }
