package lifecycle_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestShutdownStartsNothingThatIsQueued(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		r.journaled("s", func(ctx context.Context, _ *scope) error { return untilDone(ctx) })
		r.run(nil)
		first := async(func() error { return r.Add(t.Context(), "a") })
		r.assertPhase("a", lifecycle.Starting)
		queued := async(func() error { return r.Add(t.Context(), "b") })
		r.assertPhase("b", lifecycle.Pending)
		r.cancel()
		assertError(t, r.Add(t.Context(), "c"), lifecycle.ErrShutdown)
		assert.NoError(t, r.wait())
		assertError(t, <-first, lifecycle.ErrShutdown)
		assertError(t, <-queued, lifecycle.ErrShutdown)
		r.assertNoted("start s a", "stop s a: shutdown")
	})
}

func TestShutdownStartsNoSuccessor(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(_ context.Context, s *scope) error {
			s.Defer(func(context.Context) error { time.Sleep(time.Second); return nil })
			return nil
		})
		sink := r.runSynced()
		sink.Add("a", "1")
		r.assertNoted("start s a1")
		sink.Add("a", "2")
		r.cancel()
		sink.Add("b", "1")
		assert.NoError(t, r.wait())
		r.assertNoted("stop s a1: replaced")
	})
}

func TestRemoveDuringShutdownDoesNotChangeTheCause(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("base", nil)
		r.register("slow", func(_ context.Context, s *scope) error {
			s.Defer(func(context.Context) error { time.Sleep(time.Second); return nil })
			return nil
		}, "base")
		r.run(nil)
		r.add("a")
		r.cancel()
		r.remove("a")
		r.assertNoted("start base a", "stop base a: shutdown")
	})
}

func TestShutdownTriesEachCleanupOnce(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", func(_ context.Context, s *scope) error {
			s.Defer(func(context.Context) error {
				r.note("try")
				return errBoom
			})
			return nil
		})
		sink := r.runSourced()
		sink.Add("a", "")
		r.assertNoted("start s a")
		sink.Remove("a", lifecycle.Deleted)
		r.assertNoted("try")
		began := time.Now()
		assertError(t, r.shutdown(), errBoom, "key a", "subscriber s")
		assert.Equal(t, 0, time.Since(began))
		r.assertNoted("try", "stop s a: removed")
	})
}

func TestShutdownTimeoutNamesWhatIsLeft(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.journaled("stubborn", func(_ context.Context, s *scope) error {
			s.Go(func(context.Context) error { <-opened; return nil })
			return nil
		})
		r.Observe(func(event) { <-opened })
		r.run(sourceFunc(func(_ context.Context, sink lifecycle.Sink[string]) error {
			sink.Add("a", "")
			<-opened
			return nil
		}))
		began := time.Now()
		assertError(t, r.shutdown(), nil, "key a: subscriber stubborn is Stopping", "the source", "an observer")
		assert.Equal(t, 25*time.Second, time.Since(began))
		open()
		r.assertNoted("start stubborn a", "stop stubborn a: shutdown")
	})
}

func TestShutdownErrorAbridgesALongList(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		opened, _ := r.gate()
		r.register("stubborn", func(_ context.Context, s *scope) error {
			s.Go(func(context.Context) error { <-opened; return nil })
			return nil
		})
		r.run(nil)
		for i := range 25 {
			r.add(strconv.Itoa(i))
		}
		assertError(t, r.shutdown(), nil, "and 5 more keys")
	})
}

func TestRunWithAnEndedContextStartsNothing(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		added := async(func() error { return r.Add(t.Context(), "a") })
		r.assertPhase("a", lifecycle.Pending)
		assert.NoError(t, r.Run(within(t, 0), nil))
		assertError(t, <-added, lifecycle.ErrShutdown)
		r.assertNoted()
	})
}
