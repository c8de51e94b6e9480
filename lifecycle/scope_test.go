package lifecycle_test

import (
	"context"
	"errors"
	"runtime/pprof"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/scoped"
	"github.com/tenure/tenure/lifecycle"
)

func TestCleanupsRunInReverseWithDeferFirstAhead(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		cleanup := func(name string) func(context.Context) error {
			return func(context.Context) error {
				r.note("%s", name)
				return nil
			}
		}
		r.register("s", func(_ context.Context, s *scope) error {
			s.Defer(cleanup("defer 1"))
			scoped.Of(s).DeferFirst(cleanup("first 1"))
			s.Defer(cleanup("defer 2"))
			s.Defer(nil)
			scoped.Of(s).DeferFirst(cleanup("first 2"))
			s.Defer(func(context.Context) error {
				s.Defer(cleanup("nested"))
				return nil
			})
			return nil
		})
		r.run(nil)
		r.add("a")
		r.remove("a")
		r.assertNoted("first 2", "first 1", "nested", "defer 2", "defer 1")
	})
}

func TestFuncsRemoveRunsAfterAFailedAdd(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		assert.NoError(t, r.Register("s", lifecycle.Funcs[string]{
			Add: func(context.Context, string) error { return errBoom },
			Remove: func(ctx context.Context, key string) error {
				r.note("remove %s: %v", key, lifecycle.CauseOf(ctx))
				return nil
			},
		}))

		r.run(nil)
		assertError(t, r.Add(t.Context(), "a"), errBoom)
		r.assertNoted("remove a: failed")
	})
}

func TestGoroutineThatFailsCancelsItsStart(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			s.Go(func(context.Context) error { return errBoom })
			return untilDone(ctx)
		})
		r.run(nil)
		began := time.Now()
		assertError(t, r.Add(t.Context(), "a"), errBoom)
		assert.Equal(t, 0, time.Since(began))
		assert.Equal(t, 1, r.assertPhase("a", lifecycle.Failed).Failures)
	})
}

func TestStopCancelsDoAndWaitsForIt(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		s := r.oneScope()
		opened, open := r.gate()
		did := async(func() error {
			return s.Do(t.Context(), func(ctx context.Context) error {
				<-ctx.Done()
				<-opened
				return context.Cause(ctx)
			})
		})
		r.assertNoted("start s a")
		removed := async(func() error { return r.Remove(t.Context(), "a") })
		assertBlocked(t, removed)
		assertError(t, s.Do(t.Context(), func(context.Context) error { return errBoom }), lifecycle.ErrStopped, "key a")
		r.assertNoted()
		open()
		assert.NoError(t, <-removed)
		assertError(t, <-did, lifecycle.CauseRemoved)
		r.assertNoted("stop s a: removed")
	})
}

func TestErrorOrPanicOfDoGoesToItsCallerAlone(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		s := r.oneScope()
		assertError(t, s.Do(within(t, time.Second), untilDone), context.DeadlineExceeded)
		func() {
			defer func() { assert.Equal(t, "oops", recover()) }()
			t.Error("Do returned", s.Do(t.Context(), func(context.Context) error { panic("oops") }))
		}()
		assert.Equal(t, 0, r.assertPhase("a", lifecycle.Active).Failures)
		r.remove("a")
	})
}

func TestGoroutineKeepsItsLabelsAfterDo(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(_ context.Context, s *scope) error {
			s.Go(func(ctx context.Context) error {
				name, _ := pprof.Label(ctx, lifecycle.ProfileLabelSubscriber)
				assert.Equal(t, "s", name)
				assert.Equal(t, nil, s.Do(ctx, func(context.Context) error { return nil }))
				return untilDone(ctx)
			})
			return nil
		})
		r.run(nil)
		r.add("a")
		synctest.Wait()
		assert.Equal(t, 1, goroutinesOf(t, "a"))
	})
}

func TestReportDegradesUntilEveryTopicIsClear(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		s := r.oneScope()
		since := time.Now()
		s.Report("pods", errors.New("old"))
		time.Sleep(time.Second)
		s.Report("pods", errBoom)
		s.Report("secrets", errors.New("forbidden"))
		status := r.assertPhase("a", lifecycle.Degraded)
		assertError(t, status.Err, errBoom)
		assert.Equal(t, "subscriber s: pods: boom\nsecrets: forbidden", status.Err.Error())
		assert.Equal(t, since, status.Since)
		r.add("a")
		s.Report("pods", nil)
		s.Report("unknown", nil)
		assert.Equal(t, "subscriber s: secrets: forbidden", r.assertPhase("a", lifecycle.Degraded).Err.Error())
		s.Report("secrets", nil)
		assert.Equal(t, nil, r.assertPhase("a", lifecycle.Active).Err)
		r.assertNoted("start s a")
	})
}

func TestGoSaysWhetherItStartedTheFunction(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		r.run(nil)
		r.add("a")
		s, duringTheStop := <-scopes, make(chan bool, 1)
		assert.Equal(t, true, s.Go(func(ctx context.Context) error {
			<-ctx.Done()
			duringTheStop <- s.Go(func(context.Context) error { return nil })
			return nil
		}))
		r.remove("a")
		assert.Equal(t, true, <-duringTheStop)
		assert.Equal(t, false, s.Go(func(context.Context) error {
			t.Error("it ran after the stop")
			return nil
		}))
	})
}
