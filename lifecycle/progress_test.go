package lifecycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestReadyOnceEachInitialKeyHasSucceededOrFailedOnce(t *testing.T) {
	withRig(t, lifecycle.Options{StartTimeout: time.Minute}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			switch s.Key() {
			case "good":
				return nil
			case "bad":
				return errBoom
			}
			return untilDone(ctx)
		})
		sink := r.runSourced()
		for _, key := range []string{"good", "bad", "hung", "gone"} {
			sink.Add(key, "")
		}
		sink.Synced()
		began := time.Now()
		time.Sleep(time.Second)
		sink.Add("late", "")
		time.Sleep(time.Second)
		sink.Remove("gone", lifecycle.Deleted)
		assert.NoError(t, r.WaitReady(t.Context()))
		assert.Equal(t, time.Minute, time.Since(began))
		time.Sleep(time.Second)
		assert.Equal(t, true, r.Health().Ready)
	})
}

func TestWaitSettledWaitsForSyncStartsAndStopsButNotForBackoff(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(_ context.Context, s *scope) error {
			if s.Key() == "bad" {
				return errBoom
			}
			time.Sleep(time.Second)
			s.Defer(func(context.Context) error { time.Sleep(2 * time.Second); return nil })
			return nil
		})
		sink := r.runSourced()
		assertError(t, r.WaitSettled(within(t, time.Hour)), context.DeadlineExceeded, "not settled")
		sink.Synced()
		settling := func() time.Duration {
			began := time.Now()
			assert.NoError(t, r.WaitSettled(t.Context()))
			return time.Since(began)
		}
		sink.Add("a", "1")
		assert.Equal(t, time.Second, settling())
		sink.Add("a", "2")
		assert.Equal(t, 3*time.Second, settling())
		sink.Remove("a", lifecycle.Deleted)
		assert.Equal(t, 2*time.Second, settling())
		sink.Add("bad", "")
		assert.Equal(t, 0, settling())
	})
}

func TestShutdownEndsWaits(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.runSourced()
		ready := async(func() error { return r.WaitReady(t.Context()) })
		settled := async(func() error { return r.WaitSettled(t.Context()) })
		assertBlocked(t, ready)
		assert.NoError(t, r.shutdown())
		assertError(t, <-ready, lifecycle.ErrShutdown)
		assertError(t, <-settled, lifecycle.ErrShutdown)
		assert.Equal(t, lifecycle.Health{ShutDown: true}, r.Health())
	})
}

func TestOnlyAScopesGoroutinesMayWaitUntilSettled(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			assert.Equal(t, lifecycle.ErrSelfWait, r.WaitSettled(ctx))
			s.Go(func(ctx context.Context) error {
				r.note("settled: %v", r.WaitSettled(ctx))
				return nil
			})
			return nil
		})
		r.run(nil)
		r.add("a")
		r.assertNoted("settled: <nil>")
	})
}
