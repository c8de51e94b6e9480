package deployer

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
)

type functionView = informerset.View[string, *fission.Function]

// onObjectDeleted deploys a function again if its Deployment or Service is deleted by hand.
func (t *tenant) onObjectDeleted(obj metav1.Object) {
	if fn, isFound := adapter.ByUID(t.manager.shared.Functions(), t.namespace, functionUID(obj)); isFound {
		t.functions.Lost(fn.Name)
	}
}

// sweep removes the Deployments and Services that no function desires any more.
func (t *tenant) sweep() {
	m := t.manager
	namespace := m.shared.Settings().FunctionNamespaceOf(t.namespace)
	t.sweeper.Check(adapter.LeftoversIn(m.deployments, namespace), adapter.LeftoversIn(m.services, namespace))
}

// removeOrphan queues an Undeploy for the function that obj was made for.
func (t *tenant) removeOrphan(obj metav1.Object) { t.functions.Discard(t.functionOf(obj)) }

// isOrphan reports whether obj is provably the tenant's, and functions shows that obj's function is
// gone or has another executor type.
func (t *tenant) isOrphan(functions *functionView, obj metav1.Object) bool {
	if t.isNamedAfterAFunction(functions, obj) {
		return false
	}
	if fn, isFound := adapter.ByUID(functions, t.namespace, functionUID(obj)); isFound {
		return !t.isOurType(fn)
	}
	mapped := t.manager.shared.Settings().FunctionNamespace
	if !adapter.BelongsTo(obj, t.namespace, adapter.LabelFunctionNamespace, mapped) {
		return false
	}
	return !adapter.MayExist(functions, t.namespace, obj.GetLabels()[adapter.LabelFunctionName], functionUID(obj))
}

// isNamedAfterAFunction reports whether obj's name ends in the UID of one of the tenant's functions
// of this executor type, or of a function of the other tenant that shares obj's namespace. The name
// counts because obj's labels may be wrong: Fission lets a function's own labels replace those that
// name the owner.
func (t *tenant) isNamedAfterAFunction(functions *functionView, obj metav1.Object) bool {
	if fn, isFound := adapter.ByUID(functions, t.namespace, obj.GetName()); isFound {
		return t.isOurType(fn)
	}
	for _, neighbour := range []string{metav1.NamespaceDefault, obj.GetNamespace()} {
		_, isFound := adapter.ByUID(t.manager.shared.Functions(), neighbour, obj.GetName())
		if isFound && neighbour != t.namespace {
			return true
		}
	}
	return false
}

// functionOf returns the function that obj was made for. If that no longer exists, it returns a
// stand-in that has only what obj's labels say.
func (t *tenant) functionOf(obj metav1.Object) *fission.Function {
	if fn, isFound := adapter.ByUID(t.manager.shared.Functions(), t.namespace, functionUID(obj)); isFound {
		return fn
	}
	fn := &fission.Function{}
	fn.Namespace = t.namespace
	fn.Name = cmp.Or(obj.GetLabels()[adapter.LabelFunctionName], obj.GetName())
	fn.UID = types.UID(functionUID(obj))
	fn.Spec.InvokeStrategy.ExecutionStrategy.ExecutorType = t.manager.preset.Type
	return fn
}

func functionUID(obj metav1.Object) string { return obj.GetLabels()[adapter.LabelFunctionUID] }
