package fission_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
)

// runPools runs a pool manager in "default" and "blue". "unbound" has the label, but no rights.
func (r *rig) runPools() *poolmgr.Manager {
	shared, err := executor.NewShared(r.Fission(), r.process.Settings())
	assert.NoError(r.t, err)
	pools, err := poolmgr.New(shared, &forkHost{}, poolmgr.Options{})
	assert.NoError(r.t, err)
	r.Forbid("unbound", true)
	r.label("unbound", true)
	r.label("blue", true)
	r.run(pools)
	return pools
}

func TestWorkIsRefusedOutsideRunningNamespaces(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		pools := r.runPools()
		assert.SameItems(t, []string{"blue", "default"}, pools.Namespaces())
		r.label("blue", false)
		for namespace, want := range map[string]error{
			"default": nil, "unbound": informerset.ErrNotSynced, "blue": informerset.ErrNotWatched, "stranger": informerset.ErrNotWatched,
		} {
			err := pools.Do(t.Context(), namespace, func(ctx context.Context) error {
				return r.Record(ctx, "request in %s", namespace)
			})
			assert.Equal(t, true, errors.Is(err, want), namespace)
			started := pools.Go(namespace, func(ctx context.Context) { _ = r.Record(ctx, "goroutine in %s", namespace) })
			assert.Equal(t, want == nil, started, namespace)
		}
		r.Expect(t, "request in default", "goroutine in default")
	})
}

func TestAStopCancelsWorkWaitsForItAndStartsNoMore(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		pools := r.runPools()
		work := func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
			_ = r.Record(ctx, "interrupted %t, cleanup started %t", fission.Interrupted(ctx),
				pools.Go("blue", func(context.Context) {}))
		}
		pools.Go("blue", work)
		go func() { _ = pools.Do(t.Context(), "blue", func(ctx context.Context) error { work(ctx); return nil }) }()
		synctest.Wait()
		r.label("blue", false)
		assert.Equal(t, []string{"default"}, pools.Namespaces())
		_, isStopping := pools.Status("blue")
		assert.Equal(t, true, isStopping, "the stop waits")
		time.Sleep(time.Second)
		r.Expect(t, "interrupted true, cleanup started false", "interrupted true, cleanup started false")
	})
}

func TestADeadlineIsAFailureAndACallerWhoLeavesIsNot(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		pools := r.runPools()
		isInterrupted := func(ctx context.Context) (result bool) {
			assert.NoError(t, pools.Do(ctx, "blue", func(ctx context.Context) error {
				result = fission.Interrupted(ctx)
				return nil
			}))
			return result
		}
		expired, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		left, leave := context.WithCancel(t.Context())
		leave()
		assert.Equal(t, []bool{false, false, true},
			[]bool{isInterrupted(t.Context()), isInterrupted(expired), isInterrupted(left)})
	})
}

func TestATickerVisitsRunningNamespacesAndNoneHoldsUpAnother(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		pools := r.runPools()
		r.On("reap blue", fixture.Hang)
		r.On("reap default", func(context.Context) error { panic("boom") })
		ended := make(chan error)
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			ended <- pools.Every(ctx, "reaper", time.Second, func(ctx context.Context, namespace string) error {
				return r.Record(ctx, "reap %s", namespace)
			})
		}()
		time.Sleep(2 * time.Second)
		r.ExpectInAnyOrder(t, "reap blue", "reap default", "reap default")
		fixture.ExpectProblem(t, pools, "default", "boom")

		r.On("reap default", nil)
		r.label("blue", false)
		time.Sleep(time.Second)
		r.Expect(t, "reap default")
		fixture.ExpectActive(t, pools, "default")
		stop()
		assert.NoError(t, <-ended)
		assert.ErrorContains(t, pools.Every(ctx, "reaper", 0, nil), "interval above zero")
	})
}

func TestAWatcherIsNotRunningBeforeItsSyncButItsHandlerCanUseGo(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Store("Function", "default", "f", "spec: {}")
		r.On("add", fixture.Sleep(time.Second))
		watcher := r.watch("Function", fission.WatchOptions{})
		r.run(watcher)
		request := func(ctx context.Context) error { return r.Record(ctx, "request") }
		assert.Equal(t, nil, watcher.Namespaces())
		assert.Equal(t, true, errors.Is(watcher.Do(t.Context(), "default", request), informerset.ErrNotSynced),
			"ErrNotSynced")
		watcher.Go("default", func(ctx context.Context) { _ = r.Record(ctx, "goroutine") })
		r.Expect(t, "add Function default/f", "goroutine")

		time.Sleep(2 * time.Second)
		assert.Equal(t, []string{"default"}, watcher.Namespaces())
		assert.NoError(t, watcher.Do(t.Context(), "default", request))
		r.Expect(t, "request")
	})
}
