package poolmgr

import (
	"context"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
)

func poolOfPod(pod *corev1.Pod) []string {
	return []string{pod.Labels[labelManaged] + " " + pod.Labels[adapter.LabelEnvironmentUID]}
}

// poolRetiredBy gives the Environment that rs selects, if rs is no longer in use.
func poolRetiredBy(rs *appsv1.ReplicaSet) []string {
	if retiredBy(rs) == nil {
		return nil
	}
	return []string{rs.Spec.Selector.MatchLabels[adapter.LabelEnvironmentUID]}
}

// onReplicaSet retires the pods that were specialized from an old version of
// a pool. They have left their ReplicaSet, so nothing else would.
func (t *tenant) onReplicaSet(e informerset.Event[string, *appsv1.ReplicaSet]) {
	if retired := retiredBy(e.Object); retired != nil {
		_ = t.condemnSpecialized(poolRetiredBy(e.Object)[0], retired) // It fails only once the watch has stopped.
	} else if env, isFound := t.environmentOf(e.Object); isFound {
		t.serveClaims(env.Name) // Its pods may have looked retired until now.
	}
}

func (t *tenant) onPod(e informerset.Event[string, *corev1.Pod]) {
	pod := e.Object
	t.followForClaims(e)
	if e.Type == informerset.Deleted {
		t.forget(pod)
		return
	}
	if !t.owns(pod) {
		return
	}
	if pod.DeletionTimestamp != nil {
		t.evict(pod)
		return
	}
	if e.Old != nil && restarts(pod) > restarts(e.Old) {
		t.onRestart(e.Old, pod)
	}
	if t.mayStray(pod) {
		t.watchForStray(pod, e.Initial)
	}
	if !t.isSpecialized(pod) {
		return
	}
	// The pod's event may come after its ReplicaSet's or its Environment's.
	if t.isRetired(pod) {
		t.condemn(pod)
		return
	}
	if !e.Initial {
		t.sweeper.Check(t.leftoverPod(pod))
	}
}

// onRestart deals with a container that has lost the function that it was given.
func (t *tenant) onRestart(old, pod *corev1.Pod) {
	wasCached := t.evict(pod)
	hadFunction := wasCached || t.isSpecialized(old)
	if hadFunction && t.isSpecialized(pod) {
		t.condemn(pod)
	}
}

func (t *tenant) forget(pod *corev1.Pod) {
	t.evict(pod)
	if t.condemned.Get(pod.Name) != nil {
		t.condemned.Delete(pod.Name)
		t.cleanup.Add(pod.Name) // This ends its retries.
	}
}

func (t *tenant) isRetired(pod *corev1.Pod) bool {
	for _, environment := range []string{pod.Labels[adapter.LabelEnvironmentUID], ""} {
		replicaSets, _ := t.manager.replicaSets.ByIndex(t.podNamespace, byPool, environment)
		if slices.ContainsFunc(replicaSets, func(rs *appsv1.ReplicaSet) bool { return retiredBy(rs)(pod) }) {
			return true
		}
	}
	return false
}

// restarts counts those of the runtime, which Fission names after the Environment. In a
// pod that has no such container, it counts those of all.
func restarts(pod *corev1.Pod) (n int32) {
	for _, container := range pod.Status.ContainerStatuses {
		if container.Name != "" && container.Name == pod.Labels[adapter.LabelEnvironmentName] {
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
	if err != nil || selector.Empty() { // The API server admits neither, and both would match wrongly.
		return nil
	}
	return func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) }
}

// condemnSpecialized looks among the pods of one Environment, or for "" among all.
func (t *tenant) condemnSpecialized(environment string, match func(*corev1.Pod) bool) error {
	pods, err := t.manager.pods.ByIndex(t.podNamespace, byPool, "false "+environment)
	if environment == "" {
		pods, err = t.manager.pods.List(t.podNamespace)
	}
	for _, pod := range pods {
		if t.isSpecialized(pod) && match(pod) {
			t.condemn(pod)
		}
	}
	return err
}

func (t *tenant) condemn(pod *corev1.Pod) {
	t.evict(pod)
	if known := t.condemned.Get(pod.Name); known == nil || known.UID != pod.UID {
		t.condemned.Set(pod.Name, pod)
		t.cleanup.Add(pod.Name)
	}
}

func (t *tenant) evict(pod *corev1.Pod) (cached bool) {
	return t.manager.cache.EvictEndpoint(t.scope.Key(), pod.Name)
}

func (t *tenant) deletePod(ctx context.Context, name string) error {
	condemned := t.condemned.Get(name)
	pod, err := adapter.NilIfAbsent(t.pod(name))
	if pod == nil {
		t.condemned.Delete(name)
	}
	if pod == nil || condemned == nil || pod.UID != condemned.UID {
		return err
	}
	defer adapter.ReportIfLong(t.scope, "pod "+name)()
	return t.manager.host.DeletePod(ctx, pod)
}

func (t *tenant) pod(name string) (*corev1.Pod, error) {
	pod, err := t.manager.pods.Get(t.podNamespace, name)
	if err == nil && !t.owns(pod) {
		return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
	}
	return pod, err
}

// owns tells two tenants' pods apart in a function namespace that they share.
func (t *tenant) owns(pod *corev1.Pod) bool {
	if t.isOwn(pod) {
		return true
	}
	_, hasOurEnvironment := t.environmentOf(pod)
	return hasOurEnvironment
}

func (t *tenant) isSpecialized(pod *corev1.Pod) bool {
	return t.owns(pod) && pod.Labels[labelManaged] == "false" && adapter.IsActive(pod)
}
