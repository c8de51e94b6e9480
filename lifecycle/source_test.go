package lifecycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestEveryStopHasItsCause(t *testing.T) {
	type sink = lifecycle.Sink[string]
	stops := map[lifecycle.Cause]func(*rig, sink, *scope){
		lifecycle.CauseRemoved:    func(_ *rig, src sink, _ *scope) { src.Remove("a", lifecycle.Deleted) },
		lifecycle.CauseReplaced:   func(_ *rig, src sink, _ *scope) { src.Add("a", "2") },
		lifecycle.CauseHandedOver: func(_ *rig, src sink, _ *scope) { src.Remove("a", lifecycle.HandedOver) },
		lifecycle.CauseShutdown:   func(r *rig, _ sink, _ *scope) { r.cancel() },
		lifecycle.CauseFailed:     func(_ *rig, _ sink, s *scope) { s.Go(func(context.Context) error { return errBoom }) },
	}
	for strategy, removal := range map[string]lifecycle.RemovalStrategy{"DispatchRemove": lifecycle.DispatchRemove, "TrackOnly": lifecycle.TrackOnly} {
		for cause, stop := range stops {
			t.Run(strategy+"/"+cause.String(), func(t *testing.T) {
				withRig(t, lifecycle.Options{Removal: removal}, func(t *testing.T, r *rig) {
					scopes := r.scopes("s")
					src := r.runSynced()
					src.Add("a", "1")
					r.in("a", lifecycle.Active)
					if removal == lifecycle.TrackOnly {
						src.Remove("a", lifecycle.Deselected)
					}
					s, heard := <-scopes, make(chan lifecycle.Cause, 1)
					assert.Equal(t, 0, lifecycle.CauseOf(s.Context()))
					s.Defer(func(ctx context.Context) error {
						assert.Equal(t, nil, ctx.Err())
						heard <- lifecycle.CauseOf(ctx)
						return nil
					})
					stop(r, src, s)
					assert.Equal(t, cause, <-heard)
					assert.Equal(t, error(cause), context.Cause(s.Context()))
				})
			})
		}
	}
}

func TestDispatchRemoveStopsADeselectedKey(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		sink := r.runSourced()
		sink.Add("a", "")
		r.noted("start s a")
		<-sink.Remove("a", lifecycle.Deselected)
		<-sink.Remove("unknown", lifecycle.Deleted)
		r.noted("stop s a: removed")
	})
}

func TestTrackOnlyKeepsADeselectedKeyWarmUntilRemove(t *testing.T) {
	withRig(t, lifecycle.Options{Removal: lifecycle.TrackOnly}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		sink := r.runSourced()
		sink.Add("a", "1")
		r.noted("start s a1")
		ended := sink.Remove("a", lifecycle.Deselected)
		assert.Equal(t, true, r.in("a", lifecycle.Active).Retained)
		sink.Add("a", "1")
		assert.Equal(t, false, r.in("a", lifecycle.Active).Retained)
		sink.Remove("a", lifecycle.Deselected)
		r.noted()
		blocked(t, ended)
		r.remove("a")
		<-ended
		r.noted("stop s a1: removed")
	})
}

func TestAddAndRemoveCannotContradictASource(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		sink := r.runSourced()
		sink.Add("a", "")
		fails(t, r.Add(t.Context(), "b"), lifecycle.ErrSourceOwned, "key b")
		fails(t, r.Remove(t.Context(), "a"), lifecycle.ErrSourceOwned, "key a")
		assert.Equal(t, []string{"a"}, r.Desired())
	})
}

func TestSourceTroubleShowsInHealthAndStopsNoKey(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		assert.Equal(t, lifecycle.Health{}, r.Health())
		sink := r.runSourced()
		sink.Add("a", "")
		sink.Report(errBoom)
		err := r.WaitReady(within(t, time.Hour))
		fails(t, err, context.DeadlineExceeded)
		fails(t, err, errBoom)
		assert.Equal(t, lifecycle.Health{Running: true, SourceErr: errBoom}, r.Health())
		sink.Report(nil)
		sink.Synced()
		assert.Equal(t, lifecycle.Health{Running: true, Synced: true, Ready: true}, r.Health())
		r.noted("start s a")
	})
}

func TestSourceThatReturnsNilKeepsItsKeys(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.run(sourceFunc(func(_ context.Context, sink lifecycle.Sink[string]) error {
			sink.Add("a", "")
			return nil
		}))
		assert.NoError(t, r.WaitReady(t.Context()))
		r.in("a", lifecycle.Active)
	})
}

func TestSourceThatPanicsShutsDownWithoutRemoving(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		err := r.Run(t.Context(), sourceFunc(func(_ context.Context, sink lifecycle.Sink[string]) error {
			sink.Add("a", "")
			time.Sleep(time.Second)
			panic(errBoom)
		}))
		fails(t, err, errBoom, "source", "source_test.go")
		r.noted("start s a", "stop s a: shutdown")
	})
}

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
		fails(t, r.WaitSettled(within(t, time.Hour)), context.DeadlineExceeded, "not settled")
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
		blocked(t, ready)
		assert.NoError(t, r.shutdown())
		fails(t, <-ready, lifecycle.ErrShutdown)
		fails(t, <-settled, lifecycle.ErrShutdown)
		assert.Equal(t, lifecycle.Health{ShutDown: true}, r.Health())
	})
}
