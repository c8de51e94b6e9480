package resolver_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestWrappingASourceChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var manual resolver.Manual[string]
		var sharded sourcetest.Stub
		union := resolver.New(sourcetest.Wrap[string](&manual), sourcetest.Wrap[string](&sharded))
		r, lc := runWithReasons(t, sourcetest.Wrap(union))
		assert.NoError(t, manual.Add("a"))
		r.expect("start a ")
		manual.Remove("a")
		r.expect("stop a : removed, deselected, gone false")
		<-sharded.Elsewhere("b")
		assert.Equal(t, 1, lc.Health().Elsewhere)
	})
}

func TestASourceThatIsRunInPlaceOfAnotherTakesOverOnceItHasSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		c.put("b", "2", map[string]string{"team": "red"})
		c.put("c", "3", map[string]string{"team": "green"})
		oneThenAnother := func(ctx context.Context, sink lifecycle.Sink[string]) error {
			first, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			assert.NoError(t, resolver.Namespaces(c.Namespaces(), "team in (blue,red)").Run(first, sink))
			return resolver.Namespaces(c.Namespaces(), "team in (red,green)").Run(ctx, sink)
		}
		r, _ := runWithReasons(t, lifecycle.SourceFunc[string](oneThenAnother))
		r.expect("start a 1", "start b 2")
		time.Sleep(2 * time.Minute)
		r.expect("stop a 1: removed, deselected, gone false", "start c 3")
	})
}
