package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// A soleLeader is the Leader of all replicas, and fails the test if two lead at once.
type soleLeader struct {
	*testing.T
	refusal        error
	leading, terms atomic.Int32
	hang           chan struct{}
}

func (r *soleLeader) Join(string) error { return r.refusal }

func (r *soleLeader) Lead(ctx context.Context, group string) {
	r.terms.Add(1)
	leading := r.leading.Add(1)
	if leading != 1 || group != "app" {
		r.Errorf("a second leader, of %q", group)
	}
	<-ctx.Done()
	<-r.hang
	r.leading.Add(-1)
}

// joinToLead adds a member that is assigned shard 0 in place of first.
func (g *group) joinToLead(first *member) *member {
	for i := 0; ; i++ {
		g.identity = fmt.Sprint("second-", i)
		owners := assign(4, []string{first.source.Identity(), g.identity})
		if owners[0] == g.identity {
			break
		}
	}
	second := g.join(4)
	time.Sleep(time.Minute)
	return second
}

func TestOneReplicaLeadsAndAHungLeaderStopsNoKey(t *testing.T) {
	inGroup(t, func(g *group) {
		r := &soleLeader{T: g.T, hang: make(chan struct{})}
		g.leader = r
		members := []*member{g.join(4)}
		g.awaitShares(time.Minute, []int{4}, members...)
		members = append(members, g.joinToLead(members[0]))
		running := 0
		for _, m := range members {
			running += len(m.runningKeys())
		}
		assert.ErrorContains(g, members[0].lc.Health().SourceErr, "leader")
		assert.Equal(g, keyCount, running)
		assert.Equal(g, 1, r.terms.Load())
		close(r.hang)
		for _, m := range members[:len(members)-1] {
			assert.NoError(g, m.stop())
		}
		g.awaitShares(time.Minute, []int{4}, members[len(members)-1])
		if r.leading.Load() != 1 || r.terms.Load() < 2 {
			g.Errorf("%d lead after %d terms", r.leading.Load(), r.terms.Load())
		}
	})
}

func TestALeaderThatRefusesFailsTheSourceBeforeAnyLease(t *testing.T) {
	inGroup(t, func(g *group) {
		r := &soleLeader{T: g.T, refusal: lifecycle.Permanent(errors.New("no"))}
		g.leader = r
		if err := g.join(4).stop(); !errors.Is(err, r.refusal) || len(g.stored()) > 0 {
			g.Errorf("got %v and %d Leases", err, len(g.stored()))
		}
	})
}

func TestAStuckKeyLeavesTheGroupItsLeader(t *testing.T) {
	inGroup(t, func(g *group) {
		r := &soleLeader{T: g.T, hang: make(chan struct{})}
		release := make(chan struct{})
		close(r.hang)
		defer close(release)
		g.leader = r
		first := g.join(4)
		g.awaitShares(time.Minute, []int{4}, first)
		inFirstShard := slices.IndexFunc(g.keys, func(key string) bool { return first.source.Of(key) == 0 })
		first.hung.Store(g.keys[inFirstShard], release)
		g.joinToLead(first)
		if r.leading.Load() != 1 || first.lc.Health().SourceErr == nil {
			g.Errorf("%d lead, and status says %v", r.leading.Load(), first.lc.Health().SourceErr)
		}
	})
}
