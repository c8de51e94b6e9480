package controllerruntime_test

import (
	"context"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
)

func TestTheManagerTiesEachControllerToItsTenants(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		enqueue := r.addManualController(r.logRequest)
		r.addController(doNothing)
		r.start("a")
		r.addTenant("slow")
		for _, namespace := range []string{"a", "slow", "stranger", ""} {
			enqueue(namespace, "x")
		}
		r.wantLogged("a/x", "/x")
		time.Sleep(time.Minute)
		close(r.server.slow)
		r.wantLogged("slow/x")
	})
}

func TestAddSaysWhatToWriteForAControllerThatItCannotWire(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		inner := reconcile.TypedFunc[string](func(_ context.Context, namespace string) (reconcile.Result, error) {
			r.log(namespace)
			return reconcile.Result{}, nil
		})
		_, err := controller.NewTyped("typed", r.mgr, controller.TypedOptions[string]{Reconciler: inner})
		wantError(t, err, "WrapTyped(tenants, namespaceOf, reconciler)")
		wantError(t, r.mgr.Add(futureController{}), "controller.NewUnmanaged")

		wrapped := controllerruntime.WrapTyped(r.tenants, func(namespace string) string { return namespace }, inner)
		c, err := controller.NewTyped("typed", r.mgr, controller.TypedOptions[string]{Reconciler: wrapped})
		must(t, err)
		addRequests := func(_ context.Context, q workqueue.TypedRateLimitingInterface[string]) error {
			q.Add("a")
			q.Add("stranger")
			return nil
		}
		must(t, c.Watch(source.TypedFunc[string](addRequests)))
		r.start("a")
		r.wantLogged("a")
	})
}

// A futureController has the methods of a controller, but not its fields.
type futureController struct {
	manager.RunnableFunc
	reconcile.Func
}

func (futureController) Watch(source.Source) error { return nil }

func (futureController) GetLogger() logr.Logger { return logr.Discard() }

func TestAControllerWithinATypeOfTheUsersIsWiredToo(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		opts := controller.Options{Reconciler: reconcile.Func(r.logRequest), SkipNameValidation: new(true)}
		c, err := controller.NewUnmanaged("inner", opts)
		must(t, err)
		must(t, c.Watch(source.Func(func(_ context.Context, q requestQueue) error {
			q.Add(request("a"))
			q.Add(request("stranger"))
			return nil
		})))
		must(t, r.mgr.Add(struct{ controller.Controller }{c}))
		r.start("a")
		r.wantLogged("a/settings")
	})
}
