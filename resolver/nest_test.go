package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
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
		open := func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			scope.Defer(func(context.Context) error {
				closed.Store(true)
				return nil
			})
			return resolver.Static("a"), nil
		}
		assert.NoError(t, lc.Run(ctx, resolver.Nest(resolver.Static("east"), open)))
		assert.Equal(t, true, closed.Load())
	})
}

func TestEachSourceAndClusterHasItsOwnState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		members := map[string]cluster{"east": newCluster(), "west": newCluster()}
		members["west"].forbid()
		open := func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			if scope.Key() == "broken" {
				return nil, lifecycle.Permanent(errBoom)
			}
			return members[scope.Key()].source(), nil
		}
		_, lc := runWithReasons(t, resolver.Nest(resolver.Static("east", "west", "broken"), open))
		time.Sleep(time.Minute)
		var got []string
		for _, source := range lc.Sources() {
			hasFailed := errors.Is(source.Err, errBoom) || apierrors.IsForbidden(source.Err)
			got = append(got, fmt.Sprintf("%s: synced %t, boom %t", source.Name, source.Synced, hasFailed))
		}
		assert.SameItems(t, []string{
			"static keys: synced true, boom false", "east: synced true, boom false",
			"west: synced false, boom true", "broken: synced false, boom true",
		}, got)
	})
}

func TestOneClustersSyncCostsTheOthersNothing(t *testing.T) {
	asked := func(clusters int) (measured int64) {
		var count atomic.Int64
		synctest.Test(t, func(t *testing.T) {
			outer := &sourcetest.Stub{}
			source := resolver.Nest(outer, func(*lifecycle.Scope[string]) (lifecycle.Source[string], error) {
				return resolver.Static("a", "b", "c"), nil
			})
			runWithReasons(t, resolver.Filter(source, func(nested) bool {
				count.Add(1)
				return true
			}))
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
		open := func(*lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			return lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
				sink.Report(errBoom)
				return nil
			}), nil
		}
		_, lc := runWithReasons(t, resolver.Nest(resolver.Static("east"), open))
		synctest.Wait()
		assert.ErrorContains(t, lc.Health().SourceErr, "east: boom")
	})
}

func TestADeadClusterDelaysNoOtherAndItsNamespacesAreUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer := &sourcetest.Stub{}
		late := make(chan struct{})
		journal := &journal{t: t}
		lc := lifecycle.New[nested](lifecycle.Options{Removal: lifecycle.TrackOnly})
		register(t, lc, func(s *lifecycle.Scope[nested]) {
			journal.Addf("start %v", s.Key())
			s.Defer(func(ctx context.Context) error {
				time.Sleep(time.Second)
				journal.Addf("stop %v: %v", s.Key(), lifecycle.CauseOf(ctx))
				return nil
			})
		})

		source := resolver.Nest(outer, func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			if scope.Key() == "broken" {
				return nil, lifecycle.Permanent(errBoom)
			}
			if scope.Key() == "mute" {
				<-late
			}
			scope.Defer(func(context.Context) error {
				if _, running := lc.Status(nested{Outer: scope.Key(), Inner: "a"}); running {
					t.Errorf("%s closes before its tenants", scope.Key())
				}
				return nil
			})
			return lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
				if strings.HasPrefix(scope.Key(), "dead") || scope.Version() == "2" {
					select {
					case <-late:
					case <-ctx.Done():
						return nil
					}
				}
				if scope.Key() == "east" {
					sink.Add("a", "")
				}
				return nil
			}), nil
		})
		sourcetest.Run(t, lc, resolver.New(source))
		outer.Add("east", "1")
		outer.Add("broken", "")
		outer.Add("mute", "")
		for i := range 1000 {
			outer.Add(fmt.Sprint("dead", i), "")
		}
		outer.Synced()
		journal.expect("start east/a")
		time.Sleep(5 * time.Second)
		synctest.Wait()
		assert.Equal(t, true, lc.Health().Ready)
		assert.ErrorContains(t, lc.Health().SourceErr, "broken: boom")
		desireIn := func(cluster string) lifecycle.Desire {
			synctest.Wait()
			return lc.Desire(nested{Outer: cluster, Inner: "x"})
		}
		assert.Equal(t, lifecycle.Undesired, desireIn("east"))
		assert.Equal(t, lifecycle.Unknown, desireIn("dead0"))
		assert.Equal(t, lifecycle.Unknown, desireIn("broken"))
		assert.Equal(t, lifecycle.Undesired, desireIn("other"))

		outer.Add("east", "2")
		time.Sleep(time.Minute)
		journal.expect("stop east/a: restarted")
		assert.Equal(t, lifecycle.Unknown, desireIn("east"))
		close(late)
		outer.Remove("broken", lifecycle.Deselected)
		journal.expect("start east/a")
		assert.Equal(t, false, lc.Health().Incomplete)
		assert.Equal(t, nil, lc.Health().SourceErr)

		<-outer.Remove("east", lifecycle.Deselected)
		journal.expect("stop east/a: removed")
	})
}
