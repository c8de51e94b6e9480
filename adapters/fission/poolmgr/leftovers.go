package poolmgr

import (
	"cmp"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
)

// sweep removes the pools and pods of Environments that were deleted before this run.
func (t *tenant) sweep() error {
	m := t.manager
	deployments, deploymentsErr := m.deployments.List(t.podNamespace)
	pods, podsErr := m.pods.List(t.podNamespace)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !t.isActiveSpecialized(pod) })
	t.sweeper.Check(adapter.Leftovers(m.deployments, deployments...), adapter.Leftovers(m.pods, pods...))
	return errors.Join(deploymentsErr, podsErr)
}

// isOrphan reports whether obj, a pool's Deployment or a specialized pod, is provably the tenant's,
// and environments shows that its Environment is gone. It reports false for a pod that is already
// queued for deletion.
func (t *tenant) isOrphan(environments *informerset.View[string, *fission.Environment], obj metav1.Object) bool {
	if pod, isPod := obj.(*corev1.Pod); isPod && t.isDeleting(pod) {
		return false
	}
	name := obj.GetLabels()[adapter.LabelEnvironmentName]
	uid := obj.GetLabels()[adapter.LabelEnvironmentUID]
	return t.isProvablyOwn(obj) && !adapter.MayExist(environments, t.scope.Key(), name, uid)
}

// removeOrphan queues the deletion of a specialized pod, or of a pool's Deployment.
func (t *tenant) removeOrphan(obj metav1.Object) {
	if pod, isPod := obj.(*corev1.Pod); isPod {
		t.queueDeletion(pod)
		return
	}
	// The Environment is gone, so DeletePool receives a stand-in with what the labels say.
	env := &fission.Environment{}
	env.Namespace = t.scope.Key()
	env.Name = cmp.Or(obj.GetLabels()[adapter.LabelEnvironmentName], obj.GetName())
	env.UID = types.UID(obj.GetLabels()[adapter.LabelEnvironmentUID])
	t.pools.Discard(env)
}
