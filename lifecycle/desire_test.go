package lifecycle_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestElsewhereHandsAKeyOverAndCountsItUntilAddOrRemove(t *testing.T) {
	for _, removal := range []lifecycle.RemovalStrategy{lifecycle.DispatchRemove, lifecycle.TrackOnly} {
		withRig(t, lifecycle.Options{Removal: removal}, func(t *testing.T, r *rig) {
			opened, open := r.gate()
			r.journaled("s", func(_ context.Context, s *scope) error {
				s.Defer(func(context.Context) error { <-opened; return nil })
				return nil
			})
			sink := r.runSourced()
			sink.Add("a", "")
			sink.Synced()
			r.assertNoted("start s a")

			ended := sink.Elsewhere("a")
			assert.Equal(t, lifecycle.HeldElsewhere, r.Desire("a"))
			assertBlocked(t, ended)
			open()
			<-ended
			r.assertNoted("stop s a: handed over")
			<-sink.Elsewhere("b")
			<-sink.Elsewhere("b")
			r.assertPhase("b", lifecycle.Stopped)
			assert.Equal(t, 2, r.Health().Elsewhere)
			assert.Equal(t, nil, r.Desired())

			sink.Add("a", "")
			r.assertNoted("start s a")
			assert.Equal(t, lifecycle.Desired, r.Desire("a"))
			assert.Equal(t, 1, r.Health().Elsewhere)
			<-sink.Remove("b", lifecycle.Deselected)
			assert.Equal(t, lifecycle.Undesired, r.Desire("b"))
			assert.Equal(t, 0, r.Health().Elsewhere)
		})
	}
}

func TestDesireIsUnknownBeforeTheSourceSyncsAndAtShutdown(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		assert.Equal(t, lifecycle.Unknown, r.Desire("other"))
		sink := r.runSourced()
		sink.Add("a", "")
		assert.Equal(t, lifecycle.Desired, r.Desire("a"))
		assert.Equal(t, lifecycle.Unknown, r.Desire("other"))
		sink.Synced()
		assert.Equal(t, lifecycle.Undesired, r.Desire("other"))
		assert.NoError(t, r.shutdown())
		assert.Equal(t, lifecycle.Unknown, r.Desire("a"))
		assert.Equal(t, lifecycle.Unknown, r.Desire("other"))
	})
}

func TestOnElsewhereTellsOfAnotherReplicasKeys(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.OnElsewhere(func(key string) { r.note("%s", key) })
		sink := r.runSynced()
		sink.Add("own", "")
		sink.Elsewhere("other")
		r.assertNoted("other")
		sink.Add("other", "")
		synctest.Wait()
		r.assertNoted("other")
	})
}
