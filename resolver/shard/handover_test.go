package shard

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tenure/tenure/lifecycle"
)

func (g *group) onlyStoppedBy(allowed ...lifecycle.Cause) {
	g.Helper()
	_, causes := g.tally()
	for cause := range causes {
		if !slices.Contains(allowed, cause) {
			g.Errorf("keys stopped with %v, want only %v", causes, allowed)
		}
	}
	if len(causes) == 0 {
		g.Error("no key stopped")
	}
}

func TestJoinersGetEqualSharesAfterSlowTeardownsHaveEnded(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(8)
		g.within(0, []int{8}, a)
		a.stopTime.Store(int64(18 * time.Second)) // longer than a Lease lasts
		b, c := g.join(8), g.join(8)
		g.within(40*time.Second, []int{2, 3, 3}, a, b, c)
		g.onlyStoppedBy(lifecycle.CauseHandedOver)
		for _, m := range []*member{a, b, c} {
			if diff := cmp.Diff(m.runningKeys(), slices.Sorted(slices.Values(m.live.Snapshot()))); diff != "" {
				g.Errorf("Snapshot is not the replica's own keys:\n%s", diff)
			}
			if health := m.lc.Health(); !health.Ready || health.SourceErr != nil {
				g.Errorf("health is %+v", health)
			}
		}
		before, _ := g.tally()
		time.Sleep(10 * time.Minute)
		if after, _ := g.tally(); after != before {
			g.Errorf("%d keys restarted in a steady group", after-before)
		}
	})
}

func TestShutdownKeepsLeasesThroughTeardownAndThenReleasesThem(t *testing.T) {
	inGroup(t, func(g *group) {
		a, b := g.join(4), g.join(4)
		g.within(10*time.Second, []int{2, 2}, a, b)
		a.stopTime.Store(int64(19 * time.Second))
		if err := a.stop(); err != nil {
			g.Fatal(err)
		}
		g.within(5*time.Second, []int{4}, b)
		g.onlyStoppedBy(lifecycle.CauseHandedOver, lifecycle.CauseShutdown)
		if g.stored()[a.source.opts.memberLease()] != nil {
			g.Error("the member Lease was left behind")
		}
	})
}

func TestACutOffReplicaStopsBeforeOthersStartAndLaterWinsAgain(t *testing.T) {
	for name, cut := range map[string]func(*member){
		"at once":             func(m *member) { m.cutOff.Store(true) },
		"after a slow answer": func(m *member) { m.lag.Store(int64(9 * time.Second)) },
	} {
		t.Run(name, func(t *testing.T) {
			inGroup(t, func(g *group) {
				a, b := g.join(2), g.join(2)
				g.within(10*time.Second, []int{1, 1}, a, b)
				a.stopTime.Store(int64(2900 * time.Millisecond))
				cut(a)
				g.within(25*time.Second, []int{2}, b)
				if a.lc.Health().SourceErr == nil || len(a.source.Held()) > 0 {
					g.Errorf("the cut-off replica holds %v and reports %v", a.source.Held(), a.lc.Health().SourceErr)
				}
				a.lag.Store(0)
				a.cutOff.Store(false)
				g.within(20*time.Second, []int{1, 1}, a, b)
				g.onlyStoppedBy(lifecycle.CauseHandedOver)
				if err := a.lc.Health().SourceErr; err != nil {
					g.Errorf("still reports %v", err)
				}
			})
		})
	}
}

func TestOneShardIsLeaderElection(t *testing.T) {
	inGroup(t, func(g *group) {
		leader := g.join(1)
		standby := []*member{g.join(1), g.join(1), g.join(1)}
		time.Sleep(time.Minute)
		g.within(0, []int{1}, leader)
		if starts, _ := g.tally(); starts != keyCount || !standby[0].lc.Health().Ready {
			g.Errorf("%d starts, and a standby's health is %+v", starts, standby[0].lc.Health())
		}
		leader.cutOff.Store(true)
		g.within(25*time.Second, []int{0, 0, 1}, standby...)
	})
}

func TestAStuckKeyKeepsTheLeaseAndTheOthersResume(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(2)
		release := make(chan struct{})
		stuck := map[int]string{}
		for _, key := range g.keys {
			stuck[a.source.Of(key)] = key
		}
		for _, key := range stuck {
			a.hung.Store(key, release)
		}
		b := g.join(2)
		time.Sleep(5 * time.Minute)
		g.within(0, []int{2}, a)
		err := a.lc.Health().SourceErr
		if err == nil || !strings.Contains(err.Error(), "["+stuck[0]+"]") && !strings.Contains(err.Error(), "["+stuck[1]+"]") {
			g.Errorf("the report is %v, want one of %v", err, stuck)
		}
		if live := len(a.live.Snapshot()); live != keyCount-1 {
			g.Errorf("%d keys are live, want all but the stuck one", live)
		}
		close(release)
		g.within(5*time.Second, []int{1, 1}, a, b)
		if err := a.lc.Health().SourceErr; err != nil {
			g.Errorf("still reports %v", err)
		}
	})
}

