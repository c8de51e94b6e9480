package shard

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// hang keeps the first key of each shard from stopping until release is called.
func (m *member) hang() (release func()) {
	released, done := make(chan struct{}), map[int]bool{}
	for _, key := range m.keys {
		if shard := m.source.Of(key); !done[shard] {
			done[shard] = true
			m.hung.Store(key, released)
		}
	}
	return func() { close(released) }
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
		g.within(10*time.Second, []int{1, 1}, a, b)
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
		g.within(30*time.Second, []int{1, 1}, a, b)
	})
}

func TestARequestThatIsNeverAnsweredIsSentAgain(t *testing.T) {
	inGroup(t, func(g *group) {
		leader, standby := g.join(1), g.join(1)
		for _, m := range []*member{leader, standby} {
			m.cutOff.Store(true)
			time.Sleep(4500 * time.Millisecond)
			m.cutOff.Store(false)
			time.Sleep(time.Minute)
		}
		if starts, _ := g.tally(); starts != keyCount {
			g.Errorf("a lost renewal restarted %d keys", starts-keyCount)
		}
		if err := leader.stop(); err != nil {
			g.Fatal(err)
		}
		g.within(5*time.Second, []int{1}, standby)
	})
}

func TestAMemberThatCannotListGetsNoShare(t *testing.T) {
	inGroup(t, func(g *group) {
		a, b := g.join(4), g.join(4)
		g.within(10*time.Second, []int{2, 2}, a, b)
		b.cannotList.Store(true)
		g.within(25*time.Second, []int{0, 4}, a, b)
		b.cannotList.Store(false)
		g.within(15*time.Second, []int{2, 2}, a, b)
	})
}

func TestAFailedSourceIsReportedAndResumesNothingWhileAKeyIsStuck(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(1)
		release, failure := a.hang(), errors.New("broken")
		a.fail <- failure
		time.Sleep(time.Minute)
		if running, err := a.runningKeys(), a.lc.Health().SourceErr; len(running) != 1 || !errors.Is(err, failure) || len(a.source.Held()) != 1 {
			g.Errorf("it runs %v, holds %v and reports %v", running, a.source.Held(), err)
		}
		release()
		<-a.exited
		if err := a.stop(); !errors.Is(err, failure) {
			g.Errorf("Run returned %v", err)
		}
	})
}

func TestAReplicaThatLosesTouchBeforeItsFirstWinIsNotReady(t *testing.T) {
	inGroup(t, func(g *group) {
		g.shardsUnreachable.Store(true)
		a := g.join(2)
		a.cutOff.Store(true)
		time.Sleep(time.Minute)
		if health := a.lc.Health(); health.Ready {
			g.Errorf("health is %+v", health)
		}
	})
}

func TestAMemberWhoseRenewalsLandButAreAnsweredTooLateGetsNoShare(t *testing.T) {
	inGroup(t, func(g *group) {
		a, b := g.join(4), g.join(4)
		g.within(10*time.Second, []int{2, 2}, a, b)
		b.cutOff.Store(true)
		time.Sleep(3 * time.Second)
		b.conn.Delay(1500 * time.Millisecond) // a round has time for one and a half requests
		b.cutOff.Store(false)
		time.Sleep(time.Minute)
		g.within(0, []int{0, 4}, a, b)
		b.conn.Delay(0)
		g.within(15*time.Second, []int{2, 2}, a, b)
	})
}

func TestAnotherShardCountWaitsForShardsThatOutliveTheirMemberLease(t *testing.T) {
	inGroup(t, func(g *group) {
		old := g.join(2)
		old.stopTime.Store(int64(15 * time.Second))
		old.lapsed.Store(true)
		next := g.join(6)
		g.within(45*time.Second, []int{6}, next)
	})
}

type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

func TestAnOutagesLogGrowsNoFasterThanTheShards(t *testing.T) {
	logged := map[int]int64{}
	for _, shards := range []int{64, 640} {
		inGroup(t, func(g *group) {
			var log byteCounter
			m := g.joinWith(shards, lifecycle.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			g.within(time.Minute, []int{shards}, m)
			m.cutOff.Store(true)
			time.Sleep(time.Minute)
			logged[shards] = log.Load()
		})
	}
	if logged[64] == 0 || logged[640] > 10*logged[64] {
		t.Errorf("bytes by shards: %v", logged)
	}
}
