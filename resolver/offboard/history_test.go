package offboard_test

import (
	"context"
	"slices"
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestRecordsRememberWhichTenantsHaveBeenServed(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.fault("start", func(_ context.Context, key string) error {
			if key == "good" {
				return nil
			}
			return errBoom
		})
		c.label("good", "1")
		c.label("old", "4")
		p := c.start()
		c.settle()
		c.label("bad", "2")
		c.settle()
		assert.Equal(t, lifecycle.Served, p.status("old").History, "a release without records may have served it")
		p.stop()

		c.label("new", "3")
		c.fail("start", errBoom)
		p = c.start()
		c.settle()
		for key, want := range map[string]lifecycle.History{
			"good": lifecycle.Served,
			"old":  lifecycle.Served,
			"bad":  lifecycle.NeverServed,
			"new":  lifecycle.NeverServed,
		} {
			assert.Equal(t, want, p.status(key).History, key)
		}
	})
}

func TestWithoutRecordsATenantFromBootIsDrainedThoughItWasNeverUp(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.noRecords = true
		c.fail("start", errBoom)
		c.label("old", "1")
		c.start()
		c.settle()
		c.label("new", "2")
		c.settle()
		c.unlabel("old", "1")
		c.unlabel("new", "2")
		lines := c.settle()
		if !slices.Contains(lines, "drain old") || slices.Contains(lines, "drain new") {
			t.Errorf("got %q", lines)
		}
	})
}
