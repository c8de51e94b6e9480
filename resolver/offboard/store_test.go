package offboard_test

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/resolver"
)

func TestARestartWritesNothing(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.labelMany(90)
		first := c.start(resolver.Static("pinned"))
		assert.NoError(t, first.lc.WaitReady(t.Context()))
		assert.Equal(t, map[string]int{"list": 1, "watch": 1, "create": 91, "update": 91}, first.store.Requests())
		first.stop()
		second := c.start(resolver.Static("pinned"))
		assert.Equal(t, 3*91, len(c.settle()))
		assert.Equal(t, map[string]int{"list": 1, "watch": 1}, second.store.Requests())
	})
}

func TestAKeyIsRecordedBeforeItStarts(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.fault("write", func(context.Context, string) error {
			time.Sleep(time.Second)
			return nil
		})
		c.fault("start", func(context.Context, string) error {
			c.expectCurrentRecords()
			return nil
		})
		c.label("a", "1")
		c.start()
		c.expect("start a 1")
	})
}

func TestARecordThatAFinalizerKeepsIsNotFinishedAgain(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		record := c.written("1")
		record.Finalizers = []string{"example.com/keep"}
		c.Put(record)
		c.delete("a")
		p := c.start()
		c.expect("depart a 1 deleted")
		p.stop()
		p = c.start()
		c.expect()
		assert.ErrorContains(t, p.lc.Health().SourceErr, "a finalizer keeps it")
	})
}

func TestARecordThatIsDeletedByHandIsWrittenAgain(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.fail("drain", errBoom)
		c.start()
		c.Remove(recordOfA(nil))
		c.expect("start a 1")
		c.expectCurrentRecords()
		c.unlabel("a", "1")
		c.expect()
		c.Remove(recordOfA(nil))
		c.expect()
		assert.Equal(t, "draining", c.records()[0].Data["state"])
		c.heal()
		c.expect("drain a", "stop a removed", "depart a 1 deselected")
	})
}

func TestAWatchOfRecordsThatLagsRepeatsNoStep(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		p := c.start()
		p.store.Lag(true)
		c.label("a", "1")
		c.expect("start a 1")
		c.unlabel("a", "1")
		c.expect("drain a", "stop a removed", "depart a 1 deselected")
		c.label("a", "1")
		c.expect("start a 1")
		p.store.Requests()
		p.store.Lag(false)
		c.expect()
		assert.Equal(t, nil, p.store.Requests())
	})
}
