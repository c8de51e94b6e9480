package shard

import (
	"context"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tenure/tenure/internal/assert"
)

const firstShard = "app-shard-0"

func (g *group) expectHolder(want string) {
	g.Helper()
	assert.Equal(g, want, holderOf(g.stored()[firstShard]), "the holder")
}

func TestKeysStopAtTheFirstSightOfAnotherHolder(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(1)
		g.rewrite(firstShard, func(lease *coordinationv1.Lease) { lease.Spec.HolderIdentity = ptr.To("other") })
		time.Sleep(a.source.opts.RetryPeriod)
		assert.Equal(g, nil, a.runningKeys(), "running keys")
	})
}

func TestAStandbyThatExitsLeavesTheLeaseAlone(t *testing.T) {
	inGroup(t, func(g *group) {
		leader, standby := g.join(1), g.join(1)
		assert.NoError(g, standby.stop())
		g.expectHolder(leader.source.Identity())
	})
}

func TestALeaseIsNotReleasedWhileAKeyOfAnEarlierTermRuns(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(1)
		release := a.hang()
		defer release()
		g.shardsUnreachable.Store(true)
		time.Sleep(15 * time.Second) // the term is lost, and the next one campaigns
		g.shardsUnreachable.Store(false)
		_ = a.stop() // it names the stuck key
		g.expectHolder(a.source.Identity())
	})
}

// lateRenewal lands a write between the first read and what follows it.
type lateRenewal struct {
	leaseClient
	group  *group
	landed bool
}

func (l *lateRenewal) Get(ctx context.Context, name string, opts metav1.GetOptions) (*coordinationv1.Lease, error) {
	lease, err := l.leaseClient.Get(ctx, name, opts)
	if !l.landed {
		l.landed = true
		l.group.rewrite(name, func(*coordinationv1.Lease) {})
	}
	return lease, err
}

func TestAReleaseOutlastsARenewalThatLandsLate(t *testing.T) {
	inGroup(t, func(g *group) {
		g.store(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: firstShard},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: ptr.To("a")},
		})
		opts := Options{Replica: "a", RenewDeadline: time.Minute}
		leases := &lateRenewal{leaseClient: g.server.Connect().Leases("system"), group: g}
		lock := &leaseLock{name: firstShard, roster: &roster{opts: opts, leases: leases}}
		lock.release(g.Context())
		g.expectHolder("")
	})
}

func TestOnlyOneOfTheStandbysThatSawALeaseExpireTakesIt(t *testing.T) {
	inGroup(t, func(g *group) {
		leader, b, c := g.join(1), g.join(1), g.join(1)
		leader.cutOff.Store(true)
		g.shardsUnreachable.Store(true)
		time.Sleep(30 * time.Second)
		b.cannotList.Store(true) // both go on believing that it has expired
		c.cannotList.Store(true)
		g.shardsUnreachable.Store(false)
		time.Sleep(9500 * time.Millisecond)
		if starts, _ := g.counts(); starts != 2*keyCount {
			g.Errorf("%d starts, want the leader's and one successor's", starts)
		}
	})
}

// The member Lease stays in reach, or its lapse would stop the keys too.
func TestARenewalCountsFromWhenItWasSent(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(1)
		a.lag.Store(int64(4 * time.Second))
		time.Sleep(3 * time.Second) // the last renewal was sent a second ago
		g.shardsUnreachable.Store(true)
		a.cutOff.Store(false)
		time.Sleep(11*time.Second - time.Millisecond)
		g.awaitShares(0, []int{1}, a)
		time.Sleep(time.Millisecond)
		assert.Equal(g, nil, a.runningKeys(), "running keys")
	})
}
