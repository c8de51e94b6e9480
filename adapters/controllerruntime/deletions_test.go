package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/lifecycle"
)

// cleanUpWith adds a controller that calls cleanUp for each object that it does not find.
func (r *rig) cleanUpWith(cleanUp func(ctx context.Context) error) {
	r.addController(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		err := r.mgr.GetClient().Get(ctx, req.NamespacedName, &corev1.ConfigMap{})
		if !apierrors.IsNotFound(err) {
			return reconcile.Result{}, err
		}
		if err := errors.Join(cleanUp(ctx), ctx.Err()); err != nil {
			return reconcile.Result{}, err
		}
		return r.logRequest(ctx, req)
	})
}

func TestDeletionsAreReconciledBeforeTheirTenantStops(t *testing.T) {
	for name, leaveFirst := range map[string]bool{"the deletions are seen first": false, "the namespace's is": true} {
		t.Run(name, func(t *testing.T) {
			withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
				r.cleanUpWith(func(context.Context) error {
					time.Sleep(100 * time.Millisecond)
					return nil
				})
				var want []string
				for i := range 40 {
					r.create("a", fmt.Sprint(i))
					want = append(want, fmt.Sprint("a/", i))
				}
				r.start("a")
				if leaveFirst {
					r.sink.Remove("a", lifecycle.Deleted)
					r.settle()
				}
				for i := range 40 {
					r.delete("a", fmt.Sprint(i))
				}
				<-r.sink.Remove("a", lifecycle.Deleted)
				r.wantLogged(want...)
			})
		})
	}
}

func TestTheDeletionThatDeselectsATenantIsReconciled(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.cleanUpWith(func(context.Context) error { return nil })
		r.create("a", "last")
		r.start("a")
		// The source has seen the deletion, and the cache has yet to.
		notifyCache := r.server.deleteConfigMap("a", "last")
		stopped := r.deselect("a")
		r.settle()
		notifyCache()
		<-stopped
		r.wantLogged("a/last")
	})
}

func TestAStopWaitsForDeletionsOnlySoLong(t *testing.T) {
	for name, test := range map[string]struct {
		cleanUp func(context.Context) error
		atMost  time.Duration
	}{
		"they fail": {
			cleanUp: func(context.Context) error { return errors.New("broken") },
			atMost:  time.Second,
		},
		"they hang": {
			cleanUp: func(ctx context.Context) error {
				<-ctx.Done()
				return nil
			},
			atMost: 15 * time.Second,
		},
	} {
		t.Run(name, func(t *testing.T) {
			withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
				tries := 0
				r.cleanUpWith(func(ctx context.Context) error {
					if lifecycle.CauseOf(ctx) == lifecycle.CauseRemoved {
						tries++
					}
					return test.cleanUp(ctx)
				})
				r.create("a", "x")
				r.start("a")
				r.delete("a", "x")
				time.Sleep(time.Hour)
				began := time.Now()
				<-r.deselect("a")
				if took := time.Since(began); took > test.atMost || tries == 0 {
					t.Errorf("the stop took %v, and made %d tries", took, tries)
				}
			})
		})
	}
}

func TestWireGivesAnUnmanagedControllerItsLastDeletions(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		c, err := controller.NewUnmanaged("own", controller.Options{
			SkipNameValidation: new(true),
			Reconciler: reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				if !apierrors.IsNotFound(r.mgr.GetClient().Get(ctx, req.NamespacedName, &corev1.ConfigMap{})) {
					return reconcile.Result{}, nil
				}
				time.Sleep(100 * time.Millisecond)
				return r.logRequest(ctx, req)
			}),
		})
		must(t, err)
		configMaps := source.Kind[client.Object](r.cache, &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{})
		must(t, c.Watch(configMaps))
		must(t, r.tenants.Wire(c))
		must(t, r.mgr.Add(manager.RunnableFunc(c.Start)))
		for i := range 40 {
			r.create("a", fmt.Sprint(i))
		}
		r.start("a")
		for i := range 40 {
			r.delete("a", fmt.Sprint(i))
		}
		<-r.sink.Remove("a", lifecycle.Deleted)
		if n := len(slices.Compact(slices.Sorted(slices.Values(r.takeLog())))); n != 40 {
			t.Errorf("%d of 40 deletions were reconciled", n)
		}
	})
}

func TestAReconcilerThatPanicsDoesNotHoldUpAStop(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.addController(func(context.Context, reconcile.Request) (reconcile.Result, error) { panic("boom") })
		r.create("a", "x")
		r.start("a")
		r.delete("a", "x")
		began := time.Now()
		<-r.sink.Remove("a", lifecycle.Deleted)
		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("the stop took %v", took)
		}
	})
}

// inOuterScope returns a context that has a logger and the scope of another Lifecycle, as that of a
// manager for each cluster would. The scope runs until the test ends.
func inOuterScope(t *testing.T) context.Context {
	var inScope context.Context
	outer := lifecycle.New[string](lifecycle.Options{})
	must(t, outer.Register("manager", lifecycle.StartFunc[string](func(_ context.Context, scope *lifecycle.Scope[string]) error {
		inScope = scope.Context()
		return nil
	})))
	done := make(chan error)
	go func() { done <- outer.Run(t.Context(), nil) }()
	t.Cleanup(func() { must(t, <-done) })
	must(t, outer.Add(t.Context(), "cluster"))
	return log.IntoContext(context.WithoutCancel(inScope), logr.Discard())
}

func TestAReconcileDuringAStopHasTheValuesOfTheStopAndOfItsController(t *testing.T) {
	for departure, wantGone := range map[lifecycle.Departure]bool{lifecycle.Deleted: true, lifecycle.Deselected: false} {
		t.Run(fmt.Sprint(departure), func(t *testing.T) {
			withManager(t, rigOptions{baseContext: inOuterScope}, func(t *testing.T, r *rig) {
				logger := funcr.New(func(_, line string) { r.log(line) }, funcr.Options{})
				type observation struct {
					cause          lifecycle.Cause
					isGone         bool
					hasReconcileID bool
					err            error
				}
				var last observation
				observe := func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
					last = observation{
						cause:          lifecycle.CauseOf(ctx),
						isGone:         lifecycle.Gone(ctx),
						hasReconcileID: controller.ReconcileIDFromContext(ctx) != "",
						err:            ctx.Err(),
					}
					log.FromContext(ctx).Info("from the reconciler")
					return reconcile.Result{}, nil
				}
				must(t, r.forConfigMaps().
					WithLogConstructor(func(*reconcile.Request) logr.Logger { return logger }).
					Complete(reconcile.Func(observe)))
				r.create("a", "x")
				r.start("a")
				if want := (observation{hasReconcileID: true}); last != want {
					t.Errorf("before the stop: got %+v, want %+v", last, want)
				}

				// The cache sees the deletion only once the tenant's scope has stopped.
				notifyCache := r.server.deleteConfigMap("a", "x")
				stopped := r.sink.Remove("a", departure)
				r.takeLog()
				r.wantPhase("a", lifecycle.Stopping)
				notifyCache()
				<-stopped
				want := observation{cause: lifecycle.CauseRemoved, isGone: wantGone, hasReconcileID: true}
				if last != want {
					t.Errorf("during the stop: got %+v, want %+v", last, want)
				}
				if lines := strings.Join(r.takeLog(), "\n"); !strings.Contains(lines, "from the reconciler") {
					t.Errorf("the controller's logger got %q", lines)
				}
			})
		})
	}
}
