package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/shard"
)

func TestCombinedSourcesShareTheirKeysBetweenReplicas(t *testing.T) {
	t.Parallel()
	type tenant = resolver.Nested[string, string]
	namespace, account, client := accountInNamespace(t, "configmaps")
	grantLeases(t, account, namespace)
	askFor(t, namespace, "east", "east", "team-a team-b team-c team-d kube-system")
	askFor(t, namespace, "west", "west", "team-a team-b team-c team-d")
	askFor(t, namespace, "banned", "banned", "team-d")
	withRole := func(role string) lifecycle.Source[string] {
		return resolver.FromObjects(client.CoreV1().ConfigMaps(namespace), "role="+role, annotatedKeys[*corev1.ConfigMap])
	}
	teams, err := resolver.NamePatterns("team-*")
	must(t, err)
	var replicas []*lifecycle.Lifecycle[tenant]
	for range 2 {
		nested := resolver.Nest(resolver.Static("east", "west"),
			func(s *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
				return resolver.Except(resolver.Filter(withRole(s.Key()), teams), withRole("banned")), nil
			})
		// The keys fall into three of the four shards, so each replica has some, whichever two it gets.
		mine, err := shard.New(account.Config, resolver.New(nested, resolver.Static(tenant{Outer: "home", Inner: "x"})),
			shard.Options{Namespace: namespace, Name: "group", Shards: 4})
		must(t, err)
		replicas = append(replicas, lifecycle.New[tenant](lifecycle.Options{}))
		runLifecycle(t, replicas[len(replicas)-1], mine)
	}
	expect := func(want ...string) {
		t.Helper()
		eventually(t, func() error {
			var got []string
			for i, lc := range replicas {
				keys := lc.Desired()
				if len(keys) == 0 || lc.Health().Elsewhere != len(want)-len(keys) {
					return fmt.Errorf("replica %d has %v: %+v", i, keys, lc.Health())
				}
				for _, key := range keys {
					got = append(got, key.String())
				}
			}
			return differ("keys", want, slices.Sorted(slices.Values(got)))
		})
	}
	expect("east/team-a", "east/team-b", "east/team-c", "home/x", "west/team-a", "west/team-b", "west/team-c")
	askFor(t, namespace, "banned", "banned", "team-a")
	expect("east/team-b", "east/team-c", "east/team-d", "home/x", "west/team-b", "west/team-c", "west/team-d")
}

// It is not parallel, so that other tests cannot starve the renewals.
func TestALeaseConnectionThatDiesInSilenceStopsNoKey(t *testing.T) {
	namespace, account, _ := accountInNamespace(t, "configmaps")
	grantLeases(t, account, namespace)
	relay := newRelay(t)
	mine, err := shard.New(relay.Config(account.Config), resolver.Static("a"), shard.Options{
		Namespace: namespace,
		Name:      "group",
		Shards:    1,
	})
	lc := lifecycle.New[string](lifecycle.Options{})
	var starts atomic.Int32
	must(t, errors.Join(err, lc.Register("app", lifecycle.Funcs[string]{Add: func(context.Context, string) error {
		starts.Add(1)
		return nil
	}})))
	runLifecycle(t, lc, mine)
	eventually(t, func() error { return differ("starts", 1, starts.Load()) })

	relay.Lose()
	expiry := time.Now().Add(15 * time.Second)
	eventually(t, func() error {
		lease, err := shared.Client.CoordinationV1().Leases(namespace).
			Get(t.Context(), "group-shard-0", metav1.GetOptions{})
		must(t, err)
		return differ("renewed after it would have expired", true, lease.Spec.RenewTime.After(expiry))
	})
	status, _ := lc.Status("a")
	must(t, differ("phase", lifecycle.Active, status.Phase))
	must(t, differ("starts", 1, starts.Load()))
}
