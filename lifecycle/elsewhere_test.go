package lifecycle_test

import (
	"context"
	"testing"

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
			sink := r.runSourced().(lifecycle.PartialSink[string])
			sink.Add("a", "")
			sink.Synced()
			r.noted("start s a")

			ended := sink.Elsewhere("a")
			equal(t, lifecycle.HeldElsewhere, r.Desire("a"))
			blocked(t, ended)
			open()
			<-ended
			r.noted("stop s a: handed over")
			<-sink.Elsewhere("b")
			<-sink.Elsewhere("b")
			r.in("b", lifecycle.Stopped)
			equal(t, 2, r.Health().Elsewhere)
			equal(t, nil, r.Wanted())

			sink.Add("a", "")
			r.noted("start s a")
			equal(t, lifecycle.Desired, r.Desire("a"))
			equal(t, 1, r.Health().Elsewhere)
			<-sink.Remove("b", lifecycle.Deselected)
			equal(t, lifecycle.Undesired, r.Desire("b"))
			equal(t, 0, r.Health().Elsewhere)
		})
	}
}

func TestDesireIsUnknownBeforeTheSourceSyncsAndAtShutdown(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		equal(t, lifecycle.Unknown, r.Desire("other"))
		sink := r.runSourced()
		sink.Add("a", "")
		equal(t, lifecycle.Desired, r.Desire("a"))
		equal(t, lifecycle.Unknown, r.Desire("other"))
		sink.Synced()
		equal(t, lifecycle.Undesired, r.Desire("other"))
		succeeds(t, r.shutdown())
		equal(t, lifecycle.Unknown, r.Desire("a"))
		equal(t, lifecycle.Unknown, r.Desire("other"))
	})
}
