package lifecycle_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestEmptyKeyIsRefused(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		assertError(t, r.Add(t.Context(), ""), nil, "empty")
		assertError(t, r.Remove(t.Context(), ""), nil, "empty")
		type cluster string
		assertError(t, lifecycle.New[cluster](lifecycle.Options{}).Add(t.Context(), ""), nil, "empty")
		r.runSourced().Add("", "")
		assertError(t, r.Health().SourceErr, nil, "empty")
		assert.Equal(t, nil, r.Desired())
	})
}

func TestStructKeysWorkAndTheZeroOneIsAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type tenant struct{ Cluster, Namespace string }
		l := lifecycle.New[tenant](lifecycle.Options{})
		removed := make(chan tenant, 3)
		assert.NoError(t, l.Register("s", lifecycle.Funcs[tenant]{Remove: func(_ context.Context, key tenant) error {
			removed <- key
			return nil
		}}))

		go func() { assert.Equal(t, nil, l.Run(t.Context(), nil)) }()
		for _, key := range []tenant{{}, {"east", "a"}, {"west", "a"}} {
			assert.NoError(t, l.Add(t.Context(), key))
		}
		assert.NoError(t, l.Remove(t.Context(), tenant{"east", "a"}))
		assert.Equal(t, tenant{"east", "a"}, <-removed)
		phases := map[tenant]lifecycle.Phase{}
		for status := range l.All() {
			phases[status.Key] = status.Phase
		}
		assert.Equal(t, map[tenant]lifecycle.Phase{{}: lifecycle.Active, {"west", "a"}: lifecycle.Active}, phases)
	})
}

func TestAddBeforeRunWaitsForItAndForLaterSubscribers(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		added := async(func() error { return r.Add(t.Context(), "a") })
		assertBlocked(t, added)
		r.journaled("s", nil)
		r.assertNoted()
		r.run(nil)
		assert.NoError(t, <-added)
		r.assertNoted("start s a")
	})
}

func TestContextOfAddBoundsTheWaitNotTheRun(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("slow", func(ctx context.Context, _ *scope) error {
			time.Sleep(time.Minute)
			return ctx.Err()
		})
		r.run(nil)
		assertError(t, r.Add(within(t, time.Second), "a"), context.DeadlineExceeded, "subscriber slow is Starting")
		time.Sleep(time.Minute)
		assert.Equal(t, 0, r.assertPhase("a", lifecycle.Active).Failures)
	})
}

func TestAddAndRemoveCannotContradictASource(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		sink := r.runSourced()
		sink.Add("a", "")
		assertError(t, r.Add(t.Context(), "b"), lifecycle.ErrSourceOwned, "key b")
		assertError(t, r.Remove(t.Context(), "a"), lifecycle.ErrSourceOwned, "key a")
		assert.Equal(t, []string{"a"}, r.Desired())
	})
}
