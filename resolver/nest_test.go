package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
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

func TestEachSourceAndClusterHasItsOwnState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		members := map[string]cluster{"east": newCluster(), "west": newCluster()}
		members["west"].forbid()
		_, lc := reasons(t, resolver.Nest(resolver.Static("east", "west", "broken"), func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			if scope.Key() == "broken" {
				return nil, lifecycle.Permanent(errBoom)
			}
			return members[scope.Key()].source(), nil
		}))
		time.Sleep(time.Minute)
		var got []string
		for _, source := range lc.Sources() {
			got = append(got, fmt.Sprintf("%s: synced %t, boom %t", source.Name, source.Synced, errors.Is(source.Err, errBoom) || apierrors.IsForbidden(source.Err)))
		}
		assert.SameItems(t, []string{
			"static keys: synced true, boom false", "east: synced true, boom false", "west: synced false, boom true", "broken: synced false, boom true",
		}, got)
	})
}

func TestOneClustersSyncCostsTheOthersNothing(t *testing.T) {
	asked := func(clusters int) (measured int64) {
		var count atomic.Int64
		synctest.Test(t, func(t *testing.T) {
			outer := &puppet{}
			source := resolver.Nest(outer, func(*lifecycle.Scope[string]) (lifecycle.Source[string], error) {
				return resolver.Static("a", "b", "c"), nil
			})
			reasons(t, resolver.Filter(source, func(nested) bool { count.Add(1); return true }))
			outer.Synced()
			for i := range clusters {
				outer.Add(fmt.Sprint("cluster-", i), "")
			}
			time.Sleep(time.Minute)
			synctest.Wait()
			count.Store(0)
			outer.Add("newcomer", "")
			synctest.Wait()
			outer.Remove("newcomer", lifecycle.Deselected)
			synctest.Wait()
			measured = count.Load()
		})
		return measured
	}
	if few, many := asked(10), asked(200); few == 0 || many > 2*few {
		t.Errorf("a cluster's life asks about keys %d times beside 10 others, and %d times beside 200", few, many)
	}
}

func TestAnInnerSourceThatIsDoneKeepsItsReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, lc := reasons(t, resolver.Nest(resolver.Static("east"), func(*lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			return lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
				sink.Report(errBoom)
				return nil
			}), nil
		}))
		synctest.Wait()
		assert.ErrorContains(t, lc.Health().SourceErr, "east: boom")
	})
}
