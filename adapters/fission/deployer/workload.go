package deployer

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
)

// annotationFunctionVersion is where Fission notes which version a Deployment was made from.
const annotationFunctionVersion = "functionResourceVersion"

// A Workload is the Deployment, Service and autoscaler of one function.
type Workload struct {
	Function *fission.Function
	// Previous is the Function of the last Deploy. It is nil for Create, for the
	// Rollout that may follow it, and after a Deploy that failed, perhaps halfway.
	// Anything may have changed then.
	Previous *fission.Function
	// Environment is nil if the Preset uses none, and in Undeploy.
	Environment *fission.Environment
	// Namespace and Name are those that Fission gives all three objects.
	Namespace, Name string
	// Deployment and Service are what exists, or nil. They come from a watch, so one that
	// the last call has made may be missing. Do not change them.
	Deployment *appsv1.Deployment
	Service    *corev1.Service
}

// ScaleChanged reports whether MinScale or MaxScale may have changed: they differ from
// those of Previous, or that is nil.
func (w Workload) ScaleChanged() bool {
	return w.Previous == nil || w.Previous.Spec.InvokeStrategy != w.Function.Spec.InvokeStrategy
}

// A Change says why Deploy is called.
type Change int

const (
	// Create means that the function is new to this run of the namespace, or that
	// its Deployment or Service was deleted. Some of its objects may exist.
	Create Change = iota + 1
	// Rollout means that the pod template must be written again: the secrets, ConfigMaps
	// or podspec have changed, or the Environment, its image or the package. The same
	// edit may have changed more: see Workload.ScaleChanged and Previous. It also follows
	// a Create that found a Deployment which may have missed an edit.
	Rollout
	// Reconfigure means any other change to the spec, such as to its scaling.
	Reconfigure
)

// String returns the constant's name.
func (c Change) String() string {
	if c < Create || c > Reconfigure {
		return "Change(" + strconv.Itoa(int(c)) + ")"
	}
	return [...]string{"Create", "Rollout", "Reconfigure"}[c-Create]
}

// workload returns fn's Workload with the names that Fission gives, and without the objects that
// exist.
func (m *Manager) workload(fn *fission.Function, env *fission.Environment) Workload {
	// Two parts of this length keep the whole name within a DNS label.
	const part = 17
	name, namespace := fn.Name, fn.Namespace
	if len(name)+len(namespace) > 2*part {
		name = name[:min(len(name), part)]
		namespace = namespace[:min(len(namespace), part)]
	}
	fullName := fmt.Sprintf("%s-%s-%s-%s", m.preset.Type, name, namespace, adapter.UIDTail(string(fn.UID)))
	return Workload{
		Function:    fn,
		Environment: env,
		Namespace:   m.shared.Settings().FunctionNamespaceOf(fn.Namespace),
		Name:        strings.ToLower(fullName),
	}
}

// mayHaveMissedAnEdit reports whether w has a Deployment that is not provably of its
// function's and its Environment's current specs.
func (w Workload) mayHaveMissedAnEdit() bool {
	if w.Deployment == nil {
		return false
	}
	madeFrom := w.Deployment.Annotations[annotationFunctionVersion]
	if w.Function.Generation != 1 && madeFrom != w.Function.ResourceVersion {
		return true
	}
	env := w.Environment
	if env == nil {
		return false
	}
	if uid := w.Deployment.Labels[adapter.LabelEnvironmentUID]; uid != "" && uid != string(env.UID) {
		return true
	}
	hasImage := func(c corev1.Container) bool { return c.Image == env.Spec.Runtime.Image }
	return env.Generation != 1 && !slices.ContainsFunc(w.Deployment.Spec.Template.Spec.Containers, hasImage)
}

// changeSince says how w differs from the workload that was last deployed. It returns zero if the
// host has nothing to do.
func (w Workload) changeSince(deployed Workload) Change {
	was, now := deployed.Function.Spec, w.Function.Spec
	hasSameMounts := slices.Equal(was.Secrets, now.Secrets) && slices.Equal(was.ConfigMaps, now.ConfigMaps)
	hasSamePodSpec := equality.Semantic.DeepEqual(was.PodSpec, now.PodSpec)
	switch {
	case !hasSameMounts || !hasSamePodSpec || !w.runsSameCode(deployed):
		return Rollout
	case !adapter.SameSpec(deployed.Function, w.Function):
		return Reconfigure
	}
	return 0
}

// runsSameCode reports whether w has the package and the runtime that deployed has. It reports true
// if the Preset uses no Environment.
func (w Workload) runsSameCode(deployed Workload) bool {
	if w.Environment == nil {
		return true
	}
	was, now := deployed.Function.Spec, w.Function.Spec
	hasSameReferences := was.Package == now.Package && was.Environment == now.Environment
	hasSameEnvironment := deployed.Environment.UID == w.Environment.UID
	hasSameRuntime := deployed.Environment.Spec.Runtime == w.Environment.Spec.Runtime
	return hasSameReferences && hasSameEnvironment && hasSameRuntime
}
