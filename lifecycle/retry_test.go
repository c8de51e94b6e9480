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
	"github.com/tenure/tenure/internal/watchdog"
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
		fails(t, r.Add(t.Context(), "a"), errBoom, "key a", "subscriber s")
		assert.Equal(t, 0, goroutinesOf(t, "a"))
		r.noted("start s a", "stop s a: failed")
		time.Sleep(250 * time.Millisecond)
		r.noted("start s a")
		assert.Equal(t, nil, r.in("a", lifecycle.Active).Err)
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
			status := r.in("a", lifecycle.Failed)
			assert.Equal(t, i+1, status.Failures)
			next := <-attempts
			assert.Equal(t, status.NextRetry, next)
			if gap := next.Sub(last); gap > 30*time.Second || i == 0 && gap > 250*time.Millisecond || i > 10 && gap < 10*time.Second {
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
			return time.Until(r.in("a", lifecycle.Failed).NextRetry)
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
		fails(t, r.Add(t.Context(), "a"), errBoom)
		time.Sleep(time.Hour)
		fails(t, r.Add(t.Context(), "a"), errBoom)
		r.noted("start s a", "stop s a: failed")
		status := r.in("a", lifecycle.Failed)
		assert.Equal(t, time.Time{}, status.NextRetry)
		assert.Equal(t, true, lifecycle.IsPermanent(status.Err))
		healed.Store(true)
		r.Resync("a")
		r.noted("start s a")
		r.Resync("a")
		r.Resync("unknown")
		r.noted()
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
		fails(t, r.Remove(within(t, time.Hour), "a"), context.DeadlineExceeded, "subscriber s", "boom")
		r.noted("start base a", "start s a")
		status := r.in("a", lifecycle.Stopping)
		fails(t, status.Err, errBoom)
		if status.Failures < 120 || !status.NextRetry.After(time.Now()) {
			t.Errorf("after an hour: %d failures, next retry at %v", status.Failures, status.NextRetry)
		}
		healed.Store(true)
		r.Resync("a")
		r.noted("stop s a: removed", "stop base a: removed")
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
		fails(t, r.Remove(t.Context(), "a"), errBoom, "key a", "subscriber s", "given up")
		r.noted("start s a", "stop s a: removed")
		r.in("a", lifecycle.Stopped)
	})
}

func TestRemovalEndsRetries(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(context.Context, *scope) error { return errBoom })
		r.run(nil)
		fails(t, r.Add(t.Context(), "a"), errBoom)
		r.remove("a")
		time.Sleep(time.Hour)
		r.noted("start s a", "stop s a: failed")
	})
}

func TestContextOfAddBoundsTheWaitNotTheRun(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("slow", func(ctx context.Context, _ *scope) error {
			time.Sleep(time.Minute)
			return ctx.Err()
		})
		r.run(nil)
		fails(t, r.Add(within(t, time.Second), "a"), context.DeadlineExceeded, "subscriber slow is Starting")
		time.Sleep(time.Minute)
		assert.Equal(t, 0, r.in("a", lifecycle.Active).Failures)
	})
}

func TestStartDeadlineKeepsTheRealError(t *testing.T) {
	withRig(t, lifecycle.Options{StartTimeout: 5 * time.Second}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, _ *scope) error {
			<-ctx.Done()
			return errBoom
		})
		r.run(nil)
		began := time.Now()
		fails(t, r.Add(t.Context(), "a"), errBoom)
		assert.Equal(t, 5*time.Second, time.Since(began))
		assert.Equal(t, false, r.in("a", lifecycle.Failed).Stuck)
	})
}

func TestStartThatIgnoresItsDeadlineIsStuckNotAbandoned(t *testing.T) {
	withRig(t, lifecycle.Options{StartTimeout: 5 * time.Second}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.journaled("deaf", func(context.Context, *scope) error { <-opened; return nil })
		r.run(nil)
		for range 2 {
			fails(t, r.Add(t.Context(), "a"), nil, "subscriber deaf", "deadline")
		}
		time.Sleep(time.Hour)
		assert.Equal(t, true, r.in("a", lifecycle.Starting).Stuck)
		open()
		status := r.in("a", lifecycle.Active)
		assert.Equal(t, false, status.Stuck)
		assert.Equal(t, nil, status.Err)
		r.noted("start deaf a")
	})
}

func TestStuckStopLetsNoSuccessorStart(t *testing.T) {
	withRig(t, lifecycle.Options{StopTimeout: 5 * time.Second}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.journaled("deaf", func(_ context.Context, s *scope) error {
			s.Defer(func(ctx context.Context) error {
				<-ctx.Done()
				r.note("%v", ctx.Err())
				<-opened
				return nil
			})
			return nil
		})
		sink := r.runSynced()
		sink.Add("a", "1")
		r.noted("start deaf a1")
		sink.Add("a", "2")
		time.Sleep(4 * time.Second)
		assert.Equal(t, false, r.in("a", lifecycle.Stopping).Stuck)
		time.Sleep(time.Second)
		assert.Equal(t, true, r.in("a", lifecycle.Stopping).Stuck)
		r.noted("context deadline exceeded")
		time.Sleep(time.Hour)
		r.noted()
		open()
		r.noted("stop deaf a1: replaced", "start deaf a2")
		assert.Equal(t, false, r.in("a", lifecycle.Active).Stuck)
	})
}

func TestAChronicRetryIsNotStarvedByFirstRetries(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		healedAt := time.Now().Add(10 * time.Minute)
		r.register("s", func(_ context.Context, s *scope) error {
			if s.Key() == "chronic" && time.Now().Before(healedAt) {
				return errBoom
			} else if s.Key() == "chronic" {
				return nil
			}
			time.Sleep(300 * time.Millisecond)
			s.Go(func(ctx context.Context) error {
				select {
				case <-ctx.Done():
				case <-time.After(61 * time.Second): // long enough for its backoff to start over
				}
				return errBoom
			})
			return nil
		})
		sink := r.runSourced()
		sink.Add("chronic", "")
		time.Sleep(5 * time.Minute)
		for i := range 300 {
			sink.Add(strconv.Itoa(i), "")
		}
		time.Sleep(10 * time.Minute)
		r.in("chronic", lifecycle.Active)
	})
}

func TestAStartThatMakesProgressOutlastsItsTimeout(t *testing.T) {
	withRig(t, lifecycle.Options{StartTimeout: 10 * time.Second, MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		began := time.Now()
		r.register("s", func(ctx context.Context, s *scope) error {
			r.note("%s began at %v", s.Key(), time.Since(began))
			var pulse watchdog.Pulse
			defer watchdog.Follow(ctx, pulse.Last)()
			watchdog.Yield(ctx)
			pulse.BeginWait()
			derived, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			<-derived.Done()
			pulse.EndWait()
			<-ctx.Done()
			if s.Key() == "a" {
				r.note("%v at %v", ctx.Err(), time.Since(began))
			}
			return nil
		})
		sink := r.runSourced()
		sink.Add("a", "")
		r.noted("a began at 0s")
		sink.Add("b", "")
		r.noted("b began at 0s")
		time.Sleep(30 * time.Second)
		assert.Equal(t, false, r.in("a", lifecycle.Starting).Stuck)
		time.Sleep(time.Minute)
		r.noted("context deadline exceeded at 1m10s")
	})
}
