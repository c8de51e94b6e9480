package deployer

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
)

// A Workload is the Deployment, Service and autoscaler of one function.
type Workload struct {
	Function *fission.Function
	// Previous is the Function of the last Deploy. It is nil for Create, and after a
	// Deploy that failed, perhaps halfway: anything may have changed then.
	Previous *fission.Function
	// Environment is nil if the Preset uses none, and in Undeploy.
	Environment *fission.Environment
	// Namespace and Name are those that Fission gives all three objects.
	Namespace, Name string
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
	// Rollout means that the pods must be replaced: the secrets, ConfigMaps or
	// podspec have changed, or the Environment, its image or the package. The
	// same edit may have changed more: see Workload.ScaleChanged and Previous.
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

func (m *Manager) workload(fn *fission.Function, env *fission.Environment) Workload {
	const part = 17 // so that the whole fits in a DNS label
	name, namespace, uid := fn.Name, fn.Namespace, string(fn.UID)
	if len(name)+len(namespace) > 2*part {
		name, namespace = name[:min(len(name), part)], namespace[:min(len(namespace), part)]
	}
	return Workload{
		Function: fn, Environment: env, Namespace: m.shared.Settings().FunctionNamespaceOf(fn.Namespace),
		Name: strings.ToLower(fmt.Sprintf("%s-%s-%s-%s", m.preset.Type, name, namespace, uid[max(0, len(uid)-part):])),
	}
}

// changeSince returns zero if the host has nothing to do.
func (w Workload) changeSince(deployed *Workload) Change {
	if deployed == nil {
		return Create
	}
	was, now := deployed.Function.Spec, w.Function.Spec
	samePods := slices.Equal(was.Secrets, now.Secrets) && slices.Equal(was.ConfigMaps, now.ConfigMaps) &&
		equality.Semantic.DeepEqual(was.PodSpec, now.PodSpec)
	if w.Environment != nil {
		samePods = samePods && was.Package == now.Package && deployed.Environment.UID == w.Environment.UID &&
			was.Environment == now.Environment && deployed.Environment.Spec.Runtime == w.Environment.Spec.Runtime
	}
	switch {
	case !samePods:
		return Rollout
	case !adapter.SameSpec(deployed.Function, w.Function):
		return Reconfigure
	}
	return 0
}
