package lifecycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/watchdog"
	"github.com/tenure/tenure/lifecycle"
)

func TestStartDeadlineKeepsTheRealError(t *testing.T) {
	withRig(t, lifecycle.Options{StartTimeout: 5 * time.Second}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, _ *scope) error {
			<-ctx.Done()
			return errBoom
		})
		r.run(nil)
		began := time.Now()
		assertError(t, r.Add(t.Context(), "a"), errBoom)
		assert.Equal(t, 5*time.Second, time.Since(began))
		assert.Equal(t, false, r.assertPhase("a", lifecycle.Failed).Stuck)
	})
}

func TestStartThatIgnoresItsDeadlineIsStuckNotAbandoned(t *testing.T) {
	withRig(t, lifecycle.Options{StartTimeout: 5 * time.Second}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.journaled("stubborn", func(context.Context, *scope) error { <-opened; return nil })
		r.run(nil)
		for range 2 {
			assertError(t, r.Add(t.Context(), "a"), nil, "subscriber stubborn", "deadline")
		}
		time.Sleep(time.Hour)
		assert.Equal(t, true, r.assertPhase("a", lifecycle.Starting).Stuck)
		open()
		status := r.assertPhase("a", lifecycle.Active)
		assert.Equal(t, false, status.Stuck)
		assert.Equal(t, nil, status.Err)
		r.assertNoted("start stubborn a")
	})
}

func TestStuckStopLetsNoSuccessorStart(t *testing.T) {
	withRig(t, lifecycle.Options{StopTimeout: 5 * time.Second}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.journaled("stubborn", func(_ context.Context, s *scope) error {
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
		r.assertNoted("start stubborn a1")
		sink.Add("a", "2")
		time.Sleep(4 * time.Second)
		assert.Equal(t, false, r.assertPhase("a", lifecycle.Stopping).Stuck)
		time.Sleep(time.Second)
		assert.Equal(t, true, r.assertPhase("a", lifecycle.Stopping).Stuck)
		r.assertNoted("context deadline exceeded")
		time.Sleep(time.Hour)
		r.assertNoted()
		open()
		r.assertNoted("stop stubborn a1: replaced", "start stubborn a2")
		assert.Equal(t, false, r.assertPhase("a", lifecycle.Active).Stuck)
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
		r.assertNoted("a began at 0s")
		sink.Add("b", "")
		r.assertNoted("b began at 0s")
		time.Sleep(30 * time.Second)
		assert.Equal(t, false, r.assertPhase("a", lifecycle.Starting).Stuck)
		time.Sleep(time.Minute)
		r.assertNoted("context deadline exceeded at 1m10s")
	})
}
