package offboard_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestAReturnWithinTheGracePeriodIsNoDeparture(t *testing.T) {
	for option, grace := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Hour: time.Hour} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.opts.GracePeriod = option
			c.label("a", "1")
			p := c.start()
			c.expect("start a 1")
			p.store.Requests()
			c.unlabel("a", "1")
			assert.Equal(t, nil, c.settleFor(grace-time.Second))
			assert.Equal(t, lifecycle.Active, p.status("a").Phase)
			assert.Equal(t, false, p.status("a").Draining)
			assert.Equal(t, false, p.isSettled())
			c.label("a", "1")
			c.expect()
			assert.Equal(t, 0, p.store.Requests()["update"])
			c.unlabel("a", "1")
			assert.Equal(t, []string{"drain a"}, c.settleFor(grace))
		})
	}
}

func TestAMoveBetweenSelectorsIsNoDeparture(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		tenants := c.labelMany(400)
		paid := c.Connect()
		c.start(resolver.Namespaces(paid.Namespaces(), "tenant=paid"))
		c.settle()
		paid.Lag(true)
		for _, name := range tenants {
			c.Put(namespace(name, "", "paid"))
		}
		time.Sleep(5 * time.Second)
		paid.Lag(false)
		c.expect()
	})
}

func TestADrainShowsResumesAndEndsWithTheLabel(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.fail("drain", errBoom)
		c.label("a", "1")
		p := c.start()
		c.unlabel("a", "1")
		c.expect("start a 1")
		assert.Equal(t, true, p.status("a").Draining)
		assert.Equal(t, lifecycle.Degraded, p.status("a").Phase)
		assert.ErrorContains(t, p.status("a").Err, "drain: boom")

		p.stop()
		p = c.start()
		c.expect("stop a shutdown", "start a 1")
		assert.Equal(t, true, p.status("a").Draining)

		c.label("a", "1")
		c.expect()
		assert.Equal(t, false, p.status("a").Draining)
		assert.Equal(t, lifecycle.Active, p.status("a").Phase)
		assert.Equal(t, "serving", c.records()[0].Data["state"])
		c.unlabel("a", "1")
		c.expect()
		c.delete("a")
		c.expect("stop a removed gone", "depart a 1 deleted")
	})
}

func TestADrainsDeadlineCountsAcrossRestarts(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.opts.DrainTimeout = 150 * time.Second
		c.fail("drain", errBoom)
		c.label("a", "1")
		p := c.start()
		c.unlabel("a", "1")
		c.expect("start a 1")
		p.stop()
		c.start()
		c.expect("stop a shutdown", "start a 1")
		c.expect("stop a removed", "depart a 1 deselected unfinished")
		assert.Equal(t, 1, strings.Count(c.log.TakeText(), "its drain has timed out"))
	})
}

func TestADrainTakesAnHourAtMostByDefault(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.fault("drain", untilDone)
		c.label("a", "1")
		p := c.start()
		c.unlabel("a", "1")
		assert.Equal(t, []string{"start a 1"}, c.settleFor(time.Hour))
		assert.Equal(t, false, p.status("a").Stuck)
		assert.Equal(t, nil, p.status("a").Err)
		c.expect("stop a removed", "depart a 1 deselected unfinished")
	})
}

func TestADrainEndsOnTimeThoughItsRecordCannotBeWritten(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.opts.DrainTimeout = 10 * time.Second
		c.label("a", "1")
		c.start()
		c.fail("write", errBoom)
		c.unlabel("a", "1")
		c.expect("start a 1", "stop a removed")
		c.heal()
		c.expect("depart a 1 deselected unfinished")
	})
}

func TestAKeyThatWasNeverServedNeedsNoDrain(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.fail("start", errBoom)
			c.fail("drain", errBoom)
			c.label("a", "1")
			p := c.start()
			c.expect()
			if restarts {
				p.stop()
				c.start()
			}
			c.unlabel("a", "1")
			c.expect("depart a 1 deselected")
		})
	}
}

