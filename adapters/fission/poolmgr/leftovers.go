package poolmgr

import (
	"cmp"
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
)

const (
	// shortestPatience lets a host adopt an earlier run's pods, however short their timeout.
	shortestPatience = 5 * time.Second
	// Fission gives a cold start at least leastColdStart, and a little more than it says.
	leastColdStart  = 2 * time.Minute
	coldStartMargin = 30 * time.Second
	// longestTimeout keeps a tenant's number of seconds from overflowing a Duration.
	longestTimeout = 1 << 31
)

type (
	environmentView = informerset.View[string, *fission.Environment]
	leftover        = adapter.Leftover[*fission.Environment]
)

// sweep removes the pools and pods of Environments that were deleted before this run.
func (t *tenant) sweep() error {
	deployments, deploymentsErr := t.manager.deployments.List(t.podNamespace)
	pods, podsErr := t.manager.pods.List(t.podNamespace)
	var leftovers []leftover
	for _, deployment := range deployments {
		leftovers = append(leftovers, t.leftoverPool(deployment))
	}
	for _, pod := range pods {
		if t.isSpecialized(pod) {
			leftovers = append(leftovers, t.leftoverPod(pod))
		}
	}
	t.sweeper.Check(leftovers...)
	return errors.Join(deploymentsErr, podsErr)
}

func (t *tenant) leftoverPool(deployment *appsv1.Deployment) leftover {
	return leftover{
		Object: deployment,
		IsOrphan: func(environments *environmentView) bool {
			return t.hasLostEnvironment(environments, deployment) && adapter.IsLive(t.manager.deployments, deployment)
		},
		Remove: func() {
			env := &fission.Environment{}
			env.Namespace = t.scope.Key()
			env.Name = cmp.Or(deployment.Labels[adapter.LabelEnvironmentName], deployment.Name)
			env.UID = types.UID(deployment.Labels[adapter.LabelEnvironmentUID])
			t.pools.Discard(env)
		},
	}
}

func (t *tenant) leftoverPod(pod *corev1.Pod) leftover {
	return leftover{
		Object: pod,
		IsOrphan: func(environments *environmentView) bool {
			isAlive := t.condemned.Get(pod.Name) == nil && adapter.IsLive(t.manager.pods, pod)
			return isAlive && t.hasLostEnvironment(environments, pod)
		},
		Remove: func() { t.condemn(pod) },
	}
}

func (t *tenant) hasLostEnvironment(environments *environmentView, obj metav1.Object) bool {
	labels := obj.GetLabels()
	return t.isOwn(obj) && !adapter.MayExist(environments, t.scope.Key(), labels[adapter.LabelEnvironmentName], labels[adapter.LabelEnvironmentUID])
}

// mayStray is isSpecialized, but also for a pod that has finished, as nothing else deletes that.
func (t *tenant) mayStray(pod *corev1.Pod) bool {
	return t.owns(pod) && pod.Labels[labelManaged] == "false" && pod.DeletionTimestamp == nil
}

// watchForStray arranges to ask later whether a cache holds a specialized pod. One of this
// run is left to its host, unless there is a cache to ask.
func (t *tenant) watchForStray(pod *corev1.Pod, isOfEarlierRun bool) {
	_, isTracker := t.manager.host.(PodTracker)
	switch {
	case isOfEarlierRun:
		idle, _ := t.timeoutsOf(pod)
		t.strays.AddAfter(pod.Name, idle)
	case isTracker || t.manager.cache.IsUsed(t.scope.Key()):
		t.strays.AddAfter(pod.Name, t.patienceFor(pod))
	}
}

// watchUncached is for the reaper, whose call shows that the Cache is what holds the pods.
func (t *tenant) watchUncached() {
	pods, _ := t.manager.pods.List(t.podNamespace) // It fails only once the watch has stopped.
	for _, pod := range pods {
		if t.mayStray(pod) && !t.isCached(pod) {
			t.strays.AddAfter(pod.Name, t.patienceFor(pod))
		}
	}
}

// patienceFor allows for the cold start that a pod of this run may still be in.
func (t *tenant) patienceFor(pod *corev1.Pod) time.Duration {
	idle, coldStart := t.timeoutsOf(pod)
	return max(idle, coldStart)
}

func (t *tenant) timeoutsOf(pod *corev1.Pod) (idle, coldStart time.Duration) {
	fn, isFound := adapter.ByUID(t.manager.shared.Functions(), t.scope.Key(), pod.Labels[adapter.LabelFunctionUID])
	if !isFound {
		return defaultIdleTimeout, leastColdStart + coldStartMargin
	}
	idle = defaultIdleTimeout
	if fn.Spec.IdleTimeout != nil {
		idle = max(seconds(*fn.Spec.IdleTimeout), shortestPatience)
	}
	coldStart = max(seconds(fn.Spec.InvokeStrategy.ExecutionStrategy.SpecializationTimeout), leastColdStart)
	return idle, coldStart + coldStartMargin
}

func seconds(n int) time.Duration { return min(max(time.Duration(n), 0), longestTimeout) * time.Second }

func (t *tenant) isCached(pod *corev1.Pod) bool {
	return t.manager.cache.Holds(t.scope.Key(), pod.Labels[adapter.LabelFunctionName], pod.Name)
}

func (t *tenant) checkStray(_ context.Context, name string) error {
	pod, err := adapter.NilIfAbsent(t.pod(name))
	if pod == nil || !t.mayStray(pod) {
		return err
	}
	if env, isFound := t.environmentOf(pod); isFound && isInfinite(env) && adapter.IsActive(pod) {
		return nil // Its pod is never reaped.
	}
	tracker, isTracker := t.manager.host.(PodTracker)
	if t.isCached(pod) || isTracker && tracker.Tracks(pod) {
		t.strays.AddAfter(name, t.patienceFor(pod)) // The cache may yet drop it.
		return nil
	}
	t.condemn(pod)
	return nil
}
