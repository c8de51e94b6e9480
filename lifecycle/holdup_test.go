package lifecycle_test

import (
	"errors"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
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

func TestKeysThatPrintAlikeHaveTheirOwnHoldups(t *testing.T) {
	type key struct{ cluster, name string }
	first := key{cluster: "a b", name: "c"}
	second := key{cluster: "a", name: "b c"}
	l := lifecycle.New[key](lifecycle.Options{})
	l.ReportHoldup(first, "lists", errBoom)
	l.ReportHoldup(second, "lists", errors.New("forbidden"))
	assert.Equal(t, 2, l.Health().Holdups)

	l.ReportHoldup(first, "lists", nil)
	l.ReportHoldup(second, "lists", nil)
	assert.Equal(t, 0, l.Health().Holdups)
	assert.NoError(t, l.Health().SourceErr)
}
