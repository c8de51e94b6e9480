package poolmgr

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
)

// retiredPoolIndexOf is the ReplicaSets' index function for byPool. It files only those that are
// retired, under the UID of their Environment.
func retiredPoolIndexOf(rs *appsv1.ReplicaSet) []string {
	if retiredBy(rs) == nil {
		return nil
	}
	return []string{selectedEnvironment(rs)}
}

// selectedEnvironment returns the Environment's UID in rs's selector, or "" if that has none.
func selectedEnvironment(rs *appsv1.ReplicaSet) string {
	return rs.Spec.Selector.MatchLabels[adapter.LabelEnvironmentUID]
}

// onReplicaSet deletes the pods that were specialized from an old version of a pool. They have
// left their ReplicaSet, so nothing else would.
func (t *tenant) onReplicaSet(e informerset.Event[string, *appsv1.ReplicaSet]) {
	if isRetired := retiredBy(e.Object); isRetired != nil {
		// The lookup of the pods fails only once the watch has stopped.
		_ = t.deleteSpecializedPods(selectedEnvironment(e.Object), isRetired)
		return
	}
	if env, isFound := t.environmentOf(e.Object); isFound {
		// If the ReplicaSet was retired until now, its warm pods can be claimed again.
		t.serveClaims(env.Name)
	}
}

// isRetired reports whether pod came from a ReplicaSet that is retired, which means scaled to zero.
// A ReplicaSet whose selector names no Environment is filed under "".
func (t *tenant) isRetired(pod *corev1.Pod) bool {
	for _, environment := range []string{pod.Labels[adapter.LabelEnvironmentUID], ""} {
		replicaSets, _ := t.manager.replicaSets.ByIndex(t.podNamespace, byPool, environment)
		if slices.ContainsFunc(replicaSets, func(rs *appsv1.ReplicaSet) bool { return retiredBy(rs)(pod) }) {
			return true
		}
	}
	return false
}

// retiredBy returns a test for the pods that came from rs, whether they are warm or specialized. It
// returns nil unless rs is scaled to zero.
func retiredBy(rs *appsv1.ReplicaSet) func(*corev1.Pod) bool {
	if rs.Spec.Replicas == nil || *rs.Spec.Replicas != 0 || rs.Spec.Selector == nil {
		return nil
	}
	specialized := *rs.Spec.Selector
	specialized.MatchLabels = maps.Clone(specialized.MatchLabels)
	delete(specialized.MatchLabels, labelManaged)
	selector, err := metav1.LabelSelectorAsSelector(&specialized)
	// The API server admits neither an invalid selector nor an empty one, which would match every
	// pod.
	if err != nil || selector.Empty() {
		return nil
	}
	return func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) }
}
