package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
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
