package resolver_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestAnExcludedNamespaceNeverStartsWhicheverWatchLags(t *testing.T) {
	both := map[string]string{"team": "blue", "excluded": "true"}
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		exclusion := c.Connect()
		c.put("deleted", "1", both)
		c.put("missed", "2", both)
		r, _ := runWithReasons(t, resolver.Except(c.source(), resolver.New(
			resolver.Namespaces(exclusion.Namespaces(), "excluded"),
			resolver.Namespaces(c.Connect().Namespaces(), "frozen"),
		)))

		c.Lag(true)
		c.delete("deleted")
		r.expect()
		exclusion.Lag(true)
		c.delete("missed")
		c.Compact()
		exclusion.Lag(false)
		time.Sleep(time.Minute)
		r.expect()
		c.Lag(false)
		time.Sleep(time.Minute)

		exclusion.Lag(true)
		c.put("created", "3", both)
		c.put("allowed", "4", blue)
		r.expect()
		exclusion.Lag(false)
		r.expect("start allowed 4")
	})
}

func TestExceptAdmitsNothingThatMayBeExcluded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, excluded := &sourcetest.Stub{}, &sourcetest.Stub{}
		r := run(t, lifecycle.DispatchRemove, resolver.Except[string](all, excluded))
		for _, key := range []string{"a", "b", "c"} {
			all.Add(key, "1")
		}
		all.Synced()
		excluded.Add("b", "")
		r.expect()
		assert.Equal(t, lifecycle.Unknown, r.lc.Desire("a"))

		excluded.Unsure(func(key string) bool { return key == "c" })
		excluded.Synced()
		r.expect("start a1")
		assert.Equal(t, lifecycle.Undesired, r.lc.Desire("b"))
		assert.Equal(t, lifecycle.Unknown, r.lc.Desire("c"))
		excluded.Unsure(nil)
		excluded.Remove("b", lifecycle.Deleted)
		<-excluded.Elsewhere("a")
		r.expect("start b1", "start c1", "stop a1: removed")
		<-all.Elsewhere("b")
		all.Remove("c", lifecycle.Deleted)
		r.expect("stop b1: handed over", "stop c1: removed")
		r.expectDesire("b", lifecycle.HeldElsewhere, 1)
	})
}
