package poolmgr

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
)

// poolIndexOf is the pods' index function for byPool.
func poolIndexOf(pod *corev1.Pod) []string {
	return []string{poolIndexValue(pod.Labels[labelManaged], pod.Labels[adapter.LabelEnvironmentUID])}
}

// poolIndexValue returns the value in byPool for an Environment's warm pods if managed is "true",
// and for its specialized pods if it is "false".
func poolIndexValue(managed, environmentUID string) string { return managed + " " + environmentUID }

// onPod keeps the claims and the Cache in step with a pod, and deletes the pod if it is specialized
// and can no longer serve.
func (t *tenant) onPod(e informerset.Event[string, *corev1.Pod]) {
	pod := e.Object
	t.updateClaims(e)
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
	if t.isSpecialized(pod) {
		t.scheduleCacheCheck(pod, e.Initial)
	}
	if !t.isActiveSpecialized(pod) {
		return
	}
	// The pod's event may come after that of its ReplicaSet or its Environment, so both are checked
	// here too.
	if t.isRetired(pod) {
		t.queueDeletion(pod)
		return
	}
	if !e.Initial {
		t.sweeper.Check(adapter.Leftovers(t.manager.pods, pod))
	}
}

// onRestart evicts a pod whose runtime has restarted. If the pod had been specialized before the
// restart, it has lost its function, and is deleted too.
func (t *tenant) onRestart(old, pod *corev1.Pod) {
	wasCached := t.evict(pod)
	hadFunction := wasCached || t.isActiveSpecialized(old)
	if hadFunction && t.isActiveSpecialized(pod) {
		t.queueDeletion(pod)
	}
}

// forget drops what the tenant knows of a pod that has been deleted.
func (t *tenant) forget(pod *corev1.Pod) {
	t.evict(pod)
	if t.isDeleting(pod) {
		t.deleting.Delete(pod.Name)
		// The handler now finds nothing to do, which ends its retries and clears its error.
		t.deletions.Add(pod.Name)
	}
}

// restarts returns the restart count of the runtime's container, which Fission names after the
// Environment. For a pod that has no such container, it returns the sum for all containers.
func restarts(pod *corev1.Pod) (n int32) {
	for _, container := range pod.Status.ContainerStatuses {
		if container.Name != "" && container.Name == pod.Labels[adapter.LabelEnvironmentName] {
			return container.RestartCount
		}
		n += container.RestartCount
	}
	return n
}

// deleteSpecializedPods queues the deletion of the active specialized pods that match. It looks
// among the pods of one Environment, or among all if environmentUID is empty.
func (t *tenant) deleteSpecializedPods(environmentUID string, match func(*corev1.Pod) bool) error {
	var pods []*corev1.Pod
	var err error
	if environmentUID == "" {
		pods, err = t.manager.pods.List(t.podNamespace)
	} else {
		pods, err = t.manager.pods.ByIndex(t.podNamespace, byPool, poolIndexValue("false", environmentUID))
	}
	for _, pod := range pods {
		if t.isActiveSpecialized(pod) && match(pod) {
			t.queueDeletion(pod)
		}
	}
	return err
}

// isDeleting reports whether a pod with pod's name has been queued for deletion.
func (t *tenant) isDeleting(pod *corev1.Pod) bool { return t.deleting.Get(pod.Name) != nil }

// queueDeletion evicts pod from the Cache at once, and queues one DeletePod for it.
func (t *tenant) queueDeletion(pod *corev1.Pod) {
	t.evict(pod)
	if known := t.deleting.Get(pod.Name); known == nil || known.UID != pod.UID {
		t.deleting.Set(pod.Name, pod)
		t.deletions.Add(pod.Name)
	}
}

// evict drops pod from the Cache, and reports whether it was there.
func (t *tenant) evict(pod *corev1.Pod) (cached bool) {
	return t.manager.cache.EvictEndpoint(t.scope.Key(), pod.Name)
}

// deletePod is the handler of deletions. It calls the host unless the pod that was queued has gone.
func (t *tenant) deletePod(ctx context.Context, name string) error {
	queued := t.deleting.Get(name)
	pod, err := adapter.NilIfAbsent(t.pod(name))
	if pod == nil {
		t.deleting.Delete(name)
		return err
	}
	if queued == nil || pod.UID != queued.UID {
		return err
	}
	returned := adapter.ReportIfLong(t.scope, "pod "+name)
	defer returned()
	return t.manager.host.DeletePod(ctx, pod)
}

// pod returns the named pod, or a NotFound if that does not exist or is another tenant's.
func (t *tenant) pod(name string) (*corev1.Pod, error) {
	pod, err := t.manager.pods.Get(t.podNamespace, name)
	if err == nil && !t.owns(pod) {
		return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
	}
	return pod, err
}

// owns reports whether pod is the tenant's, by its labels or because its Environment is. Two
// tenants may share a function namespace.
func (t *tenant) owns(pod *corev1.Pod) bool {
	if t.isProvablyOwn(pod) {
		return true
	}
	_, hasOurEnvironment := t.environmentOf(pod)
	return hasOurEnvironment
}

// isSpecialized reports whether pod is a specialized pod of the tenant's that is not being deleted.
// It may have finished, and nothing but this adapter deletes it then.
func (t *tenant) isSpecialized(pod *corev1.Pod) bool {
	return t.owns(pod) && pod.Labels[labelManaged] == "false" && pod.DeletionTimestamp == nil
}

// isActiveSpecialized is isSpecialized for a pod that has not finished.
func (t *tenant) isActiveSpecialized(pod *corev1.Pod) bool {
	return t.isSpecialized(pod) && adapter.IsActive(pod)
}
