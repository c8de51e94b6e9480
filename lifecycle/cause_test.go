package lifecycle_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestACleanupLearnsWhyItsKeyLeft(t *testing.T) {
	type sink = lifecycle.Sink[string]
	for name, c := range map[string]struct {
		removal lifecycle.RemovalStrategy
		leave   func(*rig, sink)
		want    lifecycle.Departure
	}{
		"deleted":     {leave: func(_ *rig, s sink) { s.Remove("a", lifecycle.Deleted) }, want: lifecycle.Deleted},
		"deselected":  {leave: func(_ *rig, s sink) { s.Remove("a", lifecycle.Deselected) }, want: lifecycle.Deselected},
		"handed over": {leave: func(_ *rig, s sink) { s.Remove("a", lifecycle.HandedOver) }, want: lifecycle.HandedOver},
		"elsewhere":   {leave: func(_ *rig, s sink) { s.Elsewhere("a") }, want: lifecycle.HandedOver},
		"replaced":    {leave: func(_ *rig, s sink) { s.Add("a", "2") }, want: lifecycle.Replaced},
		"shutdown":    {leave: func(r *rig, _ sink) { r.cancel() }},
		"retained, then deleted": {lifecycle.TrackOnly, func(_ *rig, s sink) {
			s.Remove("a", lifecycle.Deselected)
			s.Remove("a", lifecycle.Deleted)
		}, lifecycle.Deleted},
		"retained, then removed": {lifecycle.TrackOnly, func(r *rig, s sink) {
			s.Remove("a", lifecycle.Deselected)
			r.remove("a")
		}, lifecycle.Deselected},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, lifecycle.Options{Removal: c.removal}, func(t *testing.T, r *rig) {
				received := r.departures(nil)
				s := r.runSynced()
				s.Add("a", "1")
				r.assertPhase("a", lifecycle.Active)
				c.leave(r, s)
				assert.Equal(t, c.want, <-received)
			})
		})
	}
}

func TestRemoveIsNoDeletion(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		received := r.departures(nil)
		r.run(nil)
		r.add("a")
		r.remove("a")
		assert.Equal(t, lifecycle.Deselected, <-received)
	})
}

func TestAFailureIsNoDeparture(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		received := r.departures(lifecycle.Permanent(errBoom))
		r.runSourced().Add("a", "")
		assert.Equal(t, 0, <-received)
		assert.Equal(t, 0, lifecycle.DepartureOf(t.Context()))
	})
}

// departures registers a subscriber whose cleanups send the test the Departure that they are given.
func (r *rig) departures(startErr error) <-chan lifecycle.Departure {
	received := make(chan lifecycle.Departure, 10)
	r.register("s", func(_ context.Context, s *scope) error {
		s.Defer(func(ctx context.Context) error {
			why := lifecycle.DepartureOf(ctx)
			assert.Equal(r.t, why == lifecycle.Deleted || why == lifecycle.Replaced, lifecycle.Gone(ctx))
			received <- why
			return nil
		})
		return startErr
	})
	return received
}

func TestDeparturesAndDesiresPrintTheirNames(t *testing.T) {
	assert.Equal(t, "none, deselected, deleted, replaced, handed over", fmt.Sprintf("%v, %v, %v, %v, %v",
		lifecycle.Departure(0), lifecycle.Deselected, lifecycle.Deleted, lifecycle.Replaced, lifecycle.HandedOver))
	assert.Equal(t, "Unknown Undesired HeldElsewhere Desired",
		fmt.Sprint(lifecycle.Unknown, lifecycle.Undesired, lifecycle.HeldElsewhere, lifecycle.Desired))
}

func TestEveryStopHasItsCause(t *testing.T) {
	type sink = lifecycle.Sink[string]
	stops := map[lifecycle.Cause]func(*rig, sink, *scope){
		lifecycle.CauseRemoved:    func(_ *rig, src sink, _ *scope) { src.Remove("a", lifecycle.Deleted) },
		lifecycle.CauseReplaced:   func(_ *rig, src sink, _ *scope) { src.Add("a", "2") },
		lifecycle.CauseHandedOver: func(_ *rig, src sink, _ *scope) { src.Remove("a", lifecycle.HandedOver) },
		lifecycle.CauseShutdown:   func(r *rig, _ sink, _ *scope) { r.cancel() },
		lifecycle.CauseFailed:     func(_ *rig, _ sink, s *scope) { s.Go(func(context.Context) error { return errBoom }) },
	}
	strategies := map[string]lifecycle.RemovalStrategy{
		"DispatchRemove": lifecycle.DispatchRemove,
		"TrackOnly":      lifecycle.TrackOnly,
	}
	for strategy, removal := range strategies {
		for cause, stop := range stops {
			t.Run(strategy+"/"+cause.String(), func(t *testing.T) {
				withRig(t, lifecycle.Options{Removal: removal}, func(t *testing.T, r *rig) {
					scopes := r.scopes("s")
					src := r.runSynced()
					src.Add("a", "1")
					r.assertPhase("a", lifecycle.Active)
					if removal == lifecycle.TrackOnly {
						src.Remove("a", lifecycle.Deselected)
					}
					s := <-scopes
					received := make(chan lifecycle.Cause, 1)
					assert.Equal(t, 0, lifecycle.CauseOf(s.Context()))
					s.Defer(func(ctx context.Context) error {
						assert.Equal(t, nil, ctx.Err())
						received <- lifecycle.CauseOf(ctx)
						return nil
					})
					stop(r, src, s)
					assert.Equal(t, cause, <-received)
					assert.Equal(t, error(cause), context.Cause(s.Context()))
				})
			})
		}
	}
}
