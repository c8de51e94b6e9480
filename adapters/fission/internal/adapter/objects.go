package adapter

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/internal/keys"
)

// ByEnvironment is the index of the shared Functions by the name of their Environment.
const ByEnvironment = "tenure/environment"

// IsActive reports whether pod has not finished, and is not being deleted.
func IsActive(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// IsReady reports whether pod is active, has an address, and has containers that
// are all ready.
func IsReady(pod *corev1.Pod) bool {
	containers := pod.Status.ContainerStatuses
	isUnready := func(c corev1.ContainerStatus) bool { return !c.Ready }
	areContainersReady := len(containers) > 0 && !slices.ContainsFunc(containers, isUnready)
	return IsActive(pod) && pod.Status.PodIP != "" && areContainersReady
}

// SameSpec reports whether a and b are versions of one object that have the same spec.
func SameSpec(a, b metav1.Object) bool {
	// client-go's fakes, which hosts test with, set no generation. Every write then counts as an
	// edit.
	if a.GetGeneration() == 0 {
		return a == b
	}
	return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
}

// IsSelectorChange reports whether the server has refused to update a Deployment only because its
// selector cannot change. Fission copies the labels of a Function or an Environment into the
// selector, so an edit of those labels causes this.
func IsSelectorChange(err error) bool {
	var refusal apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &refusal) || refusal.Status().Details == nil {
		return false
	}
	causes := refusal.Status().Details.Causes
	isOther := func(cause metav1.StatusCause) bool {
		return cause.Field != "spec.selector" || !strings.Contains(cause.Message, validation.FieldImmutableErrorMsg)
	}
	return len(causes) > 0 && !slices.ContainsFunc(causes, isOther)
}

// ReplacementError returns the error for a Deployment that was deleted because the server refused
// its new selector. It wraps neither cause, so that it is never permanent: the retry must create
// the new Deployment.
func ReplacementError(refusal, deleteErr error) error {
	return errors.New("its Deployment is being replaced: " + errors.Join(refusal, deleteErr).Error())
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
