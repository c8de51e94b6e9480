package shard

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
)

// The values in the next two tests are format 1. Replicas of different releases
// rely on them, so a change that fails here needs a new format, not new values.

func TestFormat1HashesArePinned(t *testing.T) {
	for key, want := range map[string]int{"default": 149, "tenant-1": 230, "tenant-2": 476} {
		if got := newGate[string](1000).shardOf(key); got != want {
			t.Errorf("%s is in shard %d, want %d", key, got, want)
		}
	}
	type tenant struct{ cluster, namespace string }
	if got := newGate[tenant](1000).shardOf(tenant{"east", "blue"}); got != 594 {
		t.Errorf("a struct key is in shard %d", got)
	}
	if got := (Options{Name: "app", Replica: "host_1"}).memberLease(); got != "app-member-c5afae8293fe903f" {
		t.Errorf("the member Lease is %s", got)
	}
	for _, members := range [][]string{{"a", "b", "c"}, {"c", "a", "b"}} {
		if got := strings.Join(assign(8, members), ""); got != "acbacbab" {
			t.Errorf("%v get %s", members, got)
		}
	}
}

func TestFormat1LeasesArePinned(t *testing.T) {
	inGroup(t, func(g *group) {
		const prefix = "tenure.github.io/tenure-"
		a := g.join(2)
		member := a.source.opts.memberLease()
		stored := g.stored()
		assert.Equal(g, []string{member, "app-shard-0", "app-shard-1"}, slices.Sorted(maps.Keys(stored)))
		for name, role := range map[string]string{member: "member", "app-shard-1": "shard"} {
			lease := stored[name]
			assert.Equal(g, map[string]string{prefix + "group": "app", prefix + "role": role}, lease.Labels, name)
			assert.Equal(g, map[string]string{prefix + "format": "1", prefix + "shards": "2"}, lease.Annotations, name)
			assert.Equal(g, a.source.Identity(), holderOf(lease), name)
			assert.Equal(g, 15, *lease.Spec.LeaseDurationSeconds, name)
		}
		a.stopTime.Store(int64(2 * time.Second))
		go a.stop() //nolint:errcheck // the test's cleanup waits for it
		time.Sleep(time.Second)
		if got := g.stored()[member].Annotations[prefix+"leaving"]; got != "true" {
			g.Errorf("a member that is shutting down has leaving=%q", got)
		}
	})
}

func TestSharesAreEqualAndAJoinMovesFew(t *testing.T) {
	const shards = 128
	var members, before []string
	for n := 1; n <= 20; n++ {
		members = append(members, fmt.Sprint("replica-", n))
		after := assign(shards, members)
		load := map[string]int{}
		moved := 0
		for shard, owner := range after {
			load[owner]++
			if before != nil && before[shard] != owner {
				moved++
			}
		}
		if loads := slices.Sorted(maps.Values(load)); len(loads) != n || loads[n-1]-loads[0] > 1 || load[""] > 0 {
			t.Errorf("%d members hold %v", n, load)
		}
		// The newcomer's share must move. The cap displaces some more.
		if moved > shards/n+shards/8 {
			t.Errorf("member %d moved %d shards", n, moved)
		}
		before = after
	}
}
