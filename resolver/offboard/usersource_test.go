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
)

func TestASourceThatReplaysItsHistoryCallsNobodyGone(t *testing.T) {
	for _, versions := range [][2]string{{"1", "2"}, {"", ""}} {
		for _, noRecords := range []bool{false, true} {
			inWorld(t, func(t *testing.T, w *world) {
				w.noRecords = noRecords
				for range 2 {
					var log puppet
					p := w.startOn(&log)
					log.Add("a", versions[0])
					time.Sleep(time.Second)
					log.Remove("a", lifecycle.Deleted)
					time.Sleep(time.Second)
					log.Add("a", versions[1])
					log.Synced()
					counts := tally(w.news())
					delete(counts, "stop a restarted")
					delete(counts, "start a")
					assert.Equal(t, map[string]int{}, counts)
					assert.Equal(t, []any{lifecycle.Active, versions[1]}, []any{p.status("a").Phase, p.status("a").Version})
					p.stop()
					w.news()
				}
			})
		}
	}
}

func TestASourcesLastWordCountsOnceItHasSynced(t *testing.T) {
	for want, say := range map[string]func(*puppet){
		"depart a 1 deleted": func(p *puppet) {
			p.Add("a", "2")
			p.Remove("a", lifecycle.Deleted)
		},
		"depart a 1 replaced": func(p *puppet) { p.Add("a", "2") },
	} {
		inWorld(t, func(t *testing.T, w *world) {
			p := w.startOn(directory(map[string]string{"a": "1"}))
			w.news()
			p.stop()
			w.news()
			var source puppet
			w.startOn(&source)
			say(&source)
			w.noted()
			source.Synced()
			assert.Equal(t, true, slices.Contains(w.news(), want), want)
		})
	}
}

func TestSourcesThatSwapPlacesCallNobodyGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for i, place := range []int{0, 1} {
			var sources [2]puppet
			p := w.startOn(resolver.New[string](&sources[0], &sources[1]))
			crm, billing := &sources[place], &sources[1-place]
			for _, source := range [][]*puppet{{crm, billing}, {billing, crm}}[i] {
				source.Add("a", map[*puppet]string{crm: "crm-17", billing: "account-9"}[source])
				source.Synced()
				time.Sleep(time.Second)
			}
			w.noted("start a crm-17")
			p.stop()
			w.news()
		}
	})
}

func TestReplicasThatDisagreeAboutARecordRewriteItSlowly(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tenants := directory(map[string]string{"a": "1"})
		old := w.startOn(tenants)
		old.store.Delay(100 * time.Millisecond)
		w.news()
		old.store.Requests()
		w.startOn(resolver.New(tenants, resolver.Static[string]()))
		w.noted("start a 1")
		updates := old.store.Requests()["update"]
		assert.Equal(t, true, updates >= 1 && updates <= 7, "one in ten seconds")
	})
}

func TestADepartureIsLeftToTheReplicaThatHeldTheKey(t *testing.T) {
	for _, why := range []lifecycle.Departure{lifecycle.Deleted, lifecycle.Deselected} {
		inWorld(t, func(t *testing.T, w *world) {
			var holder, other puppet
			w.startOn(&holder)
			p := w.startOn(&other)
			holder.Synced()
			other.Synced()
			other.Elsewhere("a")
			holder.Add("a", "1")
			w.noted("start a 1")
			holder.Remove("a", lifecycle.Deleted)
			holder.Add("a", "2")
			w.noted("stop a removed gone", "depart a 1 replaced", "start a 2")
			other.Remove("a", why) // it hears late
			assert.Equal(t, nil, w.newsAfter(time.Hour))
			assert.Equal(t, lifecycle.HeldElsewhere, p.lc.Desire("a"))
			assert.Equal(t, 0, p.store.Requests()["update"])
		})
	}
}

func TestARemovalEndsWhenAnotherSourceDesiresTheKey(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var source puppet
		w.start(&source)
		source.Add("a", "")
		source.Synced()
		w.noted("start a")
		ended := source.Remove("a", lifecycle.Deselected)
		time.Sleep(time.Second)
		assert.Equal(t, false, signals.IsClosed(ended))
		w.label("a", "1")
		w.noted()
		assert.Equal(t, true, signals.IsClosed(ended))
	})
}

func TestAWrapperMayReplayUntilItsInnerSourceHasSynced(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var wrapper puppet
		p := newProcess[string](w)
		p.namespaces.Fail(errBoom)
		p.run(p.offboard(lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
			wrapper.Sink = sink
			return p.labelled(w.selector).Run(ctx, sink)
		})))
		wrapper.Add("a", "1")
		w.noted("start a 1")
		wrapper.Remove("a", lifecycle.Deleted)
		wrapper.Add("a", "2")
		p.namespaces.Fail(nil)
		w.noted("stop a restarted", "start a 2")
	})
}

func TestADeletionThatNamesNoHolderWaitsForTheOtherSources(t *testing.T) {
	for isListed, want := range map[bool]string{true: "start a", false: "depart a deleted"} {
		inWorld(t, func(t *testing.T, w *world) {
			w.served(resolver.Static("a"))
			var log, list puppet
			w.start(&log, &list)
			log.Remove("a", lifecycle.Deleted)
			log.Synced()
			w.noted()
			if isListed {
				list.Add("a", "")
			}
			list.Synced()
			w.noted(want)
		})
	}
}

func TestAReplacementDoesNotWaitForAWatchThatIsDown(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.served(directory(map[string]string{"a": "1"}))
		p := newProcess[string](w)
		p.namespaces.Fail(errBoom)
		p.run(p.offboard(resolver.New(directory(map[string]string{"a": "2"}), p.labelled(w.selector))))
		w.noted("depart a 1 replaced", "start a 2")
	})
}
