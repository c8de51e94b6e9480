package lifecycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestDispatchRemoveStopsADeselectedKey(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		sink := r.runSourced()
		sink.Add("a", "")
		r.assertNoted("start s a")
		<-sink.Remove("a", lifecycle.Deselected)
		<-sink.Remove("unknown", lifecycle.Deleted)
		r.assertNoted("stop s a: removed")
	})
}

func TestTrackOnlyKeepsADeselectedKeyWarmUntilRemove(t *testing.T) {
	withRig(t, lifecycle.Options{Removal: lifecycle.TrackOnly}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		sink := r.runSourced()
		sink.Add("a", "1")
		r.assertNoted("start s a1")
		ended := sink.Remove("a", lifecycle.Deselected)
		assert.Equal(t, true, r.assertPhase("a", lifecycle.Active).Retained)
		sink.Add("a", "1")
		assert.Equal(t, false, r.assertPhase("a", lifecycle.Active).Retained)
		sink.Remove("a", lifecycle.Deselected)
		r.assertNoted()
		assertBlocked(t, ended)
		r.remove("a")
		<-ended
		r.assertNoted("stop s a1: removed")
	})
}

func TestASourcesProblemShowsInHealthAndStopsNoKey(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		assert.Equal(t, lifecycle.Health{}, r.Health())
		sink := r.runSourced()
		sink.Add("a", "")
		sink.Report(errBoom)
		err := r.WaitReady(within(t, time.Hour))
		assertError(t, err, context.DeadlineExceeded)
		assertError(t, err, errBoom)
		assert.Equal(t, lifecycle.Health{Running: true, SourceErr: errBoom}, r.Health())
		sink.Report(nil)
		sink.Synced()
		assert.Equal(t, lifecycle.Health{Running: true, Synced: true, Ready: true}, r.Health())
		r.assertNoted("start s a")
	})
}

func TestSourceThatReturnsNilKeepsItsKeys(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.run(sourceFunc(func(_ context.Context, sink lifecycle.Sink[string]) error {
			sink.Add("a", "")
			return nil
		}))
		assert.NoError(t, r.WaitReady(t.Context()))
		r.assertPhase("a", lifecycle.Active)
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
		assertError(t, err, errBoom, "source", "source_test.go")
		r.assertNoted("start s a", "stop s a: shutdown")
	})
}
