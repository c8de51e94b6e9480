package deployer

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

type (
	functionView = informerset.View[string, *fission.Function]
	leftover     = adapter.Leftover[*fission.Function]
)

// followObjects deploys again what is deleted by hand, and checks what appears later for
// an owner, as a request may have made it for a function that was just deleted.
func followObjects[T metav1.Object](ctx context.Context, scope *lifecycle.Scope[string], t *tenant, view *informerset.View[string, T]) error {
	return adapter.Follow(ctx, scope, view, func(e informerset.Event[string, T]) {
		switch {
		case e.Type == informerset.Deleted:
			if fn, isFound := adapter.ByUID(t.manager.shared.Functions(), t.namespace, functionUID(e.Object)); isFound {
				t.functions.Lost(fn.Name)
			}
		case e.Type == informerset.Added && !e.Initial:
			t.sweeper.Check(leftoverOf(t, view, e.Object))
		}
	})
}

func leftoversIn[T metav1.Object](t *tenant, view *informerset.View[string, T]) (leftovers []leftover) {
	objs, _ := view.List(t.manager.shared.Settings().FunctionNamespaceOf(t.namespace)) // It fails only once the watch has stopped.
	for _, obj := range objs {
		leftovers = append(leftovers, leftoverOf(t, view, obj))
	}
	return leftovers
}

func leftoverOf[T metav1.Object](t *tenant, view *informerset.View[string, T], obj T) leftover {
	return leftover{
		Object:   obj,
		IsOrphan: func(functions *functionView) bool { return t.isOrphan(functions, obj) && adapter.IsLive(view, obj) },
		Remove:   func() { t.functions.Discard(t.functionOf(obj)) },
	}
}

func (t *tenant) isOrphan(functions *functionView, obj metav1.Object) bool {
	if t.isNamedAfterAFunction(functions, obj) {
		return false
	}
	if fn, isFound := adapter.ByUID(functions, t.namespace, functionUID(obj)); isFound {
		return !t.isOurs(fn)
	}
	isOwn := adapter.BelongsTo(obj, t.namespace, adapter.LabelFunctionNamespace, t.manager.shared.Settings().FunctionNamespace)
	return isOwn && !adapter.MayExist(functions, t.namespace, obj.GetLabels()[adapter.LabelFunctionName], functionUID(obj))
}

// isNamedAfterAFunction is asked because Fission lets a function's own labels replace those
// that say whose an object is. The function may be of the other tenant of a shared namespace.
func (t *tenant) isNamedAfterAFunction(functions *functionView, obj metav1.Object) bool {
	if fn, isFound := adapter.ByUID(functions, t.namespace, obj.GetName()); isFound {
		return t.isOurs(fn)
	}
	for _, neighbour := range []string{metav1.NamespaceDefault, obj.GetNamespace()} {
		if _, isFound := adapter.ByUID(t.manager.shared.Functions(), neighbour, obj.GetName()); isFound && neighbour != t.namespace {
			return true
		}
	}
	return false
}

// functionOf returns what the labels say of obj's function, if that no longer exists.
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
