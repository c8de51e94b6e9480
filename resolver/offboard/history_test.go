package offboard_test

import (
	"context"
	"slices"
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestRecordsRememberWhichTenantsHaveBeenServed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fault("start", func(_ context.Context, key string) error {
			if key == "good" {
				return nil
			}
			return errBoom
		})
		w.label("good", "1")
		w.label("old", "4")
		p := w.start()
		w.news()
		w.label("bad", "2")
		w.news()
		assert.Equal(t, lifecycle.Served, p.status("old").History, "a release without records may have served it")
		p.stop()

		w.label("new", "3")
		w.fail("start", errBoom)
		p = w.start()
		w.news()
		for key, want := range map[string]lifecycle.History{
			"good": lifecycle.Served, "old": lifecycle.Served, "bad": lifecycle.NeverServed, "new": lifecycle.NeverServed,
		} {
			assert.Equal(t, want, p.status(key).History, key)
		}
	})
}

func TestWithoutRecordsATenantFromBootIsDrainedThoughItWasNeverUp(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.noRecords = true
		w.fail("start", errBoom)
		w.label("old", "1")
		w.start()
		w.news()
		w.label("new", "2")
		w.news()
		w.unlabel("old", "1")
		w.unlabel("new", "2")
		news := w.news()
		if !slices.Contains(news, "drain old") || slices.Contains(news, "drain new") {
			t.Errorf("got %q", news)
		}
	})
}
