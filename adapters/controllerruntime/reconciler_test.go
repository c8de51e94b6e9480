package controllerruntime_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

func request(namespace string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: "settings"}}
}

func TestWrapPassesRequeuesOrDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type callerKey struct{}
		reached := errors.New("reached")
		f := newFixture(t, controllerruntime.Options{}, cache.Options{})
		wrapped := f.tenants.Wrap(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			if ctx.Value(callerKey{}) == nil {
				t.Error("the context lost the controller's values")
			}
			return reconcile.Result{}, reached
		}))
		expect := func(namespace string, wantErr error, wantRequeue bool) {
			t.Helper()
			result, err := wrapped.Reconcile(context.WithValue(t.Context(), callerKey{}, true), request(namespace))
			if !errors.Is(err, wantErr) || result.RequeueAfter > 0 != wantRequeue {
				t.Errorf("%q: got %+v and %v, want requeue %t and %v", namespace, result, err, wantRequeue, wantErr)
			}
		}
		expect("other", nil, true) // the namespaces are not known yet
		f.run("a", "slow", "forbidden")
		expect("", reached, false)
		expect("a", reached, false)
		expect("slow", nil, true)
		expect("forbidden", nil, true)
		expect("other", nil, false)
		close(f.server.slow)
		f.wanted.Remove("a")
		synctest.Wait()
		expect("slow", reached, false)
		expect("a", nil, false)
	})
}

func TestRemovalCancelsAndAwaitsAReconcile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{})
		f.run("a")
		cause, finish := make(chan lifecycle.Cause, 1), make(chan struct{})
		wrapped := f.tenants.Wrap(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			<-ctx.Done()
			cause <- lifecycle.CauseOf(ctx)
			<-finish
			if err := f.Get(ctx, req.NamespacedName, &corev1.ConfigMap{}); err != nil {
				t.Errorf("the cache stopped before the reconcile: %v", err)
			}
			return reconcile.Result{}, ctx.Err()
		}))
		go func() {
			if result, err := wrapped.Reconcile(t.Context(), request("a")); err != nil || !result.IsZero() {
				t.Errorf("got %+v and %v, want the request dropped", result, err)
			}
		}()
		synctest.Wait()
		f.wanted.Remove("a")
		if got := <-cause; got != lifecycle.CauseRemoved {
			t.Errorf("the cause is %v", got)
		}
		synctest.Wait()
		if status, _ := f.tenants.Lifecycle().Status("a"); status.Phase != lifecycle.Stopping {
			t.Errorf("the stop did not wait: %+v", status)
		}
		close(finish)
		synctest.Wait()
		if status, known := f.tenants.Lifecycle().Status("a"); known {
			t.Errorf("the stop did not end: %+v", status)
		}
	})
}

func TestTheFirstRequestsOfASlowNamespaceAreNotPutOff(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		wrapped := f.tenants.Wrap(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, nil
		}))
		f.change("ADDED", "slow", "x")
		l := f.listen(func(string) { // a worker that is quicker than the rest of the start
			if result, err := wrapped.Reconcile(t.Context(), request("slow")); err != nil || result.RequeueAfter > time.Second {
				t.Errorf("got %+v and %v", result, err)
			}
		})
		f.run("slow")
		time.Sleep(time.Minute)
		if result, _ := wrapped.Reconcile(t.Context(), request("slow")); result.RequeueAfter < time.Second {
			t.Errorf("a namespace that has not synced is polled every %v", result.RequeueAfter)
		}
		close(f.slow)
		l.heard("add x")
	})
}

func TestAReconcilesListOverAllNamespacesWaitsForItsOwn(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "a", "x")
		f.change("ADDED", "slow", "y")
		wantError(t, f.List(t.Context(), &corev1.ConfigMapList{}), "not started") // a kind that is read first holds up no namespace
		f.run("a")
		must(t, f.wanted.Add("slow"))
		must(t, f.wanted.Add("hung"))
		f.isNow("slow", lifecycle.Active)
		time.AfterFunc(time.Second, func() { close(f.slow) })
		var list corev1.ConfigMapList
		_, err := f.tenants.Wrap(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, f.List(ctx, &list)
		})).Reconcile(t.Context(), request("slow"))
		must(t, err)
		if len(list.Items) != 2 {
			t.Errorf("got %d objects, want x and y", len(list.Items))
		}
	})
}
