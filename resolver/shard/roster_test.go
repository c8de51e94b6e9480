package shard

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tenure/tenure/internal/assert"
)

// stranger stores the member Lease of a replica that the test does not run.
func (g *group) stranger(groupName string, shards int) (name string) {
	opts := Options{Name: groupName, Replica: "stranger", Shards: shards}
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: opts.memberLease()},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &opts.Replica, LeaseDurationSeconds: ptr.To[int32](15)},
	}
	opts.stamp(&lease.ObjectMeta, roleMember)
	g.store(lease)
	return lease.Name
}

func TestAnotherGroupInTheNamespaceIsIgnored(t *testing.T) {
	inGroup(t, func(g *group) {
		g.stranger("other-app", 4)
		g.awaitShares(0, []int{4}, g.join(4))
	})
}

func TestAMemberWithAnotherShardCountGetsNoShareAndIsDeletedOnceDead(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(4)
		name := g.stranger("app", 6)
		time.Sleep(10 * time.Second)
		g.awaitShares(0, []int{4}, a)
		time.Sleep(10 * time.Second)
		if g.stored()[name] != nil {
			g.Error("the dead member's Lease was left behind")
		}
	})
}

func TestANewcomerWithAnotherFormatRefusesToRun(t *testing.T) {
	inGroup(t, func(g *group) {
		name := g.stranger("app", 4)
		renew := func(lease *coordinationv1.Lease) { lease.Annotations[annotationFormat] = "2" }
		g.rewrite(name, renew)
		time.Sleep(time.Second) // so that it is the older one
		a := g.join(4)
		g.rewrite(name, renew)
		time.Sleep(3 * time.Second)
		assert.ErrorContains(g, a.stop(), `has Lease format "2"`)
	})
}

func TestAnotherShardCountWaitsForAReplicaThatIsExiting(t *testing.T) {
	inGroup(t, func(g *group) {
		old := g.join(2)
		old.stopTime.Store(int64(24 * time.Second))
		go old.stop() //nolint:errcheck // the test's cleanup waits for it
		time.Sleep(time.Second)
		next := g.join(6)
		time.Sleep(20 * time.Second)
		if g.stored()[old.source.opts.memberLease()] == nil {
			g.Error("the old replica stopped being a member before its keys had stopped")
		}
		g.awaitShares(10*time.Second, []int{6}, next)
	})
}

func TestAReplicaTakesNoShareUntilItsSourceHasSynced(t *testing.T) {
	inGroup(t, func(g *group) {
		a := g.join(2)
		g.unsynced = true
		b := g.join(2)
		time.Sleep(time.Minute)
		g.awaitShares(0, []int{2}, a)
		if b.lc.Health().Ready {
			g.Error("it is ready")
		}
		b.inner.Synced()
		g.awaitShares(10*time.Second, []int{1, 1}, a, b)
	})
}

func TestASourceThatNeverSyncsHoldsUpNoOthersKeys(t *testing.T) {
	inGroup(t, func(g *group) {
		g.unsynced = true
		a := g.join(2)
		g.awaitShares(10*time.Second, []int{2}, a)
		g.unsynced = false
		b := g.join(2)
		time.Sleep(10 * time.Second)
		g.awaitShares(0, []int{0, 2}, a, b)
		if len(a.source.Held()) > 0 || a.lc.Health().Ready {
			g.Errorf("the replica that lacks keys holds %v, and its health is %+v", a.source.Held(), a.lc.Health())
		}
	})
}

func TestAnotherShardCountWaitsForShardsThatOutliveTheirMemberLease(t *testing.T) {
	inGroup(t, func(g *group) {
		old := g.join(2)
		old.stopTime.Store(int64(15 * time.Second))
		old.memberLeaseUnreachable.Store(true)
		next := g.join(6)
		g.awaitShares(45*time.Second, []int{6}, next)
	})
}

func TestANewcomerWithAnotherShardCountRefusesToRun(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Minute} {
		inGroup(t, func(g *group) {
			a := g.join(4)
			time.Sleep(gap)
			b := g.join(6)
			time.Sleep(10 * time.Second)
			assert.ErrorContains(g, b.stop(), "has 4 shards, and this one 6")
			g.awaitShares(0, []int{4}, a)
			if starts, _ := g.counts(); starts != keyCount || b.lc.Health().Ready {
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
		g.awaitShares(25*time.Second, []int{6}, next)
		old.cutOff.Store(false)
		time.Sleep(20 * time.Second)
		assert.ErrorContains(g, old.stop(), "has 6 shards")
		g.awaitShares(0, []int{6}, next)
	})
}
