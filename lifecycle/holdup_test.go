package lifecycle_test

import (
	"errors"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
)

func TestAHoldupShowsInStatusHealthAndTheLogUntilItIsCleared(t *testing.T) {
	withLog(t, func(t *testing.T, r *rig, log *logRecorder) {
		r.run(nil)
		r.add("a")
		r.ReportHoldup("a", "lists", errBoom)
		r.ReportHoldup("a", "reads", errBoom)
		r.ReportHoldup("a", "reads", nil)
		time.Sleep(61 * time.Minute)
		log.assertGained(t, "ERROR key holds up shared work", "WARN key still holds up shared work")
		status, _ := r.Status("a")
		assert.Equal(t, "lists: boom", status.Holdup.Error())
		health := r.Health()
		assert.Equal(t, 1, health.Holdups)
		assert.Equal(t, "a holds up lists: boom", health.SourceErr.Error())
		assert.NoError(t, health.RootErr)

		r.ReportHoldup("a", "lists", nil)
		log.assertGained(t, "INFO key no longer holds up shared work")
		status, _ = r.Status("a")
		assert.NoError(t, errors.Join(status.Holdup, r.Health().SourceErr))
		assert.Equal(t, 0, r.Health().Holdups)
	})
}
