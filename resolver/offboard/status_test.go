package offboard_test

import (
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestWithoutRecordsTheStatusHasNoSourceForThem(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.noRecords = true
		c.label("blue", "1")
		p := c.start()
		c.expect("start blue 1")
		assert.Equal(t, []lifecycle.SourceStatus{{Name: "namespaces tenant=yes", Synced: true}}, p.lc.Sources())
		assert.Equal(t, true, p.lc.Health().Ready)
	})
}
