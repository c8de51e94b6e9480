package offboard_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestASourceThatReplaysItsHistoryCallsNobodyGone(t *testing.T) {
	for _, versions := range [][2]string{{"1", "2"}, {"", ""}} {
		for _, noRecords := range []bool{false, true} {
			inCluster(t, func(t *testing.T, c *cluster) {
				c.noRecords = noRecords
				for range 2 {
					var log sourcetest.Stub
					p := c.startOn(&log)
					log.Add("a", versions[0])
					time.Sleep(time.Second)
					log.Remove("a", lifecycle.Deleted)
					time.Sleep(time.Second)
					log.Add("a", versions[1])
					log.Synced()
					counts := countLines(c.settle())
					delete(counts, "stop a restarted")
					delete(counts, "start a")
					assert.Equal(t, map[string]int{}, counts)
					assert.Equal(t, lifecycle.Active, p.status("a").Phase)
					assert.Equal(t, versions[1], p.status("a").Version)
					p.stop()
					c.settle()
				}
			})
		}
	}
}

func TestASourcesLastWordCountsOnceItHasSynced(t *testing.T) {
	for want, say := range map[string]func(*sourcetest.Stub){
		"depart a 1 deleted": func(p *sourcetest.Stub) {
			p.Add("a", "2")
			p.Remove("a", lifecycle.Deleted)
		},
		"depart a 1 replaced": func(p *sourcetest.Stub) { p.Add("a", "2") },
	} {
		inCluster(t, func(t *testing.T, c *cluster) {
			p := c.startOn(directory(map[string]string{"a": "1"}))
			c.settle()
			p.stop()
			c.settle()
			var source sourcetest.Stub
			c.startOn(&source)
			say(&source)
			c.expect()
			source.Synced()
			assert.Equal(t, true, slices.Contains(c.settle(), want), want)
		})
	}
}

func TestSourcesThatSwapPlacesCallNobodyGone(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		for i, place := range []int{0, 1} {
			var sources [2]sourcetest.Stub
			p := c.startOn(resolver.New[string](&sources[0], &sources[1]))
			crm, billing := &sources[place], &sources[1-place]
			for _, source := range [][]*sourcetest.Stub{{crm, billing}, {billing, crm}}[i] {
				source.Add("a", map[*sourcetest.Stub]string{crm: "crm-17", billing: "account-9"}[source])
				source.Synced()
				time.Sleep(time.Second)
			}
			c.expect("start a crm-17")
			p.stop()
			c.settle()
		}
	})
}

func TestReplicasThatDisagreeAboutARecordRewriteItSlowly(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		tenants := directory(map[string]string{"a": "1"})
		old := c.startOn(tenants)
		old.store.Delay(100 * time.Millisecond)
		c.settle()
		old.store.Requests()
		c.startOn(resolver.New(tenants, resolver.Static[string]()))
		c.expect("start a 1")
		updates := old.store.Requests()["update"]
		assert.Equal(t, true, updates >= 1 && updates <= 7, "one in ten seconds")
	})
}

func TestADepartureIsLeftToTheReplicaThatHeldTheKey(t *testing.T) {
	for _, why := range []lifecycle.Departure{lifecycle.Deleted, lifecycle.Deselected} {
		inCluster(t, func(t *testing.T, c *cluster) {
			var holder, other sourcetest.Stub
			c.startOn(&holder)
			p := c.startOn(&other)
			holder.Synced()
			other.Synced()
			other.Elsewhere("a")
			holder.Add("a", "1")
			c.expect("start a 1")
			holder.Remove("a", lifecycle.Deleted)
			holder.Add("a", "2")
			c.expect("stop a removed gone", "depart a 1 replaced", "start a 2")
			other.Remove("a", why) // this replica's source learns of it late
			assert.Equal(t, nil, c.settleFor(time.Hour))
			assert.Equal(t, lifecycle.HeldElsewhere, p.lc.Desire("a"))
			assert.Equal(t, 0, p.store.Requests()["update"])
		})
	}
}

func TestARemovalEndsWhenAnotherSourceDesiresTheKey(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		var source sourcetest.Stub
		c.start(&source)
		source.Add("a", "")
		source.Synced()
		c.expect("start a")
		ended := source.Remove("a", lifecycle.Deselected)
		time.Sleep(time.Second)
		assert.Equal(t, false, signals.IsClosed(ended))
		c.label("a", "1")
		c.expect()
		assert.Equal(t, true, signals.IsClosed(ended))
	})
}

func TestAWrapperMayReplayUntilItsInnerSourceHasSynced(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		var wrapper sourcetest.Stub
		p := newProcess[string](c)
		p.namespaces.Fail(errBoom)
		p.run(p.offboard(lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
			wrapper.Sink = sink
			return p.labelled(c.selector).Run(ctx, sink)
		})))
		wrapper.Add("a", "1")
		c.expect("start a 1")
		wrapper.Remove("a", lifecycle.Deleted)
		wrapper.Add("a", "2")
		p.namespaces.Fail(nil)
		c.expect("stop a restarted", "start a 2")
	})
}

func TestADeletionThatNamesNoHolderWaitsForTheOtherSources(t *testing.T) {
	for isListed, want := range map[bool]string{true: "start a", false: "depart a deleted"} {
		inCluster(t, func(t *testing.T, c *cluster) {
			c.served(resolver.Static("a"))
			var log, list sourcetest.Stub
			c.start(&log, &list)
			log.Remove("a", lifecycle.Deleted)
			log.Synced()
			c.expect()
			if isListed {
				list.Add("a", "")
			}
			list.Synced()
			c.expect(want)
		})
	}
}

func TestAReplacementDoesNotWaitForAWatchThatIsDown(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.served(directory(map[string]string{"a": "1"}))
		p := newProcess[string](c)
		p.namespaces.Fail(errBoom)
		p.run(p.offboard(resolver.New(directory(map[string]string{"a": "2"}), p.labelled(c.selector))))
		c.expect("depart a 1 replaced", "start a 2")
	})
}
