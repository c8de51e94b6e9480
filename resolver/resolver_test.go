package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestKeyIsDroppedBeforeItsTeardownBegins(t *testing.T) {
	for name, removal := range strategies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var source sourcetest.Stub
				live := resolver.New[string](&source)
				var teardowns atomic.Int32
				lc := lifecycle.New[string](lifecycle.Options{Removal: removal})
				remove := func(_ context.Context, key string) error {
					teardowns.Add(1)
					if live.Has(key) || slices.Contains(live.Snapshot(), key) {
						t.Errorf("%s is still live", key)
					}
					return nil
				}
				assert.NoError(t, lc.Register("s", lifecycle.Funcs[string]{Remove: remove}))

				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				ran := make(chan error, 1)
				go func() { ran <- lc.Run(ctx, live) }()
				synctest.Wait()
				for _, key := range []string{"deselected", "deleted", "handed-over", "shut-down"} {
					source.Add(key, "")
				}
				source.Synced()
				synctest.Wait()
				source.Remove("deselected", lifecycle.Deselected)
				assert.Equal(t, false, live.Has("deselected"))
				<-source.Remove("deleted", lifecycle.Deleted)
				<-source.Remove("handed-over", lifecycle.HandedOver)
				assert.Equal(t, []string{"shut-down"}, live.Snapshot())
				cancel()
				assert.NoError(t, <-ran)
				assert.Equal(t, 4, teardowns.Load())
			})
		})
	}
}

func TestKeyStopsWhenItsLastSourceDropsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var one, two sourcetest.Stub
		r := run(t, lifecycle.DispatchRemove, &one, &two)
		one.Add("a", "")
		one.Add("a", "")
		two.Add("a", "")
		<-two.Remove("a", lifecycle.Deleted)
		<-two.Remove("a", lifecycle.Deleted)
		r.expect("start a")
		r.expectLive("a")
		<-one.Remove("a", lifecycle.HandedOver)
		r.expect("stop a: handed over")
		r.expectLive()
	})
}

func TestStaleVersionLeavesWithTheSourceThatLagged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var prompt, lagging sourcetest.Stub
		r := run(t, lifecycle.DispatchRemove, &prompt, &lagging, resolver.Static("a"))
		prompt.Add("a", "2")
		lagging.Add("a", "1")
		lagging.Remove("a", lifecycle.Deleted)
		synctest.Wait()
		status, _ := r.lc.Status("a")
		assert.Equal(t, "2", status.Version)
		assert.Equal(t, lifecycle.Active, status.Phase)
	})
}

func TestUnionIsSyncedOnceAllAreAndUntilShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var one, two sourcetest.Stub
		r := run(t, lifecycle.DispatchRemove, &one, &two, resolver.Static("a"))
		one.Synced()
		one.Synced()
		assert.Equal(t, false, r.Synced() || r.lc.Health().Synced)
		two.Synced()
		assert.Equal(t, true, r.Synced() && r.lc.Health().Synced)
		r.shutdown()
		assert.Equal(t, false, r.Synced())
		r.expectLive()
	})
}

func TestUnionOfNothingIsSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, lifecycle.DispatchRemove)
		assert.Equal(t, true, r.Synced() && r.lc.Health().Ready)
	})
}

func TestOneSourcesRecoveryDoesNotHideAnothersError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var one, two sourcetest.Stub
		r := run(t, lifecycle.DispatchRemove, &one, &two)
		one.Report(errBoom)
		two.Report(errors.New("other"))
		two.Report(nil)
		assert.Equal(t, "boom", fmt.Sprint(r.lc.Health().SourceErr))
		one.Report(nil)
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestConcurrentChangesLeaveResolverAndLifecycleAgreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var one, two resolver.Manual[string]
		r := run(t, lifecycle.DispatchRemove, &one, &two)
		var callers sync.WaitGroup
		for caller, manual := range []*resolver.Manual[string]{&one, &two, &one, &two} {
			callers.Go(func() {
				for i := range 200 {
					assert.Equal(t, nil, manual.Add(strconv.Itoa((caller+i)%7)))
					manual.Remove(strconv.Itoa((caller + i + 3) % 7))
					if n := len(r.Snapshot()); n > 7 {
						t.Errorf("a snapshot has %d of 7 keys", n)
					}
				}
			})
		}
		callers.Wait()
		r.expectLive(r.lc.Desired()...)
	})
}

func TestAFailedSourceIsReportedWhileAnotherIsSlowToReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		slow := plainSource(func() error {
			<-release
			return nil
		})
		lc := lifecycle.New[string](lifecycle.Options{})
		ran := make(chan error)
		failing := plainSource(func() error { return errBoom })
		go func() { ran <- lc.Run(t.Context(), resolver.New(slow, failing)) }()
		synctest.Wait()
		assert.ErrorContains(t, lc.Health().SourceErr, "boom")
		close(release)
		assert.ErrorContains(t, <-ran, "boom")
	})
}

func TestAWideUnionDoesNotAskAboutEachKeyOnceForEachSource(t *testing.T) {
	const width, each = 50, 4
	for _, watches := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster()
			var sources []lifecycle.Source[string]
			for i := range width {
				var names []string
				for j := range each {
					names = append(names, fmt.Sprintf("t%d-%d", i, j))
					c.put(names[j], "", map[string]string{"team": strconv.Itoa(i)})
				}
				source := resolver.Static(names...)
				if watches {
					source = resolver.Namespaces(c.Namespaces(), fmt.Sprint("team=", i))
				}
				sources = append(sources, source)
			}
			var asked atomic.Int32
			_, lc := runWithReasons(t, resolver.Filter(resolver.New(sources...), func(string) bool {
				asked.Add(1)
				return true
			}))
			assert.NoError(t, lc.WaitSettled(t.Context()))
			assert.Equal(t, width*each, len(lc.Desired()))
			if perKey := asked.Load() / (width * each); perKey > 15 {
				t.Errorf("each key was asked about %d times", perKey)
			}
		})
	}
}

func TestManyFailingSourcesMakeAShortError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stubs := make([]sourcetest.Stub, 500)
		sources := []lifecycle.Source[string]{}
		errs := []error{}
		for i := range stubs {
			sources = append(sources, &stubs[i])
			errs = append(errs, fmt.Errorf("cluster %d cannot be reached", i))
		}
		r := run(t, lifecycle.DispatchRemove, sources...)
		for i, p := range stubs {
			p.Report(errs[i])
		}
		err := r.lc.Health().SourceErr
		for _, p := range stubs {
			p.Report(nil)
		}
		assert.NoError(t, r.lc.Health().SourceErr)

		if size := len(err.Error()); size >= 9<<10 {
			t.Fatalf("the error has %d bytes", size)
		}
		assert.ErrorContains(t, err, "500 problems, such as:")
		assert.Equal(t, 5, strings.Count(err.Error(), "cannot be reached"))
		for _, want := range errs {
			if !errors.Is(err, want) {
				t.Fatalf("%q is lost", want)
			}
		}
	})
}
