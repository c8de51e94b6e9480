package adapter

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// Begin opens an adapter's Start. It starts the Sets, and arranges for host to
// hear of the stop last, when they are gone.
func Begin(ctx context.Context, scope *lifecycle.Scope[string], host fission.StopListener, sets ...lifecycle.Subscriber[string]) error {
	scope.Defer(func(ctx context.Context) error {
		return host.NamespaceStopped(ctx, scope.Key(), lifecycle.CauseOf(ctx))
	})
	for _, set := range sets {
		if err := set.Start(ctx, scope); err != nil {
			return err
		}
	}
	return nil
}

// Follow calls hear for each object of the scope's namespace and for each later
// change, and returns once it has heard the former. It drops LeftScope, so no
// adapter can take the end of a watch for a deletion.
func Follow[T metav1.Object](
	ctx context.Context, scope *lifecycle.Scope[string], view *informerset.View[string, T], hear func(informerset.Event[string, T]),
) error {
	registration, err := view.HandleScope(scope, func(_ context.Context, e informerset.Event[string, T]) {
		if e.Type != informerset.LeftScope {
			hear(e)
		}
	})
	if err != nil {
		return err
	}
	return registration.Wait(ctx)
}

// Lookup is View.Get with absence as a nil object, not as an error.
func Lookup[T metav1.Object](view *informerset.View[string, T], namespace, name string) (T, error) {
	obj, err := view.Get(namespace, name)
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return obj, err
}

// Tenants holds an adapter's state for each namespace that it serves. The zero
// value is ready to use.
type Tenants[S any] struct{ states sync.Map }

// Publish makes state visible until scope stops.
func (t *Tenants[S]) Publish(scope *lifecycle.Scope[string], state *S) {
	t.states.Store(scope.Key(), state)
	scope.Defer(func(context.Context) error {
		t.states.Delete(scope.Key())
		return nil
	})
}

// Get returns nil for a namespace that is not served.
func (t *Tenants[S]) Get(namespace string) *S {
	found, _ := t.states.Load(namespace)
	state, _ := found.(*S)
	return state
}
