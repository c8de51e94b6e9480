package lifecycle_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestNoGoroutineSurvivesRemove(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		var running atomic.Int32
		r.register("worker", func(_ context.Context, s *scope) error {
			for i := range 3 {
				running.Add(1)
				s.Go(func(ctx context.Context) error {
					defer running.Add(-1)
					<-ctx.Done()
					time.Sleep(time.Duration(i+1) * time.Second)
					return ctx.Err()
				})
			}
			s.Defer(func(context.Context) error {
				r.note("cleanup with %d running", running.Load())
				return nil
			})
			return nil
		})
		r.run(nil)
		before := goleak.IgnoreCurrent()
		r.add("a")
		synctest.Wait()
		if goroutinesOf(t, "a") == 0 {
			t.Fatal("the key's goroutines carry no label")
		}
		began := time.Now()
		r.remove("a")
		assert.Equal(t, 3*time.Second, time.Since(began))
		assert.Equal(t, 0, running.Load())
		assert.Equal(t, 0, goroutinesOf(t, "a"))
		assert.Equal(t, true, r.Health().Running)
		r.assertNoted("cleanup with 0 running")
		r.assertPhase("a", lifecycle.Stopped)
		goleak.VerifyNone(t, before)
	})
}

func TestRemoveThatGivesUpNamesWhoBlocksAndTheTeardownGoesOn(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.register("quick", func(context.Context, *scope) error { return nil })
		r.register("slow", func(_ context.Context, s *scope) error {
			s.Go(func(ctx context.Context) error {
				<-ctx.Done()
				s.Report("waiting", errors.New("for a handler"))
				<-opened
				return nil
			})
			return nil
		})
		r.run(nil)
		r.add("a")
		err := r.Remove(within(t, time.Second), "a")
		assertError(t, err, context.DeadlineExceeded, "key a", "subscriber slow is Stopping", "for a handler")
		assert.Equal(t, false, strings.Contains(err.Error(), "quick"))
		status := r.assertPhase("a", lifecycle.Stopping)
		assert.Equal(t, lifecycle.CauseRemoved, status.Cause)
		assert.Equal(t, false, status.Desired)
		assert.Equal(t, nil, r.Desired())
		open()
		r.assertPhase("a", lifecycle.Stopped)
	})
}

func TestRemovedKeyIsUnreachable(t *testing.T) {
	type state struct{ _ [1024]byte }
	for name, startErr := range map[string]error{"active": nil, "in backoff": errBoom} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var held weak.Pointer[state]
				var heldScope weak.Pointer[lifecycle.Scope[*state]]
				l := lifecycle.New[*state](lifecycle.Options{})
				start := func(_ context.Context, s *lifecycle.Scope[*state]) error {
					own := new(state)
					held, heldScope = weak.Make(own), weak.Make(s)
					s.Go(untilDone)
					s.Defer(func(context.Context) error {
						runtime.KeepAlive(own)
						return nil
					})
					return startErr
				}
				assert.NoError(t, l.Register("s", lifecycle.StartFunc[*state](start)))
				l.Observe(func(lifecycle.Event[*state]) {})
				go func() { assert.Equal(t, nil, l.Run(t.Context(), nil)) }()

				key := new(state)
				heldKey := weak.Make(key)
				assert.Equal(t, startErr, l.Add(t.Context(), key))
				assert.NoError(t, l.Remove(t.Context(), key))
				synctest.Wait()
				runtime.GC()
				assert.Equal(t, true, heldKey.Value() == nil, "the key is collected")
				assert.Equal(t, true, heldScope.Value() == nil, "the scope is collected")
				assert.Equal(t, true, held.Value() == nil, "the subscriber's state is collected")
				assert.Equal(t, true, l.Health().Running)
			})
		})
	}
}

func TestReAddedKeyIsStartedAgain(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		r.run(nil)
		for range 3 {
			r.add("a")
			r.add("a")
			r.remove("a")
			r.remove("a")
			r.assertNoted("start s a", "stop s a: removed")
		}
	})
}

func TestReAddWaitsForACleanupThatIsSlowAndFailsTwice(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(_ context.Context, s *scope) error {
			tries := 0
			s.Defer(func(context.Context) error {
				time.Sleep(time.Second)
				tries++
				r.note("try %d", tries)
				if tries < 3 {
					return errBoom
				}
				return nil
			})
			return nil
		})
		r.run(nil)
		r.add("a")
		removed := async(func() error { return r.Remove(t.Context(), "a") })
		assertBlocked(t, removed)
		r.add("a")
		assert.NoError(t, <-removed)
		time.Sleep(time.Hour)
		r.assertNoted("start s a", "try 1", "try 2", "try 3", "stop s a: removed", "start s a")
		assert.Equal(t, 0, r.assertPhase("a", lifecycle.Active).Failures)
	})
}

