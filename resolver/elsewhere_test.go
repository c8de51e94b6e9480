package resolver_test

import (
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestInAUnionAddWinsOverElsewhere(t *testing.T) {
	for name, removal := range strategies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sharded, other := &sourcetest.Stub{}, &sourcetest.Stub{}
				r := run(t, removal, sharded, other)
				sharded.Synced()
				other.Synced()
				<-sharded.Elsewhere("a")
				r.expectDesire("a", lifecycle.HeldElsewhere, 1)
				r.expectLive()

				other.Add("a", "")
				r.expect("start a")
				<-sharded.Elsewhere("a")
				r.expect()
				r.expectDesire("a", lifecycle.Desired, 0)
				r.expectLive("a")

				other.Remove("a", lifecycle.Deselected)
				r.expect("stop a: handed over")
				r.expectDesire("a", lifecycle.HeldElsewhere, 1)
				r.expectLive()
				sharded.Remove("a", lifecycle.Deleted)
				r.expectDesire("a", lifecycle.Undesired, 0)
			})
		})
	}
}

func TestAKeyIsElsewhereUntilEverySourceTakesThatBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, two := &sourcetest.Stub{}, &sourcetest.Stub{}
		r := run(t, lifecycle.DispatchRemove, resolver.New[string](one), two)
		one.Synced()
		two.Synced()
		one.Add("a", "")
		r.expect("start a")
		<-one.Elsewhere("a")
		r.expect("stop a: handed over")
		<-two.Elsewhere("a")
		r.expectDesire("a", lifecycle.HeldElsewhere, 1)
		two.Remove("a", lifecycle.Deselected)
		r.expectDesire("a", lifecycle.HeldElsewhere, 1)
		one.Remove("a", lifecycle.Deselected)
		r.expectDesire("a", lifecycle.Undesired, 0)
	})
}
