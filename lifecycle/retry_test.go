package lifecycle_test

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestFailedStartIsRolledBackAndHeals(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		var attempts atomic.Int32
		r.journaled("s", func(_ context.Context, s *scope) error {
			s.Go(untilDone)
			if attempts.Add(1) == 1 {
				return errBoom
			}
			return nil
		})
		r.run(nil)
		assertError(t, r.Add(t.Context(), "a"), errBoom, "key a", "subscriber s")
		assert.Equal(t, 0, goroutinesOf(t, "a"))
		r.assertNoted("start s a", "stop s a: failed")
		time.Sleep(250 * time.Millisecond)
		r.assertNoted("start s a")
		assert.Equal(t, nil, r.assertPhase("a", lifecycle.Active).Err)
	})
}

func TestRetriesSlowDownToAtMostThirtySecondsApart(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		attempts := make(chan time.Time, 1)
		r.register("s", func(context.Context, *scope) error {
			attempts <- time.Now()
			return errBoom
		})
		r.runSourced().Add("a", "")
		last := <-attempts
		for i := range 30 {
			status := r.assertPhase("a", lifecycle.Failed)
			assert.Equal(t, i+1, status.Failures)
			next := <-attempts
			assert.Equal(t, status.NextRetry, next)
			gap := next.Sub(last)
			firstIsLate := i == 0 && gap > 250*time.Millisecond
			laterIsEarly := i > 10 && gap < 10*time.Second
			if gap > 30*time.Second || firstIsLate || laterIsEarly {
				t.Errorf("retry %d came after %v", i+1, gap)
			}
			last = next
		}
	})
}

func TestBackoffStartsOverOnlyAfterAStableSpell(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		r.runSourced().Add("a", "")
		crashAfter := func(uptime time.Duration) time.Duration {
			s := <-scopes
			synctest.Wait()
			time.Sleep(uptime)
			s.Go(func(context.Context) error { return errBoom })
			return time.Until(r.assertPhase("a", lifecycle.Failed).NextRetry)
		}
		for range 5 {
			crashAfter(time.Second)
		}
		if delay := crashAfter(time.Second); delay < time.Second {
			t.Errorf("a crash loop is retried after %v", delay)
		}
		if delay := crashAfter(time.Hour); delay > 250*time.Millisecond {
			t.Errorf("a first crash in an hour is retried after %v", delay)
		}
	})
}

func TestKeysThatFailTogetherRetryApart(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(context.Context, *scope) error { return errBoom })
		sink := r.runSourced()
		for i := range 500 {
			sink.Add(strconv.Itoa(i), "")
		}
		synctest.Wait()
		perWindow := map[time.Duration]int{}
		for status := range r.All() {
			perWindow[time.Until(status.NextRetry).Truncate(10*time.Millisecond)]++
		}
		for window, keys := range perWindow {
			if keys > 125 {
				t.Errorf("%d of 500 keys retry in the 10 ms after %v", keys, window)
			}
		}
	})
}

func TestPermanentErrorWaitsForResync(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		var healed atomic.Bool
		r.journaled("s", func(context.Context, *scope) error {
			if healed.Load() {
				return nil
			}
			return fmt.Errorf("wrapped: %w", lifecycle.Permanent(errBoom))
		})
		r.run(nil)
		assertError(t, r.Add(t.Context(), "a"), errBoom)
		time.Sleep(time.Hour)
		assertError(t, r.Add(t.Context(), "a"), errBoom)
		r.assertNoted("start s a", "stop s a: failed")
		status := r.assertPhase("a", lifecycle.Failed)
		assert.Equal(t, time.Time{}, status.NextRetry)
		assert.Equal(t, true, lifecycle.IsPermanent(status.Err))
		healed.Store(true)
		r.Resync("a")
		r.assertNoted("start s a")
		r.Resync("a")
		r.Resync("unknown")
		r.assertNoted()
		assert.Equal(t, []string{"a"}, r.Desired())
		assert.Equal(t, nil, lifecycle.Permanent(nil))
	})
}

func TestFailedCleanupHoldsBackEarlierOnesAndDependencies(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		var healed atomic.Bool
		r.journaled("base", nil)
		r.journaled("s", func(_ context.Context, s *scope) error {
			s.Defer(func(context.Context) error {
				if healed.Load() {
					return nil
				}
				return errBoom
			})
			return nil
		}, "base")
		r.run(nil)
		r.add("a")
		assertError(t, r.Remove(within(t, time.Hour), "a"), context.DeadlineExceeded, "subscriber s", "boom")
		r.assertNoted("start base a", "start s a")
		status := r.assertPhase("a", lifecycle.Stopping)
		assertError(t, status.Err, errBoom)
		if status.Failures < 120 || !status.NextRetry.After(time.Now()) {
			t.Errorf("after an hour: %d failures, next retry at %v", status.Failures, status.NextRetry)
		}
		healed.Store(true)
		r.Resync("a")
		r.assertNoted("stop s a: removed", "stop base a: removed")
	})
}

func TestPermanentCleanupErrorIsGivenUpAndReturned(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(_ context.Context, s *scope) error {
			s.Defer(func(context.Context) error { return lifecycle.Permanent(errBoom) })
			return nil
		})
		r.run(nil)
		r.add("a")
		assertError(t, r.Remove(t.Context(), "a"), errBoom, "key a", "subscriber s", "given up")
		r.assertNoted("start s a", "stop s a: removed")
		r.assertPhase("a", lifecycle.Stopped)
	})
}

func TestRemovalEndsRetries(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(context.Context, *scope) error { return errBoom })
		r.run(nil)
		assertError(t, r.Add(t.Context(), "a"), errBoom)
		r.remove("a")
		time.Sleep(time.Hour)
		r.assertNoted("start s a", "stop s a: failed")
	})
}
