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

func TestASourceSaysThatItWaitsForTheRecords(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		p := newProcess[string](c)
		p.store.Fail(errBoom)
		p.run(p.offboard(p.labelled(c.selector)))
		c.settle()
		sources := p.lc.Sources()
		assert.Equal(t, 2, len(sources))
		assert.ErrorIs(t, sources[0].Err, errBoom)
		assert.Equal(t, lifecycle.SourceStatus{Name: "source 0 (waits for the records)"}, sources[1])

		p.store.Heal()
		c.settle()
		assert.Equal(t, []lifecycle.SourceStatus{
			{Name: "records app", Synced: true},
			{Name: "namespaces tenant=yes", Synced: true},
		}, p.lc.Sources())
	})
}
