package shard

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/resolver"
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
		member, stored := a.source.opts.memberLease(), g.stored()
		if diff := cmp.Diff([]string{member, "app-shard-0", "app-shard-1"}, slices.Sorted(maps.Keys(stored))); diff != "" {
			g.Fatal(diff)
		}
		for name, role := range map[string]string{member: "member", "app-shard-1": "shard"} {
			lease := stored[name]
			want := []any{
				map[string]string{prefix + "group": "app", prefix + "role": role},
				map[string]string{prefix + "format": "1", prefix + "shards": "2"},
				a.source.Identity(), int32(15),
			}
			if diff := cmp.Diff(want, []any{lease.Labels, lease.Annotations, holderOf(lease), *lease.Spec.LeaseDurationSeconds}); diff != "" {
				g.Errorf("%s:\n%s", name, diff)
			}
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
		after, load, moved := assign(shards, members), map[string]int{}, 0
		for shard, owner := range after {
			if load[owner]++; before != nil && before[shard] != owner {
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

func TestBadOptionsAreNamed(t *testing.T) {
	for text, spoil := range map[string]func(*Options){
		"Options.Namespace":     func(o *Options) { o.Namespace = "" },
		"Options.Name":          func(o *Options) { o.Name = "My App" },
		"Options.Shards":        func(o *Options) { o.Shards = 0 },
		"Options.RetryPeriod":   func(o *Options) { o.RetryPeriod = -1 },
		"Options.RenewDeadline": func(o *Options) { o.RenewDeadline = time.Second },
		"Options.LeaseDuration": func(o *Options) { o.LeaseDuration = 12 * time.Second },
	} {
		opts := Options{Namespace: "system", Name: "app", Shards: 4}
		spoil(&opts)
		if _, err := New(&rest.Config{}, resolver.Static("a"), opts); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error that names %s", err, text)
		}
	}
}
