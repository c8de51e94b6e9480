package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestKeyIsDroppedBeforeItsTeardownBegins(t *testing.T) {
	for name, removal := range strategies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var source puppet
				live := resolver.New[string](&source)
				var teardowns atomic.Int32
				lc := lifecycle.New[string](lifecycle.Options{Removal: removal})
				assert.NoError(t, lc.Register("s", lifecycle.Funcs[string]{Remove: func(_ context.Context, key string) error {
					teardowns.Add(1)
					if live.Has(key) || slices.Contains(live.Snapshot(), key) {
						t.Errorf("%s is still live", key)
					}
					return nil
				}}))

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
		var one, two puppet
		r := run(t, lifecycle.DispatchRemove, &one, &two)
		one.Add("a", "")
		one.Add("a", "")
		two.Add("a", "")
		<-two.Remove("a", lifecycle.Deleted)
		<-two.Remove("a", lifecycle.Deleted)
		r.noted("start a")
		r.live("a")
		<-one.Remove("a", lifecycle.HandedOver)
		r.noted("stop a: handed over")
		r.live()
	})
}

func TestStaleVersionLeavesWithTheSourceThatLagged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var prompt, lagging puppet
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
		var one, two puppet
		r := run(t, lifecycle.DispatchRemove, &one, &two, resolver.Static("a"))
		one.Synced()
		one.Synced()
		assert.Equal(t, false, r.Synced() || r.lc.Health().Synced)
		two.Synced()
		assert.Equal(t, true, r.Synced() && r.lc.Health().Synced)
		assert.NoError(t, r.shutdown())
		assert.Equal(t, false, r.Synced())
		r.live()
	})
}

func TestUnionOfNothingIsSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, lifecycle.DispatchRemove)
		assert.Equal(t, true, r.Synced() && r.lc.Health().Ready)
	})
}

func TestOneSourcesRecoveryDoesNotHideAnothersTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var one, two puppet
		r := run(t, lifecycle.DispatchRemove, &one, &two)
		one.Report(errBoom)
		two.Report(errors.New("other"))
		two.Report(nil)
		assert.Equal(t, "boom", fmt.Sprint(r.lc.Health().SourceErr))
		one.Report(nil)
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestManualKeysComeAndGoAlsoBeforeRunAndUnderTrackOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var manual resolver.Manual[string]
		assert.NoError(t, errors.Join(manual.Add("a"), manual.Add("withdrawn")))
		manual.Remove("withdrawn")
		r := run(t, lifecycle.TrackOnly, &manual)
		r.noted("start a")
		assert.NoError(t, manual.Add("b"))
		manual.Remove("a")
		assert.Equal(t, []string{"b"}, r.Snapshot())
		r.noted("start b", "stop a: removed")
		r.Snapshot()[0] = "scribble"
		r.live("b")
	})
}

func TestSubscribersMayChangeAManualSourceOfStructKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type tenant struct{ Cluster, Namespace string }
		var manual resolver.Manual[tenant]
		live := resolver.New(&manual, resolver.Static(tenant{"east", "pinned"}))
		lc := lifecycle.New[tenant](lifecycle.Options{})
		assert.NoError(t, lc.Register("s", lifecycle.Funcs[tenant]{Add: func(_ context.Context, key tenant) error {
			if key.Cluster != "old" {
				return nil
			}
			manual.Remove(key)
			return manual.Add(tenant{"new", key.Namespace})
		}}))

		go func() { assert.Equal(t, nil, lc.Run(t.Context(), live)) }()
		assert.NoError(t, manual.Add(tenant{"old", "a"}))
		assert.NoError(t, lc.WaitSettled(t.Context()))
		assert.Equal(t, 2, len(live.Snapshot()))
		assert.Equal(t, true, live.Has(tenant{"new", "a"}) && live.Has(tenant{"east", "pinned"}))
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
		r.live(r.lc.Desired()...)
	})
}

func TestAFailedSourceIsReportedWhileAnotherIsSlowToReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		slow := script(func() error { <-release; return nil })
		lc := lifecycle.New[string](lifecycle.Options{})
		ran := make(chan error)
		go func() { ran <- lc.Run(t.Context(), resolver.New(slow, script(func() error { return errBoom }))) }()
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
			_, lc := reasons(t, resolver.Filter(resolver.New(sources...), func(string) bool {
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
