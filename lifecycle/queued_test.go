package lifecycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestStatusSaysWhileAKeyWaitsForAStartSlot(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			if s.Key() == "hung" {
				return untilDone(ctx)
			}
			return errBoom
		})
		sink := r.runSourced()
		sink.Add("failing", "")
		assert.Equal(t, false, r.in("failing", lifecycle.Failed).Queued) // backing off
		sink.Add("hung", "")
		sink.Add("new", "")
		assert.Equal(t, false, r.in("hung", lifecycle.Starting).Queued)
		assert.Equal(t, true, r.in("new", lifecycle.Pending).Queued)

		time.Sleep(225 * time.Millisecond) // the retry is due, and the slot still taken
		assert.Equal(t, true, r.in("failing", lifecycle.Failed).Queued)
		time.Sleep(50 * time.Millisecond)
		assert.Equal(t, false, r.in("failing", lifecycle.Failed).Queued)
		assert.Equal(t, false, r.in("new", lifecycle.Failed).Queued)
	})
}