func TestNewVersionInheritsNothing(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(_ context.Context, s *scope) error {
			if s.Version() == "1" {
				return lifecycle.Permanent(errBoom)
			}
			return nil
		})
		sink := r.runSynced()
		sink.Add("a", "1")
		r.assertPhase("a", lifecycle.Failed)
		time.Sleep(time.Minute)
		sink.Add("a", "2")
		fresh := lifecycle.State{Phase: lifecycle.Active, Since: time.Now()}
		assert.Equal(t, lifecycle.Status[string]{
			State: fresh, Key: "a", Version: "2", Desired: true,
			Subscribers: []lifecycle.SubscriberStatus{{State: fresh, Name: "s"}},
		}, r.assertPhase("a", lifecycle.Active))

		r.assertNoted("start s a1", "stop s a1: failed", "start s a2")
	})
}

func TestStaleScopeCannotTouchItsSuccessor(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		r.run(nil)
		r.add("a")
		r.remove("a")
		r.add("a")
		stale := <-scopes
		stale.Report("late", errBoom)
		stale.Go(func(context.Context) error {
			r.note("late goroutine")
			return errBoom
		})
		stale.Defer(func(ctx context.Context) error {
			r.note("late cleanup: %v", lifecycle.CauseOf(ctx))
			return nil
		})
		r.assertNoted("start s a", "stop s a: removed", "start s a", "late cleanup: removed")
		r.assertPhase("a", lifecycle.Active)
	})
}

func TestRemovalCancelsAStartAtOnce(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(ctx context.Context, s *scope) error {
			<-ctx.Done()
			r.note("cancelled: %v, %v", context.Cause(ctx), context.Cause(s.Context()))
			return nil
		})
		r.journaled("dependant", nil, "s")
		r.run(nil)
		added := async(func() error { return r.Add(t.Context(), "a") })
		r.assertPhase("a", lifecycle.Starting)
		began := time.Now()
		r.remove("a")
		assert.Equal(t, 0, time.Since(began))
		assertError(t, <-added, lifecycle.ErrRemoved, "key a")
		r.assertNoted("start s a", "cancelled: removed, removed", "stop s a: removed")
	})
}

func TestOnlyANewVersionCancelsAHungStart(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(ctx context.Context, s *scope) error {
			if s.Version() == "1" {
				return untilDone(ctx)
			}
			return nil
		})
		sink := r.runSynced()
		sink.Add("a", "1")
		r.assertNoted("start s a1")
		sink.Add("a", "1")
		sink.Add("a", "")
		r.assertNoted()
		sink.Add("a", "2")
		r.assertNoted("stop s a1: replaced", "start s a2")
	})
}

func TestChangesDuringAStopCollapseToTheLatest(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.journaled("s", func(_ context.Context, s *scope) error {
			s.Go(func(context.Context) error { <-opened; return nil })
			return nil
		})
		sink := r.runSynced()
		sink.Add("a", "1")
		r.assertNoted("start s a1")
		sink.Add("a", "2")
		ended := sink.Remove("a", lifecycle.Deleted)
		sink.Add("a", "3")
		assertBlocked(t, ended)
		r.assertNoted()
		open()
		<-ended
		r.assertNoted("stop s a1: replaced", "start s a3")
	})
}

func TestConcurrentChangesNeverOverlapRuns(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 2}, func(t *testing.T, r *rig) {
		live := map[string]*atomic.Int32{"0": {}, "1": {}, "2": {}}
		var starts atomic.Int32
		r.register("s", func(_ context.Context, s *scope) error {
			if n := live[s.Key()].Add(1); n != 1 {
				t.Errorf("%s has %d runs", s.Key(), n)
			}
			s.Defer(func(context.Context) error {
				runtime.Gosched()
				live[s.Key()].Add(-1)
				return nil
			})
			s.Go(untilDone)
			if starts.Add(1)%3 == 0 {
				return errBoom
			}
			return nil
		})
		r.run(nil)
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := range 100 {
					key := strconv.Itoa((caller + i) % len(live))
					if err := r.Add(t.Context(), key); err != nil && !errors.Is(err, errBoom) {
						assert.Equal(t, lifecycle.ErrRemoved, err)
					}
					r.Resync(key)
					assert.Equal(t, nil, r.Remove(t.Context(), key))
				}
			})
		}
		callers.Wait()
		assert.NoError(t, r.WaitSettled(t.Context()))
		for key, runs := range live {
			r.assertPhase(key, lifecycle.Stopped)
			assert.Equal(t, 0, runs.Load())
		}
	})
}
