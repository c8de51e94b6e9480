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

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

// cleanUpWith adds a controller that calls cleanUp for each object that it does not find.
func (o *operator) cleanUpWith(cleanUp func(ctx context.Context) error) {
	must(o.T, o.forConfigMaps().Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		err := o.mgr.GetClient().Get(ctx, req.NamespacedName, &corev1.ConfigMap{})
		if !apierrors.IsNotFound(err) {
			return reconcile.Result{}, err
		}
		if err := errors.Join(cleanUp(ctx), ctx.Err()); err != nil {
			return reconcile.Result{}, err
		}
		return o.record(ctx, req)
	})))
}

func TestDeletionsAreReconciledBeforeTheirTenantStops(t *testing.T) {
	for name, leaveFirst := range map[string]bool{"the deletions are seen first": false, "the namespace's is": true} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, func(t *testing.T, o *operator) {
				o.cleanUpWith(func(context.Context) error {
					time.Sleep(100 * time.Millisecond)
					return nil
				})
				var want []string
				for i := range 40 {
					o.change("ADDED", "a", fmt.Sprint(i))
					want = append(want, fmt.Sprint("a/", i))
				}
				o.start("a")
				if leaveFirst {
					o.sink.Remove("a", lifecycle.Deleted)
					o.settle()
				}
				for i := range 40 {
					o.change("DELETED", "a", fmt.Sprint(i))
				}
				<-o.sink.Remove("a", lifecycle.Deleted)
				o.noted(want...)
			})
		})
	}
}

// A slowSource keeps its controller's workers from starting.
type slowSource struct{ source.Source }

func (slowSource) WaitForSync(context.Context) error {
	time.Sleep(5 * time.Second)
	return nil
}

func TestADrainReconcilesTheDeletionsThatCameBeforeTheWorkersStarted(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		idle := source.Func(func(context.Context, requestQueue) error { return nil })
		slowly := func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			time.Sleep(time.Second)
			return o.record(ctx, req)
		}
		must(t, o.forConfigMaps().WatchesRawSource(slowSource{idle}).Complete(reconcile.Func(slowly)))
		o.start("a")
		stopped := o.sink.Remove("a", lifecycle.Deselected)
		o.settle()
		for _, name := range []string{"x", "y", "z"} {
			o.change("ADDED", "a", name)
			o.change("DELETED", "a", name)
		}
		<-stopped
		o.noted("a/x", "a/y", "a/z")
	}, func(opts *controllerruntime.Options, _ *manager.Options) {
		opts.Finalizers = []string{"example.com/x"}
		opts.GracePeriod = time.Millisecond
	})
}

func TestTheDeletionThatDeselectsATenantIsReconciled(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		o.cleanUpWith(func(context.Context) error { return nil })
		o.change("ADDED", "a", "last")
		o.start("a")
		o.mu.Lock()
		delete(o.objects["a"], "last") // the source has seen that, and the cache has yet to
		o.mu.Unlock()
		stopped := o.sink.Remove("a", lifecycle.Deselected)
		o.settle()
		o.change("DELETED", "a", "last")
		<-stopped
		o.noted("a/last")
	})
}

func TestAStopWaitsForDeletionsOnlySoLong(t *testing.T) {
	for name, test := range map[string]struct {
		cleanUp func(context.Context) error
		atMost  time.Duration
	}{
		"they fail": {func(context.Context) error { return errors.New("broken") }, time.Second},
		"they hang": {func(ctx context.Context) error { <-ctx.Done(); return nil }, 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withOperator(t, func(t *testing.T, o *operator) {
				tries := 0
				o.cleanUpWith(func(ctx context.Context) error {
					if lifecycle.CauseOf(ctx) == lifecycle.CauseRemoved {
						tries++
					}
					return test.cleanUp(ctx)
				})
				o.change("ADDED", "a", "x")
				o.start("a")
				o.change("DELETED", "a", "x")
				time.Sleep(time.Hour)
				began := time.Now()
				<-o.sink.Remove("a", lifecycle.Deselected)
				if took := time.Since(began); took > test.atMost || tries == 0 {
					t.Errorf("the stop took %v, and made %d tries", took, tries)
				}
			})
		})
	}
}

func TestWireGivesAnUnmanagedControllerItsLastDeletions(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		c, err := controller.NewUnmanaged("own", controller.Options{
			SkipNameValidation: new(true),
			Reconciler: reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				if !apierrors.IsNotFound(o.mgr.GetClient().Get(ctx, req.NamespacedName, &corev1.ConfigMap{})) {
					return reconcile.Result{}, nil
				}
				time.Sleep(100 * time.Millisecond)
				return o.record(ctx, req)
			}),
		})
		must(t, err)
		must(t, c.Watch(source.Kind[client.Object](o.mgr.GetCache(), &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{})))
		must(t, o.tenants.Wire(c))
		must(t, o.mgr.Add(manager.RunnableFunc(c.Start)))
		for i := range 40 {
			o.change("ADDED", "a", fmt.Sprint(i))
		}
		o.start("a")
		for i := range 40 {
			o.change("DELETED", "a", fmt.Sprint(i))
		}
		<-o.sink.Remove("a", lifecycle.Deleted)
		if n := len(slices.Compact(slices.Sorted(slices.Values(o.news())))); n != 40 {
			t.Errorf("%d of 40 deletions were reconciled", n)
		}
	})
}

func TestPanicsWedgeNoStop(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		must(t, o.forConfigMaps().
			Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) { panic("boom") })))
		o.change("ADDED", "a", "x")
		o.start("a")
		o.change("DELETED", "a", "x")
		began := time.Now()
		<-o.sink.Remove("a", lifecycle.Deleted)
		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("the stop took %v", took)
		}
	})
}
