package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/shard"
)

func annotatedKeys[T metav1.Object](obj T) ([]string, error) {
	return strings.Fields(obj.GetAnnotations()["keys"]), nil
}

func askFor(t *testing.T, namespace, name, role, keys string) {
	t.Helper()
	must(t, shared.Apply(t.Context(), namespace,
		fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, labels: {role: %s}, annotations: {keys: %q}}", name, role, keys)))
}

func grantLeases(t *testing.T, account *testcluster.Account, namespace string) {
	t.Helper()
	_, err := account.Grant(t.Context(), namespace, rbacv1.PolicyRule{
		APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"get", "list", "create", "update", "delete"},
	})
	must(t, err)
}

func TestKeysComeFromObjectsThroughEverySortOfClient(t *testing.T) {
	t.Parallel()
	namespace, account, client := accountInNamespace(t, "configmaps")
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	askFor(t, namespace, "one", "tenant", "a b")
	askFor(t, namespace, "two", "tenant", "b c")
	var all []*lifecycle.Lifecycle[string]
	for _, source := range []lifecycle.Source[string]{
		resolver.FromObjects(client.CoreV1().ConfigMaps(namespace), "role=tenant", annotatedKeys[*corev1.ConfigMap]),
		resolver.FromObjects(dynamic.NewForConfigOrDie(account.Config).Resource(resource).Namespace(namespace), "role=tenant", annotatedKeys[*unstructured.Unstructured]),
		resolver.FromObjects(metadata.NewForConfigOrDie(account.Config).Resource(resource).Namespace(namespace), "role=tenant", annotatedKeys[*metav1.PartialObjectMetadata]),
	} {
		all = append(all, lifecycle.New[string](lifecycle.Options{}))
		runUntilTestEnds(t, all[len(all)-1], source)
	}
	expect := func(trouble string, wanted ...string) {
		t.Helper()
		for _, lc := range all {
			eventually(t, func() error {
				if health := lc.Health(); !health.Ready || !strings.Contains(fmt.Sprint(health.SourceErr), trouble) {
					return fmt.Errorf("want %q in %+v", trouble, health)
				}
				return differ("keys", wanted, slices.Sorted(slices.Values(lc.Desired())))
			})
		}
	}
	expect("<nil>", "a", "b", "c")
	askFor(t, namespace, "one", "tenant", "Bad_Name")
	expect("Bad_Name", "a", "b", "c")
	askFor(t, namespace, "one", "retired", "a")
	expect("<nil>", "b", "c")
}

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
		nested := resolver.Nest(resolver.Static("east", "west"), func(s *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			return resolver.Except(resolver.Filter(withRole(s.Key()), teams), withRole("banned")), nil
		})
		// The keys fall into three of the four shards, so each replica has some, whichever two it gets.
		mine, err := shard.New(account.Config, resolver.New(nested, resolver.Static(tenant{Outer: "home", Inner: "x"})),
			shard.Options{Namespace: namespace, Name: "group", Shards: 4})
		must(t, err)
		replicas = append(replicas, lifecycle.New[tenant](lifecycle.Options{}))
		runUntilTestEnds(t, replicas[len(replicas)-1], mine)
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
	mine, err := shard.New(relay.Config(account.Config), resolver.Static("a"), shard.Options{Namespace: namespace, Name: "group", Shards: 1})
	lc := lifecycle.New[string](lifecycle.Options{})
	var starts atomic.Int32
	must(t, errors.Join(err, lc.Register("app", lifecycle.Funcs[string]{Add: func(context.Context, string) error {
		starts.Add(1)
		return nil
	}})))
	runUntilTestEnds(t, lc, mine)
	eventually(t, func() error { return differ("starts", 1, starts.Load()) })

	relay.Lose()
	expiry := time.Now().Add(15 * time.Second)
	eventually(t, func() error {
		lease, err := shared.Client.CoordinationV1().Leases(namespace).Get(t.Context(), "group-shard-0", metav1.GetOptions{})
		must(t, err)
		return differ("renewed after it would have expired", true, lease.Spec.RenewTime.After(expiry))
	})
	status, _ := lc.Status("a")
	must(t, differ("phase and starts", []any{lifecycle.Active, int32(1)}, []any{status.Phase, starts.Load()}))
}
