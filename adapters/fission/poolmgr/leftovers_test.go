package poolmgr_test

import (
	"testing"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
)

func TestAStartRemovesThePoolAndPodsOfADeletedEnvironmentAndNoNeighbours(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.useStockHost()
		for _, namespace := range []string{"default", "pods"} {
			env := r.env(namespace, "go", 1)
			r.deployment(env, "of-"+namespace)
			r.pod(env, "of-"+namespace, specialized, ready)
			r.Delete("Environment", namespace, "go")
		}
		for _, kind := range []string{"Deployment", "Pod"} {
			r.Store(kind, "pods", "unlabelled",
				"metadata: {labels: {executorType: poolmgr, managed: 'false', environmentUid: x}}")
		}
		fixture.Add(t, r.pools, "default")
		r.expectAfter(0, "Pod", "pods", "of-pods", "unlabelled")
		r.expectAfter(time.Hour, "Deployment", "pods", "of-pods", "unlabelled")
		r.expectAfter(0, "Pod", "pods", "of-pods", "unlabelled")
	})
}

func TestAPoolWhoseEnvironmentTheWatchHasYetToShowStays(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.useStockHost()
		r.Lag("Environment")
		fixture.Add(t, r.pools, "a")
		r.deployment(r.env("a", "go", 1), "of-another-replica")
		r.expectAfter(time.Minute, "Deployment", "a", "of-another-replica")
	})
}

func TestASpecializedPodWhoseEnvironmentTheWatchHasYetToShowStaysUntilThatIsGone(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.useStockHost()
		r.Lag("Environment")
		fixture.Add(t, r.pools, "a")
		env := r.env("a", "go", 1)
		r.pod(env, "specialized", specialized, ready)
		r.pod(env, "warm", warm, ready)
		r.expectAfter(time.Minute, "Pod", "a", "specialized", "warm")

		// The warm pod is left to its ReplicaSet.
		r.Delete("Environment", "a", "go")
		r.expectAfter(time.Minute, "Pod", "a", "warm")
	})
}
