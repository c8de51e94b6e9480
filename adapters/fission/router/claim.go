package router

import (
	"cmp"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
)

// mostEdits is how many earlier reaches a claim remembers.
const mostEdits = 16

// A claim is a trigger's hold on the requests that it matches. Of several namespaces'
// claims on a request, the one that has matched it for the longest wins. An edit of the
// reach makes a new claim, which is as old as the last only for what both match.
//
// Nothing in it changes but latest.
type claim struct {
	owner    *owner
	age      age
	isShared bool
	// history ends with the present reach.
	history []edition
	routes  []*route
	latest  atomic.Pointer[trigger]
}

// An edition is a reach, and when the trigger got it.
type edition struct {
	reach
	since stamp
}

// A route is one pattern of a claim.
type route struct {
	claim   *claim
	pattern *pattern
	group   *group
}

// An age orders triggers by creation, in the same way on every replica. Timestamps count
// whole seconds, and nothing else that is stored says which of two came first. A tie goes
// by the UID, which never changes and which no tenant can choose.
type age struct {
	second          int64
	namespace, name string
	uid             types.UID
}

func ageOf(object *fission.HTTPTrigger) age {
	return age{object.CreationTimestamp.Unix(), object.Namespace, object.Name, object.UID}
}

func (a age) compare(b age) int {
	if a.second != b.second {
		return cmp.Compare(a.second, b.second)
	}
	return cmp.Or(compareNumerals(string(a.uid), string(b.uid)), cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
}

// Before implements due.Moment.
func (a age) Before(b age) bool { return a.compare(b) < 0 }

// A stamp says when a trigger was created or edited. An edit has no timestamp, so resource
// versions order it. They are the same on every replica that sees it, and need no clock.
type stamp struct {
	age     age
	isEdit  bool
	version string // That of a creation is the first that this replica saw.
	// turn orders the claims that began with no write of their own. They follow that of version.
	turn int
}

func (s stamp) before(other stamp) bool {
	if !s.isEdit && !other.isEdit {
		return s.age.Before(other.age)
	}
	order := cmp.Or(
		compareNumerals(s.version, other.version),
		cmp.Compare(s.turn, other.turn),
		trueFirst(other.isEdit, s.isEdit),
		s.age.compare(other.age),
	)
	return order < 0
}

// compareNumerals compares numbers that are written out, as resource versions are.
func compareNumerals(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// newClaim returns tr's claim. earlier is the history of the one that it replaces, and
// as much of that is kept as fits in spareSteps.
func newClaim(o *owner, tr *trigger, since stamp, earlier []edition, spareSteps int) *claim {
	history := append(slices.Clone(earlier), edition{tr.reach, since})
	// What matches the present reach also matches an equal one before it, so that can go.
	if i := slices.IndexFunc(earlier, func(e edition) bool { return e.equals(tr.reach) }); i >= 0 {
		history[i+1].since = history[i].since
		history = slices.Delete(history, i, i+1)
	}
	c := &claim{owner: o, age: since.age, isShared: tr.isShared, history: history}
	for len(c.history) > mostEdits+1 || c.earlierSteps() > spareSteps {
		c.history = slices.Delete(c.history, 0, 1)
	}
	for _, p := range tr.reach.patterns {
		c.routes = append(c.routes, &route{claim: c, pattern: p})
	}
	c.latest.Store(tr)
	return c
}

func (c *claim) present() edition { return c.history[len(c.history)-1] }

// historyFor returns what the claim of tr inherits from c. A shared claim has matched requests
// that it left to others, so its age must not pass to one that would take them.
func (c *claim) historyFor(tr *trigger) []edition {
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

// earlierSteps is what it may cost to find out how old c is. c may be nil.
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
	matches := func(e edition) bool {
		return e.accepts(req) && (e.hasPathsOf(c.present().reach) || e.hasPath(req.path))
	}
	i := len(c.history) - 1
	for i > 0 && matches(c.history[i-1]) {
		i--
	}
	return c.history[i].since
}

// isUnedited reports whether c is as old as its trigger for every request.
func (c *claim) isUnedited() bool { return !c.present().since.isEdit }

func compareAge(a, b *route) int { return a.claim.age.compare(b.claim.age) }

// A site is a pattern on a host, which is empty for any.
type site struct {
	host    string
	pattern *pattern
}

func (g *group) site() site { return site{g.host, g.pattern} }

// compareSpecificity puts an exact path first, then the most literal directories, then a
// named host, and then a template before a plain prefix.
func compareSpecificity(a, b site) int {
	return cmp.Or(
		compareReach(a.pattern, b.pattern),
		trueFirst(a.host != "", b.host != ""),
		trueFirst(a.pattern.expression != nil, b.pattern.expression != nil),
	)
}

// comparePrecedence orders one namespace's routes. A prefix itself comes before what is below it.
func comparePrecedence(a, b *route) int {
	return cmp.Or(compareSpecificity(a.group.site(), b.group.site()), compareAge(a, b), len(a.pattern.text)-len(b.pattern.text))
}
