package lifecycle_test

import (
	"context"
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestRunRefusesBadOptionsAndReleasesWaiters(t *testing.T) {
	for field, opts := range map[string]lifecycle.Options{
		"Removal":             {Removal: 7},
		"StartTimeout":        {StartTimeout: -1},
		"StopTimeout":         {StopTimeout: -1},
		"ShutdownTimeout":     {ShutdownTimeout: -1},
		"MaxConcurrentStarts": {MaxConcurrentStarts: -1},
	} {
		t.Run(field, func(t *testing.T) {
			withRig(t, opts, func(t *testing.T, r *rig) {
				r.journaled("s", nil)
				added := async(func() error { return r.Add(t.Context(), "a") })
				assertBlocked(t, added)
				assertError(t, r.Run(t.Context(), nil), nil, "Options."+field)
				assertError(t, <-added, lifecycle.ErrShutdown)
				r.assertNoted()
			})
		})
	}
}

func TestSecondRunFailsAndLeavesTheFirstAlone(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.run(nil)
		assertError(t, r.Run(t.Context(), nil), nil, "twice")
		r.add("a")
		assert.NoError(t, r.shutdown())
		assertError(t, r.Run(t.Context(), nil), nil, "twice")
	})
}

func TestRunRefusesASourceAfterAdd(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		added := async(func() error { return r.Add(t.Context(), "a") })
		assertBlocked(t, added)
		source := sourceFunc(func(context.Context, lifecycle.Sink[string]) error { return nil })
		assertError(t, r.Run(t.Context(), source), lifecycle.ErrSourceOwned)
		assertError(t, <-added, lifecycle.ErrShutdown)
	})
}
