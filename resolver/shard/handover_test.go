package shard

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func (g *group) expectOnlyStoppedBy(allowed ...lifecycle.Cause) {
	g.Helper()
	_, causes := g.counts()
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
		g.awaitShares(0, []int{8}, a)
		a.stopTime.Store(int64(18 * time.Second)) // longer than a Lease lasts
		b, c := g.join(8), g.join(8)
		g.awaitShares(40*time.Second, []int{2, 3, 3}, a, b, c)
		g.expectOnlyStoppedBy(lifecycle.CauseHandedOver)
		for _, m := range []*member{a, b, c} {
			assert.SameItems(g, m.runningKeys(), m.live.Snapshot())
			if health := m.lc.Health(); !health.Ready || health.SourceErr != nil {
				g.Errorf("health is %+v", health)
			}
		}
		before, _ := g.counts()
		time.Sleep(10 * time.Minute)
		if after, _ := g.counts(); after != before {
			g.Errorf("%d keys restarted in a steady group", after-before)
		}
	})
}

func TestShutdownKeepsLeasesThroughTeardownAndThenReleasesThem(t *testing.T) {
	inGroup(t, func(g *group) {
		a, b := g.join(4), g.join(4)
		g.awaitShares(10*time.Second, []int{2, 2}, a, b)
		a.stopTime.Store(int64(19 * time.Second))
		assert.NoError(g, a.stop())
		g.awaitShares(5*time.Second, []int{4}, b)
		g.expectOnlyStoppedBy(lifecycle.CauseHandedOver, lifecycle.CauseShutdown)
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
				g.awaitShares(10*time.Second, []int{1, 1}, a, b)
				a.stopTime.Store(int64(2900 * time.Millisecond))
				cut(a)
				g.awaitShares(25*time.Second, []int{2}, b)
				if a.lc.Health().SourceErr == nil || len(a.source.Held()) > 0 {
					g.Errorf("the cut-off replica holds %v and reports %v", a.source.Held(), a.lc.Health().SourceErr)
				}
				a.lag.Store(0)
				a.cutOff.Store(false)
				g.awaitShares(20*time.Second, []int{1, 1}, a, b)
				g.expectOnlyStoppedBy(lifecycle.CauseHandedOver)
				assert.NoError(g, a.lc.Health().SourceErr)
			})
		})
	}
}

func TestOneShardIsLeaderElection(t *testing.T) {
	inGroup(t, func(g *group) {
		leader := g.join(1)
		standby := []*member{g.join(1), g.join(1), g.join(1)}
		time.Sleep(time.Minute)
		g.awaitShares(0, []int{1}, leader)
		if starts, _ := g.counts(); starts != keyCount || !standby[0].lc.Health().Ready {
			g.Errorf("%d starts, and a standby's health is %+v", starts, standby[0].lc.Health())
		}
		leader.cutOff.Store(true)
		g.awaitShares(25*time.Second, []int{0, 0, 1}, standby...)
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
		g.awaitShares(0, []int{2}, a)
		report := fmt.Sprint(a.lc.Health().SourceErr)
		assert.ErrorContains(g, a.lc.Health().SourceErr, "1 key has not stopped")
		if !strings.Contains(report, "["+stuck[0]+"]") && !strings.Contains(report, "["+stuck[1]+"]") {
			g.Errorf("the report is %s, want one of %v", report, stuck)
		}
		if live := len(a.live.Snapshot()); live != keyCount-1 {
			g.Errorf("%d keys are live, want all but the stuck one", live)
		}
		close(release)
		g.awaitShares(5*time.Second, []int{1, 1}, a, b)
		assert.NoError(g, a.lc.Health().SourceErr)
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
			b := g.join(2) // it still desires them all
			time.Sleep(time.Minute)
			if len(b.source.Held()) != 1 || len(b.runningKeys()) == 0 {
				g.Errorf("the newcomer holds %v", b.source.Held())
			}
		})
	}
}

func TestAHandoverThatIsCalledOffResumesEveryKey(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(2)
		a.stopTime.Store(int64(10 * time.Second))
		b := g.join(2)
		time.Sleep(3 * time.Second)
		assert.NoError(g, b.stop())
		time.Sleep(15 * time.Second)
		g.awaitShares(0, []int{2}, a)
		g.expectOnlyStoppedBy(lifecycle.CauseHandedOver)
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
		g.awaitShares(3*time.Minute, []int{1, 1}, a, b)
	})
}

func TestAStandbyStartsWhatIsDesiredWhenItWins(t *testing.T) {
	inGroup(t, func(g *group) {
		leader, standby := g.join(1), g.join(1)
		standby.inner.Remove(g.keys[0], lifecycle.Deleted)
		standby.inner.Add("late", "v1")
		standby.inner.Add("late", "") // matches v1, and must not erase it
		assert.Equal(g, nil, standby.runningKeys(), "running keys")
		assert.NoError(g, leader.stop())
		g.awaitShares(5*time.Second, []int{1}, standby)
		if standby.live.Has(g.keys[0]) || !standby.live.Has("late") {
			g.Errorf("it runs %v", standby.runningKeys())
		}
		standby.inner.Add("late", "v2")
		if _, causes := g.counts(); causes[lifecycle.CauseReplaced] != 1 {
			g.Errorf("a new version replaced nothing: %v", causes)
		}
	})
}

func TestAKeyRetainedWhileItRestartsIsHandedOverToo(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.joinWith(2, lifecycle.Options{Removal: lifecycle.TrackOnly})
		a.stopTime.Store(int64(time.Second))
		for _, key := range g.keys {
			a.inner.Add(key, "v2")
			a.inner.Remove(key, lifecycle.Deselected)
		}
		time.Sleep(10 * time.Second)
		b := g.join(2)
		g.awaitShares(10*time.Second, []int{1, 1}, a, b)
	})
}

func TestAKeyThatStopsLateResumesBesideOneThatIsStuck(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(2)
		release := a.hang()
		a.stopTime.Store(int64(23 * time.Second))
		b := g.join(2)
		time.Sleep(time.Minute)
		if live := len(a.live.Snapshot()); live != keyCount-1 {
			g.Errorf("%d keys are live, want all but the stuck one", live)
		}
		release()
		g.awaitShares(30*time.Second, []int{1, 1}, a, b)
	})
}

func TestAFailedSourceIsReportedAndResumesNothingWhileAKeyIsStuck(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(1)
		release := a.hang()
		failure := errors.New("broken")
		a.fail <- failure
		time.Sleep(time.Minute)
		assert.Equal(g, 1, len(a.runningKeys()), "running keys")
		assert.Equal(g, 1, len(a.source.Held()), "held shards")
		assert.Equal(g, true, errors.Is(a.lc.Health().SourceErr, failure))
		release()
		<-a.exited
		if err := a.stop(); !errors.Is(err, failure) {
			g.Errorf("Run returned %v", err)
		}
	})
}
