package shard

import (
	"log/slog"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestARequestThatIsNeverAnsweredIsSentAgain(t *testing.T) {
	inGroup(t, func(g *group) {
		leader, standby := g.join(1), g.join(1)
		for _, m := range []*member{leader, standby} {
			m.cutOff.Store(true)
			time.Sleep(4500 * time.Millisecond)
			m.cutOff.Store(false)
			time.Sleep(time.Minute)
		}
		if starts, _ := g.counts(); starts != keyCount {
			g.Errorf("a lost renewal restarted %d keys", starts-keyCount)
		}
		assert.NoError(g, leader.stop())
		g.awaitShares(5*time.Second, []int{1}, standby)
	})
}

func TestAMemberThatCannotListGetsNoShare(t *testing.T) {
	inGroup(t, func(g *group) {
		a, b := g.join(4), g.join(4)
		g.awaitShares(10*time.Second, []int{2, 2}, a, b)
		b.cannotList.Store(true)
		g.awaitShares(25*time.Second, []int{0, 4}, a, b)
		b.cannotList.Store(false)
		g.awaitShares(15*time.Second, []int{2, 2}, a, b)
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
		g.awaitShares(10*time.Second, []int{2, 2}, a, b)
		b.cutOff.Store(true)
		time.Sleep(3 * time.Second)
		b.conn.Delay(1500 * time.Millisecond) // a round has time for one and a half requests
		b.cutOff.Store(false)
		time.Sleep(time.Minute)
		g.awaitShares(0, []int{0, 4}, a, b)
		b.conn.Delay(0)
		g.awaitShares(15*time.Second, []int{2, 2}, a, b)
	})
}

func TestAnOutagesLogGrowsNoFasterThanTheShards(t *testing.T) {
	logged := map[int]int{}
	for _, shards := range []int{64, 640} {
		inGroup(t, func(g *group) {
			var log sourcetest.Journal
			m := g.joinWith(shards, lifecycle.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			g.awaitShares(time.Minute, []int{shards}, m)
			m.cutOff.Store(true)
			time.Sleep(time.Minute)
			logged[shards] = len(log.TakeText())
		})
	}
	if logged[64] == 0 || logged[640] > 10*logged[64] {
		t.Errorf("bytes by shards: %v", logged)
	}
}
