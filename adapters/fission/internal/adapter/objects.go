package adapter

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/internal/keys"
)

// ByEnvironment is the index of the shared Functions by the name of their Environment.
const ByEnvironment = "tenure/environment"

// IsActive reports whether pod has neither finished nor been told to.
func IsActive(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// IsReady reports whether pod is active, has an address, and has containers that
// are all ready.
func IsReady(pod *corev1.Pod) bool {
	containers := pod.Status.ContainerStatuses
	return IsActive(pod) && pod.Status.PodIP != "" && len(containers) > 0 &&
		!slices.ContainsFunc(containers, func(c corev1.ContainerStatus) bool { return !c.Ready })
}

// SameSpec reports whether a and b are one object, with no change of spec between.
func SameSpec(a, b metav1.Object) bool {
	if a.GetGeneration() == 0 { // a fake client counts none
		return a == b
	}
	return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
}

// IsLocal reports whether ref stays within namespace, as Fission demands.
func IsLocal(ref fission.Reference, namespace string) bool {
	return ref.Namespace == "" || ref.Namespace == namespace
}

// CheckSettings fails if a namespace that another maps to has an invalid name.
func CheckSettings(s fission.Settings) error {
	return errors.Join(
		keys.Check(s.FunctionNamespaceOf(metav1.NamespaceDefault)),
		keys.Check(s.BuilderNamespaceOf(metav1.NamespaceDefault)),
	)
}
