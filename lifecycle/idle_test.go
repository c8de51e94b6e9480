package lifecycle_test

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestIdleKeysCostNoGoroutineAndNoTimer(t *testing.T) {
	withRig(t, lifecycle.Options{Logger: slog.New(slog.DiscardHandler)}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		r.run(nil)
		before := goleak.IgnoreCurrent()
		for i := range 1000 {
			r.add(strconv.Itoa(i))
		}
		synctest.Wait()
		assert.Equal(t, 0, r.Alarms())
		goleak.VerifyNone(t, before)
	})
}

func TestOneChangeTouchesNoOtherKey(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(context.Context, *scope) error { return nil })
		r.run(nil)
		for i := range 100 {
			r.add(strconv.Itoa(i))
		}
		defer r.HideRuns()()
		events := map[string]int{}
		r.Observe(func(e event) { events[e.Key]++ })
		r.add("a")
		r.remove("a")
		synctest.Wait()
		assert.Equal(t, map[string]int{"a": 10}, events)
	})
}
