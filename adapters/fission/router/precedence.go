package router

import (
	"cmp"
)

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
		comparePaths(a.pattern, b.pattern),
		trueFirst(a.host != "", b.host != ""),
		trueFirst(a.pattern.expression != nil, b.pattern.expression != nil),
	)
}

// comparePrecedence orders one namespace's routes: the most specific first, and then the oldest. Of
// the two routes of one prefix, that for the prefix itself comes before that for the paths below
// it.
func comparePrecedence(a, b *route) int {
	return cmp.Or(
		compareSpecificity(a.group.site(), b.group.site()),
		compareAge(a, b),
		len(a.pattern.text)-len(b.pattern.text),
	)
}

// compareAge puts the route of the older trigger first.
func compareAge(a, b *route) int { return a.claim.age.compare(b.claim.age) }

// comparePaths puts an exact path first, and then the pattern with the most literal directories.
func comparePaths(a, b *pattern) int {
	return cmp.Or(trueFirst(a.isExact(), b.isExact()), b.directory()-a.directory())
}

// trueFirst compares two bools so that true sorts before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
