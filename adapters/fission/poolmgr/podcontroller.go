package poolmgr

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A podController is Fission's PoolPodController for one run of one namespace.
type podController struct {
	manager      *Manager
	scope        *lifecycle.Scope[string]
	podNamespace string
	cleanup      *kit.Queue[string, string]
	// condemned holds each pod from the decision to delete it until it is gone.
	condemned adapter.Map[*corev1.Pod]
	// deleted holds the UIDs of the Environments that this run saw go. Absence from
	// the cache would not do: it may be behind, or the Environment malformed.
	deleted adapter.Map[bool]
	claims  claims
}

func newPodController(m *Manager, scope *lifecycle.Scope[string]) *podController {
	c := &podController{manager: m, scope: scope, podNamespace: m.shared.Settings().FunctionNamespaceOf(scope.Key())}
	c.claims.taken = map[types.UID]bool{}
	c.cleanup = kit.NewQueue(scope, "pod", adapter.Workers, c.deletePod)
	return c
}

func (c *podController) start(ctx context.Context) error {
	m := c.manager
	pools := &adapter.Mirror[*fission.Environment]{
		Kind:   "environment",
		Wanted: func(*fission.Environment) bool { return true },
		Ensure: c.ensurePool,
		Remove: c.deletePool,
	}
	return errors.Join(
		pools.Start(ctx, c.scope, m.shared.Environments()),
		adapter.Follow(ctx, c.scope, m.replicaSets, c.onReplicaSet),
		adapter.Follow(ctx, c.scope, m.pods, c.onPod),
	)
}

func (c *podController) ensurePool(ctx context.Context, env *fission.Environment) error {
	pool := c.manager.poolOf(env)
	if pool.Size < 0 {
		return lifecycle.Permanent(fmt.Errorf("poolsize %d is negative", pool.Size))
	}
	return c.manager.host.EnsurePool(ctx, pool)
}

func (c *podController) deletePool(ctx context.Context, env *fission.Environment) error {
	c.claims.drop("") // those who wait for its pods give up
	err := c.manager.host.DeletePool(ctx, c.manager.poolOf(env))
	c.deleted.Set(string(env.UID), env.UID != "")
	return errors.Join(err, c.condemnSpecialized(string(env.UID), func(pod *corev1.Pod) bool { return isFrom(pod, env) }))
}

// onReplicaSet retires the pods that were specialized from an old version of
// a pool. They have left their ReplicaSet, so nothing else would.
func (c *podController) onReplicaSet(e informerset.Event[string, *appsv1.ReplicaSet]) {
	if retired := retiredBy(e.Object); retired != nil {
		_ = c.condemnSpecialized(poolRetiredBy(e.Object)[0], retired) // fails only once the watch has stopped
	}
}

func (c *podController) onPod(e informerset.Event[string, *corev1.Pod]) {
	pod := e.Object
	if e.Type == informerset.Deleted || pod.Labels[labelManaged] != "true" {
		c.claims.drop(pod.UID)
	} else if adapter.IsReady(pod) {
		c.claims.drop("")
	}
	// A container that restarts has lost the function that it was given.
	if e.Old != nil && restarts(pod) > restarts(e.Old) && c.owns(pod) {
		if cached := c.evict(pod); c.isSpecialized(pod) && (cached || c.isSpecialized(e.Old)) {
			c.condemn(pod)
		}
	}
	if e.Type == informerset.Deleted {
		c.evict(pod)
		if c.condemned.Get(pod.Name) != nil {
			c.condemned.Delete(pod.Name)
			c.cleanup.Add(pod.Name) // ends its retries
		}
		return
	}
	if !c.isSpecialized(pod) {
		return
	}
	// The pod's news may come after its Environment's or its ReplicaSet's.
	if c.deleted.Get(pod.Labels[labelEnvironmentUID]) {
		c.condemn(pod)
		return
	}
	for _, environment := range []string{pod.Labels[labelEnvironmentUID], ""} {
		replicaSets, _ := c.manager.replicaSets.ByIndex(c.podNamespace, byPool, environment)
		if slices.ContainsFunc(replicaSets, func(rs *appsv1.ReplicaSet) bool { return retiredBy(rs)(pod) }) {
			c.condemn(pod)
		}
	}
}

// restarts counts those of the runtime, which Fission names after the Environment. In a
// pod that has no such container, it counts those of all.
func restarts(pod *corev1.Pod) (n int32) {
	for _, container := range pod.Status.ContainerStatuses {
		if container.Name != "" && container.Name == pod.Labels[labelEnvironmentName] {
			return container.RestartCount
		}
		n += container.RestartCount
	}
	return n
}

// retiredBy returns a test for the pods that came from rs, or nil if rs is in use.
func retiredBy(rs *appsv1.ReplicaSet) func(*corev1.Pod) bool {
	if rs.Spec.Replicas == nil || *rs.Spec.Replicas != 0 || rs.Spec.Selector == nil {
		return nil
	}
	specialized := *rs.Spec.Selector
	specialized.MatchLabels = maps.Clone(specialized.MatchLabels)
	delete(specialized.MatchLabels, labelManaged)
	selector, err := metav1.LabelSelectorAsSelector(&specialized)
	if err != nil || selector.Empty() { // the API server admits neither; both would match wrongly
		return nil
	}
	return func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) }
}

// condemnSpecialized looks among the pods of one Environment, or for "" among all.
func (c *podController) condemnSpecialized(environment string, match func(*corev1.Pod) bool) error {
	pods, err := c.manager.pods.ByIndex(c.podNamespace, byPool, "false "+environment)
	if environment == "" {
		pods, err = c.manager.pods.List(c.podNamespace)
	}
	for _, pod := range pods {
		if c.isSpecialized(pod) && match(pod) {
			c.condemn(pod)
		}
	}
	return err
}

func (c *podController) condemn(pod *corev1.Pod) {
	c.evict(pod)
	if known := c.condemned.Get(pod.Name); known == nil || known.UID != pod.UID {
		c.condemned.Set(pod.Name, pod)
		c.cleanup.Add(pod.Name)
	}
}

func (c *podController) evict(pod *corev1.Pod) (cached bool) {
	return c.manager.cache.EvictEndpoint(c.scope.Key(), pod.Name)
}

func (c *podController) deletePod(ctx context.Context, name string) error {
	condemned := c.condemned.Get(name)
	pod, err := adapter.NilIfAbsent(c.pod(name))
	if pod == nil {
		c.condemned.Delete(name)
	}
	if pod == nil || condemned == nil || pod.UID != condemned.UID {
		return err
	}
	return c.manager.host.DeletePod(ctx, pod)
}

func (c *podController) pod(name string) (*corev1.Pod, error) {
	pod, err := c.manager.pods.Get(c.podNamespace, name)
	if err == nil && !c.owns(pod) {
		return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
	}
	return pod, err
}

// owns tells two tenants' pods apart in a function namespace that they share.
func (c *podController) owns(pod *corev1.Pod) bool {
	owner, labelled := pod.Labels[labelEnvironmentNamespace]
	return !labelled || owner == c.scope.Key()
}

func (c *podController) isSpecialized(pod *corev1.Pod) bool {
	return c.owns(pod) && pod.Labels[labelManaged] == "false" && adapter.IsActive(pod)
}
