package poolmgr

import (
	"container/list"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A tenant is Fission's PoolPodController for one run of one namespace.
type tenant struct {
	manager      *Manager
	scope        *lifecycle.Scope[string]
	podNamespace string
	pools        adapter.Mirror[*fission.Environment]
	sweeper      *adapter.Sweeper[*fission.Environment]
	// ensured holds the last EnsurePool of each Environment, by the Environment's UID.
	ensured adapter.Map[*ensuredPool]
	claims  claims

	// cacheChecks checks each specialized pod that a cache may have lost, or never had.
	cacheChecks *kit.Queue[string, string]
	// deleting holds each pod, by name, from the decision to delete it until it is gone.
	deleting adapter.Map[*corev1.Pod]
	// deletions calls DeletePod for the pods in deleting.
	deletions *kit.Queue[string, string]
}

func newTenant(m *Manager, scope *lifecycle.Scope[string]) *tenant {
	t := &tenant{manager: m, scope: scope, podNamespace: m.shared.Settings().FunctionNamespaceOf(scope.Key())}
	t.pools = adapter.Mirror[*fission.Environment]{
		Kind:      "environment",
		IsDesired: func(*fission.Environment) bool { return true },
		Ensure:    t.ensurePool,
		Remove:    t.deletePool,
	}
	t.sweeper = adapter.NewSweeper(scope, adapter.SweeperConfig[*fission.Environment]{
		Cluster:       adapter.PrivateOf(m.shared).Cluster,
		Owners:        m.shared.Environments(),
		DeclareOwners: (*adapter.Watches).Environments,
		IsOrphan:      t.isOrphan,
		Remove:        t.removeOrphan,
	})
	t.claims = claims{
		expiries: kit.NewQueue(scope, "claim of pod", 1, t.checkExpiry),
		taken:    map[types.UID]*claim{},
		waiting:  map[string]*list.List{},
	}
	t.cacheChecks = kit.NewQueue(scope, "check of pod", 1, t.deleteIfUncached)
	t.deletions = kit.NewQueue(scope, "pod", adapter.Workers, t.deletePod)
	return t
}

func (t *tenant) start(ctx context.Context) error {
	m := t.manager
	// The handlers are attached before requests are served, so that no pod of this run is taken for
	// an earlier run's. They also precede the first EnsurePool, so that no deletion of a Deployment
	// is missed.
	err := errors.Join(
		adapter.Follow(ctx, t.scope, m.deployments, t.onDeployment),
		adapter.Follow(ctx, t.scope, m.replicaSets, t.onReplicaSet),
		adapter.Follow(ctx, t.scope, m.pods, t.onPod),
	)
	if err != nil {
		return err
	}
	if err := m.MarkRunning(ctx, t.scope); err != nil {
		return err
	}
	if err := t.pools.Start(ctx, t.scope, m.shared.Environments()); err != nil {
		return err
	}
	return t.sweep()
}

// isProvablyOwn reports whether obj is provably the tenant's, even if its Environment is gone.
func (t *tenant) isProvablyOwn(obj metav1.Object) bool {
	mapped := t.manager.shared.Settings().FunctionNamespace
	return adapter.BelongsTo(obj, t.scope.Key(), adapter.LabelEnvironmentNamespace, mapped)
}

// environmentOf returns the tenant's Environment whose UID is in obj's labels.
func (t *tenant) environmentOf(obj metav1.Object) (env *fission.Environment, isFound bool) {
	return adapter.ByUID(t.manager.shared.Environments(), t.scope.Key(), obj.GetLabels()[adapter.LabelEnvironmentUID])
}