func TestAKeyThatWasServedOnceIsDrainedThoughItFails(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.fail("start", errBoom)
		c.label("a", "1")
		p := c.start()
		c.expect()
		c.heal()
		c.expect("start a 1")
		p.stop()
		c.fail("start", errBoom)
		c.start()
		c.expect("stop a shutdown")
		c.unlabel("a", "1")
		c.expect("drain a", "depart a 1 deselected")
	})
}

func TestAKeyIsNotDrainedWhileAWatchThatMightSelectItIsDown(t *testing.T) {
	for plan, want := range map[string][]string{
		"paid": nil,
		"none": {"drain a", "stop a removed", "depart a 1 deselected"},
	} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.label("a", "1")
			paid := c.Connect()
			p := c.start(resolver.Namespaces(paid.Namespaces(), "tenant=paid"))
			c.expect("start a 1")
			paid.Fail(errBoom)
			c.expect()
			c.Put(namespace("a", "1", plan))
			assert.Equal(t, nil, c.settleFor(time.Hour))
			assert.ErrorContains(t, p.status("a").Err, "cannot tell")
			paid.Fail(nil)
			assert.Equal(t, want, c.settleFor(2*time.Minute))
			assert.NoError(t, p.status("a").Err)
		})
	}
}

func TestADrainDoesNotTimeOutWhileItWaitsForItsTurn(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		tenants := c.labelMany(500)
		c.opts.DrainTimeout = 2 * time.Second
		c.fault("drain", func(context.Context, string) error {
			time.Sleep(time.Second)
			return nil
		})
		c.start()
		c.settle()
		for _, name := range tenants {
			c.unlabel(name, "")
		}
		assert.Equal(t, map[string]int{
			"drain":             500,
			"stop removed":      500,
			"depart deselected": 500,
		}, countLines(c.settleFor(time.Hour)))
	})
}

func TestAKeyThatIsServedInPartIsDrained(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		p := newProcess[string](c)
		fail := func(context.Context, string) error { return errBoom }
		assert.NoError(t, p.lc.Register("dashboards", lifecycle.Funcs[string]{Add: fail}, "app"))
		p.run(p.offboard(p.labelled(c.selector)))
		c.expect("start a 1")
		c.unlabel("a", "1")
		c.expect("drain a", "stop a removed", "depart a 1 deselected")
	})
}

func TestAKeyThatWasOnlyPreparedNeedsNoDrain(t *testing.T) {
	type subscriber = lifecycle.Subscriber[string]
	type holder struct {
		claims.Preparer[subscriber]
		lifecycle.Funcs[string]
	}
	prepares := &holder{}
	prepares.Preparer = claims.NewPreparer[subscriber](prepares)
	for s, want := range map[subscriber][]string{
		prepares:                    {"depart a 1 deselected"},
		struct{ *holder }{prepares}: {"drain a", "depart a 1 deselected"},
	} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.fail("start", errBoom)
			c.label("a", "1")
			p := newProcess[string](c)
			assert.NoError(t, p.lc.Register("rights", s))
			p.run(p.offboard(p.labelled(c.selector)))
			c.expect()
			c.unlabel("a", "1")
			c.expect(want...)
		})
	}
}

func TestAKeyIsNotDrainedWhileTheWatchThatExcludesItIsDown(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.Put(namespace("a", "1", "trial"))
		p := newProcess[string](c)
		exclusion := c.Connect()
		others := resolver.Except(p.labelled("tenant"), resolver.Namespaces(exclusion.Namespaces(), "tenant=trial"))
		p.run(p.offboard(resolver.New(p.labelled("tenant=trial"), others)))
		exclusion.Fail(errBoom)
		c.expect("start a 1")
		c.label("a", "1")
		c.expect()
		exclusion.Fail(nil)
		assert.Equal(t, nil, c.settleFor(time.Hour))
	})
}

func TestAnOutageDoesNotRestartTheGracePeriod(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.opts.GracePeriod = time.Hour
		c.label("a", "1")
		p := c.start()
		c.expect("start a 1")
		c.unlabel("a", "1")
		time.Sleep(30 * time.Minute)
		p.namespaces.Fail(errBoom)
		c.expect()
		p.namespaces.Fail(nil)
		assert.Equal(t, []string{"drain a", "stop a removed", "depart a 1 deselected"}, c.settleFor(30*time.Minute))
	})
}
