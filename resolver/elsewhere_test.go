package resolver_test

import (
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func (p *puppet) elsewhere(key string) { <-p.Elsewhere(key) }

func (r *rig) desires(key string, want lifecycle.Desire, elsewhere int) {
	r.t.Helper()
	assert.Equal(r.t, want, r.lc.Desire(key))
	assert.Equal(r.t, elsewhere, r.lc.Health().Elsewhere)
}

func TestInAUnionAddWinsOverElsewhere(t *testing.T) {
	for name, removal := range strategies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sharded, other := &puppet{}, &puppet{}
				r := run(t, removal, sharded, other)
				sharded.Synced()
				other.Synced()
				sharded.elsewhere("a")
				r.desires("a", lifecycle.HeldElsewhere, 1)
				r.live()

				other.Add("a", "")
				r.noted("start a")
				sharded.elsewhere("a")
				r.noted()
				r.desires("a", lifecycle.Desired, 0)
				r.live("a")

				other.Remove("a", lifecycle.Deselected)
				r.noted("stop a: handed over")
				r.desires("a", lifecycle.HeldElsewhere, 1)
				r.live()
				sharded.Remove("a", lifecycle.Deleted)
				r.desires("a", lifecycle.Undesired, 0)
			})
		})
	}
}

func TestAKeyIsElsewhereUntilEverySourceTakesThatBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, two := &puppet{}, &puppet{}
		r := run(t, lifecycle.DispatchRemove, resolver.New[string](one), two)
		one.Synced()
		two.Synced()
		one.Add("a", "")
		r.noted("start a")
		one.elsewhere("a")
		r.noted("stop a: handed over")
		two.elsewhere("a")
		r.desires("a", lifecycle.HeldElsewhere, 1)
		two.Remove("a", lifecycle.Deselected)
		r.desires("a", lifecycle.HeldElsewhere, 1)
		one.Remove("a", lifecycle.Deselected)
		r.desires("a", lifecycle.Undesired, 0)
	})
}
