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
	ensured      adapter.Map[*ensuredPool] // It is by the Environment's UID.
	claims       claims

	// strays asks after each specialized pod that a cache may have lost, or never had.
	strays *kit.Queue[string, string]
	// condemned holds each pod from the decision to delete it until it is gone.
	condemned adapter.Map[*corev1.Pod]
	cleanup   *kit.Queue[string, string]
}

func newTenant(m *Manager, scope *lifecycle.Scope[string]) *tenant {
	t := &tenant{manager: m, scope: scope, podNamespace: m.shared.Settings().FunctionNamespaceOf(scope.Key())}
	t.pools = adapter.Mirror[*fission.Environment]{
		Kind:      "environment",
		IsDesired: func(*fission.Environment) bool { return true },
		Ensure:    t.ensurePool,
		Remove:    t.deletePool,
	}
	t.sweeper = adapter.NewSweeper(scope, m.shared.Cluster(), m.shared.Environments(), (*adapter.Watches).Environments)
	t.claims = claims{taken: map[types.UID]*claim{}, waiting: map[string]*list.List{}, lapses: kit.NewQueue(scope, "claim of pod", 1, t.checkLapse)}
	t.strays = kit.NewQueue(scope, "check of pod", 1, t.checkStray)
	t.cleanup = kit.NewQueue(scope, "pod", adapter.Workers, t.deletePod)
	return t
}

func (t *tenant) start(ctx context.Context) error {
	m := t.manager
	// These come first, so that no pod of this run is taken for an earlier one's, and no
	// loss falls between an EnsurePool and the handler.
	err := errors.Join(
		adapter.Follow(ctx, t.scope, m.deployments, t.onDeployment),
		adapter.Follow(ctx, t.scope, m.replicaSets, t.onReplicaSet),
		adapter.Follow(ctx, t.scope, m.pods, t.onPod),
	)
	if err != nil {
		return err
	}
	if err := m.Enter(ctx, t.scope); err != nil {
		return err
	}
	if err := t.pools.Start(ctx, t.scope, m.shared.Environments()); err != nil {
		return err
	}
	return t.sweep()
}

// isOwn reports whether obj is provably the tenant's, even if its Environment is gone.
func (t *tenant) isOwn(obj metav1.Object) bool {
	return adapter.BelongsTo(obj, t.scope.Key(), adapter.LabelEnvironmentNamespace, t.manager.shared.Settings().FunctionNamespace)
}

func (t *tenant) environmentOf(obj metav1.Object) (env *fission.Environment, isFound bool) {
	return adapter.ByUID(t.manager.shared.Environments(), t.scope.Key(), obj.GetLabels()[adapter.LabelEnvironmentUID])
}