func TestAHandoverAlsoWaitsForKeysThatAreRetainedOrAlreadyStopping(t *testing.T) {
	for _, removal := range []lifecycle.RemovalStrategy{lifecycle.DispatchRemove, lifecycle.TrackOnly} {
		inGroup(t, func(g *group) {
			a := g.joinWith(2, lifecycle.Options{Removal: removal})
			a.stopTime.Store(int64(15 * time.Second))
			for _, key := range g.keys {
				a.inner.Remove(key, lifecycle.Deselected)
			}
			b := g.join(2) // it still wants them all
			time.Sleep(time.Minute)
			if len(b.source.Held()) != 1 || len(b.runningKeys()) == 0 {
				g.Errorf("the newcomer holds %v", b.source.Held())
			}
		})
	}
}

func TestRemovalAndNewVersionsPassThrough(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(2)
		<-a.inner.Remove(g.keys[0], lifecycle.Deleted)
		a.inner.Add(g.keys[1], "v2")
		_, causes := g.tally()
		if diff := cmp.Diff(map[lifecycle.Cause]int{lifecycle.CauseRemoved: 1, lifecycle.CauseReplaced: 1}, causes); diff != "" {
			g.Error(diff)
		}
	})
}

func TestANewcomerWithAnotherShardCountRefusesToRun(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Minute} {
		inGroup(t, func(g *group) {
			a := g.join(4)
			time.Sleep(gap)
			b := g.join(6)
			time.Sleep(10 * time.Second)
			if err := b.stop(); err == nil || !strings.Contains(err.Error(), "has 4 shards, and this one 6") {
				g.Errorf("Run returned %v", err)
			}
			g.within(0, []int{4}, a)
			if starts, _ := g.tally(); starts != keyCount || b.lc.Health().Ready {
				g.Errorf("%d starts, and the newcomer's health is %+v", starts, b.lc.Health())
			}
		})
	}
}

func TestTheShardCountCanChangeOnceTheOldReplicasAreDead(t *testing.T) {
	inGroup(t, func(g *group) {
		old := g.join(4)
		old.cutOff.Store(true)
		next := g.join(6)
		g.within(25*time.Second, []int{6}, next)
		old.cutOff.Store(false)
		time.Sleep(20 * time.Second)
		if err := old.stop(); err == nil || !strings.Contains(err.Error(), "has 6 shards") {
			g.Errorf("the old replica came back, and Run returned %v", err)
		}
		g.within(0, []int{6}, next)
	})
}

func TestAHandoverThatIsCalledOffResumesEveryKey(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(2)
		a.stopTime.Store(int64(10 * time.Second))
		b := g.join(2)
		time.Sleep(3 * time.Second)
		if err := b.stop(); err != nil {
			g.Fatal(err)
		}
		time.Sleep(15 * time.Second)
		g.within(0, []int{2}, a)
		g.onlyStoppedBy(lifecycle.CauseHandedOver)
	})
}

func TestSlowKeysCannotTakeTurnsAtHoldingUpAHandover(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(2)
		for i, key := range g.keys {
			a.slow.Store(key, []time.Duration{30 * time.Second, 55 * time.Second}[i%2])
		}
		defer a.slow.Clear()
		b := g.join(2)
		g.within(3*time.Minute, []int{1, 1}, a, b)
	})
}

func TestAStandbyStartsWhatIsWantedWhenItWins(t *testing.T) {
	inGroup(t, func(g *group) {
		leader, standby := g.join(1), g.join(1)
		standby.inner.Remove(g.keys[0], lifecycle.Deleted)
		standby.inner.Add("late", "v1")
		standby.inner.Add("late", "") // matches v1, and must not erase it
		if running := standby.runningKeys(); len(running) > 0 {
			g.Errorf("the standby runs %v", running)
		}
		if err := leader.stop(); err != nil {
			g.Fatal(err)
		}
		g.within(5*time.Second, []int{1}, standby)
		if standby.live.Has(g.keys[0]) || !standby.live.Has("late") {
			g.Errorf("it runs %v", standby.runningKeys())
		}
		standby.inner.Add("late", "v2")
		if _, causes := g.tally(); causes[lifecycle.CauseReplaced] != 1 {
			g.Errorf("a new version replaced nothing: %v", causes)
		}
	})
}
