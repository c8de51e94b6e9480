package offboard_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

// lead makes the process the leader until resign is called, which blocks until it no longer leads.
func (p *process[K]) lead() (resign func()) {
	ctx, cancel := context.WithCancel(p.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.lc.Lead(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func TestOnlyTheLeaderTakesSteps(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.lifecycle.Standby = true
		c.label("a", "1")
		c.label("b", "2")
		p := c.start()
		assert.SameItems(t, []string{"start a 1", "start b 2"}, c.settle())
		assert.Equal(t, 0, len(c.records()))

		resign := p.lead()
		c.expect()
		assert.Equal(t, 2, len(c.records()))

		var draining atomic.Bool
		c.fault("drain", func(ctx context.Context, key string) error {
			draining.Store(true)
			defer draining.Store(false)
			defer time.Sleep(time.Second)
			return untilDone(ctx, key)
		})
		c.unlabel("a", "1")
		c.expect()
		assert.Equal(t, true, draining.Load())
		resign()
		assert.Equal(t, false, draining.Load())
		c.heal()
		c.expect("stop a handed over")

		p.store.Requests()
		c.delete("b")
		c.expect("stop b removed gone")
		c.label("b", "3")
		c.expect()
		assert.ErrorContains(t, p.status("b").Err, "the departure of its last holder")
		assert.Equal(t, nil, p.store.Requests())

		defer p.lead()()
		synctest.Wait()
		assert.SameItems(t, []string{
			"start a 1", "drain a", "stop a removed", "depart a 1 deselected", "depart b 2 replaced", "start b 3",
		}, c.settle())
	})
}

func TestAStandbyLetsNoHolderInherit(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.served()
		c.delete("a")
		c.label("a", "2")
		c.lifecycle.Standby = true
		standby, leader := c.start(), c.start()
		c.expect()
		assert.Equal(t, true, standby.lc.Health().Ready, "an election may wait for that")
		defer leader.lead()()
		c.expect("depart a 1 replaced", "start a 2", "start a 2")
	})
}

func TestAStandbyKeepsNoProofThatNamesNoHolder(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.lifecycle.Standby = true
		var prompt, late sourcetest.Stub
		leader, standby := c.startOn(&prompt), c.startOn(&late)
		resign := leader.lead()
		for _, source := range []*sourcetest.Stub{&prompt, &late} {
			source.Add("a", "")
			source.Synced()
		}
		c.settle()
		for _, source := range []*sourcetest.Stub{&prompt, &late} {
			source.Remove("a", lifecycle.Deleted)
			source.Add("a", "")
			assert.Equal(t, 1, countLines(c.settle())["start a"])
		}
		resign()
		defer standby.lead()()
		c.expect()
	})
}

func TestAKeyThatOnlyEverFailedOnAStandbyNeedsNoDrain(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.lifecycle.Standby = true
		c.fail("start", errBoom)
		c.fail("drain", errBoom)
		c.label("a", "1")
		p := c.start()
		c.expect()
		defer p.lead()()
		c.expect()
		c.unlabel("a", "1")
		c.expect("depart a 1 deselected")
	})
}

func TestNoReplicaTakesAHeldKeyForAbsent(t *testing.T) {
	for _, standby := range []bool{false, true} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.labelMany(20)
			c.served()
			c.lifecycle.Standby = standby
			p := newProcess[string](c)
			live := resolver.New(p.offboard(p.labelled("tenant=yse")))
			p.run(live)
			c.expect()
			assert.Equal(t, false, live.Synced())
			assert.Equal(t, 20, p.lc.Health().Held)
			assert.Equal(t, lifecycle.Unknown, p.lc.Desire("t0"))
			c.confirm(p.lc.Health().SourceErr)
			c.settle()
			assert.Equal(t, true, live.Synced())
			assert.Equal(t, 0, p.lc.Health().Held)
			assert.Equal(t, lifecycle.Undesired, p.lc.Desire("t0"))
		})
	}
}

func TestWhatASourceSaysBeforeTheElectionCountsAfterIt(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.served(directory(map[string]string{"replaced": "1", "deleted": ""}))
		c.lifecycle.Standby = true
		var source sourcetest.Stub
		p := c.start(&source)
		source.Add("replaced", "2")
		source.Remove("deleted", lifecycle.Deleted)
		c.expect()
		source.Synced()
		c.expect()
		defer p.lead()()
		assert.SameItems(t, []string{
			"depart deleted deleted", "depart replaced 1 replaced", "start replaced 2",
		}, c.settle())
	})
}

func TestAKeyThatAStandbyHasServedIsDrainedThoughItFails(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.lifecycle.Standby = true
		c.label("a", "1")
		p := newProcess[string](c)
		crash := make(chan struct{})
		p.lc = lifecycle.New[string](c.lifecycle)
		start := func(ctx context.Context, s *lifecycle.Scope[string]) error {
			if err := p.step(ctx, "start", s.Key()); err != nil {
				return err
			}
			s.Go(func(context.Context) error {
				<-crash
				return errBoom
			})
			return nil
		}
		assert.NoError(t, p.lc.Register("app", lifecycle.StartFunc[string](start)))
		p.run(p.offboard(p.labelled(c.selector)))
		c.fail("start", errBoom)
		close(crash)
		c.expect()
		defer p.lead()()
		c.expect()
		c.unlabel("a", "1")
		c.expect("drain a", "depart a 1 deselected")
	})
}

// The leader's watch may skip a holder altogether, and then it has no departure to finish.
func TestAStandbyAwaitsNoDepartureOfAHolderThatWasNeverRecorded(t *testing.T) {
	for _, hasLed := range []bool{false, true} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.served(resolver.Static("a"))
			c.lifecycle.Standby = true
			p := c.start(resolver.Static("a"))
			c.expect("start a")

			resign := func() {}
			if hasLed {
				resign = p.lead()
				c.expect()
				p.store.Fail(errBoom)
			}
			c.label("a", "1")
			c.expect()
			resign()
			c.delete("a")
			c.expect("stop a removed gone", "start a")
		})
	}
}
