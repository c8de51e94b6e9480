package resolver_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/inner"
)

type nested = resolver.Nested[string, string]

func TestAClusterOutlivesItsTenantsForAsLongAsTheShutdownMayTake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var closed atomic.Bool
		lc := lifecycle.New[nested](lifecycle.Options{StopTimeout: time.Hour, ShutdownTimeout: time.Hour})
		assert.NoError(t, lc.Register("app", lifecycle.Funcs[nested]{Remove: func(context.Context, nested) error {
			time.Sleep(10 * time.Minute)
			assert.Equal(t, false, closed.Load(), "the cluster is closed")
			return nil
		}}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.NoError(t, lc.Run(ctx, resolver.Nest(resolver.Static("east"), func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			scope.Defer(func(context.Context) error { closed.Store(true); return nil })
			return resolver.Static("a"), nil
		})))
		assert.Equal(t, true, closed.Load())
	})
}

// With the old version, Namespaces would report a live namespace as deleted.
func TestAnInnerSourceThatRestartsRemembersTheLatestVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer, remembered := &puppet{}, make(chan map[string]string, 2)
		source := resolver.Nest(outer, func(*lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			return lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
				remembered <- inner.Remembered[string](ctx)
				sink.Add("recreated", "2")
				sink.Remove("deleted", lifecycle.Deleted)
				sink.Remove("deselected", lifecycle.Deselected)
				return nil
			}), nil
		})
		ctx, cancel := context.WithCancel(inner.Remember(t.Context(), map[nested]string{
			{"east", "recreated"}: "1", {"east", "deleted"}: "1", {"east", "deselected"}: "1",
		}))
		done := make(chan error)
		go func() { done <- lifecycle.New[nested](lifecycle.Options{}).Run(ctx, source) }()
		for _, version := range []string{"old", "new"} {
			synctest.Wait()
			outer.Add("east", version)
		}
		assert.Equal(t, map[string]string{"recreated": "1", "deleted": "1", "deselected": "1"}, <-remembered)
		assert.Equal(t, map[string]string{"recreated": "2", "deselected": "1"}, <-remembered)
		cancel()
		assert.NoError(t, <-done)
	})
}
