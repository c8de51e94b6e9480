package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A referee is the Leader of all replicas, and fails the test if two lead at once.
type referee struct {
	*testing.T
	refusal        error
	leading, terms atomic.Int32
	hang           chan struct{}
}

func (r *referee) Join(string) error { return r.refusal }

func (r *referee) Lead(ctx context.Context, group string) {
	if r.terms.Add(1); r.leading.Add(1) != 1 || group != "app" {
		r.Errorf("a second leader, of %q", group)
	}
	<-ctx.Done()
	<-r.hang
	r.leading.Add(-1)
}

// joinToLead adds a member that is assigned shard 0 in place of first.
func (g *group) joinToLead(first *member) *member {
	for i := 0; g.identity == "" || assign(4, []string{first.source.Identity(), g.identity})[0] != g.identity; i++ {
		g.identity = fmt.Sprint("second-", i)
	}
	defer time.Sleep(time.Minute)
	return g.join(4)
}

func TestOneReplicaLeadsAndAHungLeaderStopsNoKey(t *testing.T) {
	inGroup(t, func(g *group) {
		r := &referee{T: g.T, hang: make(chan struct{})}
		g.leader = r
		members := []*member{g.join(4)}
		g.within(time.Minute, []int{4}, members...)
		members = append(members, g.joinToLead(members[0]))
		running := 0
		for _, m := range members {
			running += len(m.runningKeys())
		}
		if err := members[0].lc.Health().SourceErr; !strings.Contains(fmt.Sprint(err), "leader") || running != keyCount || r.terms.Load() != 1 {
			g.Errorf("%d keys run after %d terms, and status says %v", running, r.terms.Load(), err)
		}
		close(r.hang)
		for _, m := range members[:len(members)-1] {
			if err := m.stop(); err != nil {
				g.Error(err)
			}
		}
		g.within(time.Minute, []int{4}, members[len(members)-1])
		if r.leading.Load() != 1 || r.terms.Load() < 2 {
			g.Errorf("%d lead after %d terms", r.leading.Load(), r.terms.Load())
		}
	})
}

func TestALeaderThatRefusesFailsTheSourceBeforeAnyLease(t *testing.T) {
	inGroup(t, func(g *group) {
		r := &referee{T: g.T, refusal: lifecycle.Permanent(errors.New("no"))}
		g.leader = r
		if err := g.join(4).stop(); !errors.Is(err, r.refusal) || len(g.stored()) > 0 {
			g.Errorf("got %v and %d Leases", err, len(g.stored()))
		}
	})
}

func TestAStuckKeyLeavesTheGroupItsLeader(t *testing.T) {
	inGroup(t, func(g *group) {
		r, release := &referee{T: g.T, hang: make(chan struct{})}, make(chan struct{})
		close(r.hang)
		defer close(release)
		g.leader = r
		first := g.join(4)
		g.within(time.Minute, []int{4}, first)
		first.hung.Store(g.keys[slices.IndexFunc(g.keys, func(key string) bool { return first.source.Of(key) == 0 })], release)
		g.joinToLead(first)
		if r.leading.Load() != 1 || first.lc.Health().SourceErr == nil {
			g.Errorf("%d lead, and status says %v", r.leading.Load(), first.lc.Health().SourceErr)
		}
	})
}
