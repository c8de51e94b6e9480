package resolver_test

import (
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestNamePatternsAsPeopleTypeThem(t *testing.T) {
	for _, list := range []string{
		"team-*,!team-old-*,db-?", " team-* ;\t!team-old-*\r\ndb-?\r\n",
		"\uFEFF- team-*\n- '!team-old-*' # retired\n- db-?\n", `["team-*", '!team-old-*', "db-?", "team-*"]`,
	} {
		synctest.Test(t, func(t *testing.T) {
			keep, err := resolver.NamePatterns(list)
			assert.NoError(t, err)
			all := resolver.Static("team-a", "team-old-b", "kube-system", "db-1", "db-10")
			r := run(t, lifecycle.DispatchRemove, resolver.Filter(all, keep))
			r.expectLive("team-a", "db-1")
		})
	}
	keep, err := resolver.NamePatterns("!kube-*")
	assert.NoError(t, err)
	assert.Equal(t, true, keep("default"))
	assert.Equal(t, false, keep("kube-system"))
	for list, want := range map[string]string{
		"team-[ab]x":               "team-[ab]x",
		"Team-*":                   "Team-*",
		"a, !":                     `"!"`,
		"^team-.*$":                "^team",
		" ":                        "blank",
		"null":                     "blank",
		`["", "default"]`:          `write "*"`,
		`'', default`:              `write "*"`,
		"- team-*\n- !team-old-*":  "needs quotes",
		"[*-prod]":                 "needs quotes",
		"- team-*\n- ! team-old-*": "stands by itself", "“team-*”": `\u201c`,
	} {
		_, err := resolver.NamePatterns(list)
		assert.ErrorContains(t, err, want)
	}
}

func TestAPredicateThatPanicsLeavesOutOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := &sourcetest.Stub{}
		r := run(t, lifecycle.DispatchRemove, resolver.Filter(all, func(name string) bool {
			return name[:5] == "team-"
		}))
		all.Add("db", "")
		all.Add("team-a", "")
		r.expect("start team-a")
		assert.ErrorContains(t, r.lc.Health().SourceErr, "filtering db")
		all.Remove("db", lifecycle.Deleted)
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}
