package deployer

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/lifecycle"
)

// HostOf makes a Host of the three steps that Fission's executor types already have. F is the
// fork's type for a Function, and the steps get copies that they may change.
//
//   - create makes the objects that are missing and caches the function, as createFunction
//     does. It is called for every Deploy, and its result is dropped.
//   - update writes the pod template of a Deployment, as updateFuncDeployment does. It comes
//     before create whenever a Deployment may exist, and a NotFound from it is no error.
//   - remove deletes the objects with a name, and forgets the function.
//
// If an argument is nil, HostOf returns nil, which New refuses.
func HostOf[F runtime.Object, R any](
	listener fission.StopListener,
	create func(ctx context.Context, fn F) (R, error),
	update func(ctx context.Context, fn F) error,
	remove func(ctx context.Context, namespace, name string) error,
) Host {
	if listener == nil || create == nil || update == nil || remove == nil {
		return nil
	}
	return steps[F, R]{StopListener: listener, create: create, update: update, remove: remove}
}

// steps is the Host that HostOf returns.
type steps[F runtime.Object, R any] struct {
	fission.StopListener
	create func(context.Context, F) (R, error)
	update func(context.Context, F) error
	remove func(ctx context.Context, namespace, name string) error
}

// NamespaceStarted implements fission.ScopeListener. It passes the call on if the listener
// implements that too.
func (s steps[F, R]) NamespaceStarted(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if listener, ok := s.StopListener.(fission.ScopeListener); ok {
		return listener.NamespaceStarted(ctx, scope)
	}
	return nil
}

func (s steps[F, R]) Deploy(ctx context.Context, w Workload, change Change) error {
	fn, ok := w.Function.Original.DeepCopyObject().(F)
	if !ok {
		return lifecycle.Permanent(fmt.Errorf("the steps take a %T, but the Cluster gives a %T", fn, w.Function.Original))
	}
	mayExist := change != Create || w.Deployment != nil
	if mayExist {
		if err := s.update(ctx, fn); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	_, err := s.create(ctx, fn)
	return err
}

func (s steps[F, R]) Undeploy(ctx context.Context, w Workload) error {
	return s.remove(ctx, w.Namespace, w.Name)
}
