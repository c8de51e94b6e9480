package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestWrapSaysThatTheManagerLacksTheCache(t *testing.T) {
	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: "a=b"})
	must(t, err)
	_, err = tenants.Wrap(nil).Reconcile(t.Context(), request("a"))
	wantError(t, err, "NewCache")
	wantError(t, tenants.Ready(nil), "NewCache")
}

func TestTypedRequestsAreWrappedAndDroppedWithTheirTenant(t *testing.T) {
	type job struct{ tenant string }
	tenantOf := func(j job) string { return j.tenant }
	reached := errors.New("reached")
	inner := reconcile.TypedFunc[job](func(context.Context, job) (reconcile.Result, error) {
		return reconcile.Result{}, reached
	})
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.startWithInformer("leaves", "stays")
		wrapped := controllerruntime.WrapTyped(r.tenants, tenantOf, inner)
		newQueue := controllerruntime.FairQueueTyped(r.tenants, tenantOf, controllerruntime.QueueOptions{})
		queue := newQueue("jobs", nil)
		defer queue.ShutDown()
		queue.AddRateLimited(job{"leaves"})
		queue.AddRateLimited(job{"stays"})
		r.deselect("leaves")
		time.Sleep(time.Second)
		if queue.Len() != 1 {
			t.Errorf("%d requests are queued, want 1", queue.Len())
		}
		for namespace, want := range map[string]struct {
			isTenant bool
			requeues int
			err      error
		}{
			"leaves": {},
			"stays":  {isTenant: true, requeues: 1, err: reached},
		} {
			isTenant, err := r.tenants.Has(namespace)
			must(t, err)
			_, err = wrapped.Reconcile(t.Context(), job{namespace})
			requeues := queue.NumRequeues(job{namespace})
			if isTenant != want.isTenant || requeues != want.requeues || !errors.Is(err, want.err) {
				t.Errorf("%s: got %t, %d and %v, want %+v", namespace, isTenant, requeues, err, want)
			}
		}
	})
}

func TestAPinnedRequestKeepsTheErrorOfAnotherNamespace(t *testing.T) {
	opts := rigOptions{cache: cache.Options{DefaultNamespaces: map[string]cache.Config{"own": {}}}}
	withCache(t, opts, func(t *testing.T, r *rig) {
		r.startWithInformer()
		_, err := r.tenants.Wrap(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, r.cache.Get(ctx, request("unlabelled").NamespacedName, &corev1.ConfigMap{})
		})).Reconcile(t.Context(), request("own"))
		if !errors.Is(err, informerset.ErrNotWatched) {
			t.Errorf("got %v", err)
		}
	})
}

func TestWrapPassesRequeuesOrDrops(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		type callerKey struct{}
		reached := errors.New("reached")
		r.server.fail("forbidden", http.StatusForbidden)
		wrapped := r.tenants.Wrap(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			if ctx.Value(callerKey{}) == nil {
				t.Error("the context lost the controller's values")
			}
			return reconcile.Result{}, reached
		}))
		expect := func(namespace string, wantErr error, wantRequeue bool) {
			t.Helper()
			result, err := wrapped.Reconcile(context.WithValue(t.Context(), callerKey{}, true), request(namespace))
			isRequeued := result.RequeueAfter > 0
			if !errors.Is(err, wantErr) || isRequeued != wantRequeue {
				t.Errorf("%q: got %+v and %v, want requeue %t and %v", namespace, result, err, wantRequeue, wantErr)
			}
		}
		expect("other", nil, true) // the namespaces are not known yet
		r.startWithInformer("a", "slow", "forbidden")
		expect("", reached, false)
		expect("a", reached, false)
		expect("slow", nil, true)
		expect("forbidden", nil, true)
		expect("other", nil, false)
		close(r.server.slow)
		r.deselect("a")
		synctest.Wait()
		expect("slow", reached, false)
		expect("a", nil, false)
	})
}

func TestRemovalCancelsAndAwaitsAReconcile(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("a", "settings")
		r.startWithInformer("a")
		cause := make(chan lifecycle.Cause, 1)
		finish := make(chan struct{})
		inner := func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			<-ctx.Done()
			cause <- lifecycle.CauseOf(ctx)
			<-finish
			if err := r.cache.Get(ctx, req.NamespacedName, &corev1.ConfigMap{}); err != nil {
				t.Errorf("the cache stopped before the reconcile: %v", err)
			}
			return reconcile.Result{}, ctx.Err()
		}
		wrapped := r.tenants.Wrap(reconcile.Func(inner))
		go func() {
			if result, err := wrapped.Reconcile(t.Context(), request("a")); err != nil || !result.IsZero() {
				t.Errorf("got %+v and %v, want the request dropped", result, err)
			}
		}()
		synctest.Wait()
		r.deselect("a")
		if got := <-cause; got != lifecycle.CauseRemoved {
			t.Errorf("the cause is %v", got)
		}
		synctest.Wait()
		if status, _ := r.tenants.Lifecycle().Status("a"); status.Phase != lifecycle.Stopping {
			t.Errorf("the stop did not wait: %+v", status)
		}
		close(finish)
		synctest.Wait()
		if status, known := r.tenants.Lifecycle().Status("a"); known {
			t.Errorf("the stop did not end: %+v", status)
		}
	})
}

func TestTheFirstRequestsOfASlowNamespaceAreNotPutOff(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		wrapped := r.tenants.Wrap(reconcile.Func(doNothing))
		r.create("slow", "x")
		h := r.addHandler(func(string) { // a worker that is quicker than the rest of the start
			result, err := wrapped.Reconcile(t.Context(), request("slow"))
			if err != nil || result.RequeueAfter > time.Second {
				t.Errorf("got %+v and %v", result, err)
			}
		})
		r.startWithInformer("slow")
		time.Sleep(time.Minute)
		if result, _ := wrapped.Reconcile(t.Context(), request("slow")); result.RequeueAfter < time.Second {
			t.Errorf("a namespace that has not synced is polled every %v", result.RequeueAfter)
		}
		close(r.server.slow)
		h.wantReceived("add x")
	})
}

func TestAHandoverDropsNoRequest(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		enqueue := r.addManualController(r.logRequest)
		r.start()
		r.sink.Elsewhere("a")
		r.sink.Elsewhere("left")
		const many = 3000
		for i := range many {
			enqueue("a", fmt.Sprint(i))
		}
		enqueue("left", "x")
		time.Sleep(24 * time.Hour)
		r.wantLogged()

		r.addTenant("left") // this ends what Elsewhere has said
		r.deselect("left")
		r.takeLog()
		r.addTenant("left")
		r.addTenant("a")
		if got := len(r.takeLog()); got != many {
			t.Errorf("%d requests were reconciled after the takeover, want %d", got, many)
		}
	})
}

func TestALoopOnAReconcilesContextLastsUntilItsTenantStops(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		enqueue := r.addManualController(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			go func() {
				<-ctx.Done()
				r.log(fmt.Sprint(req, " ", context.Cause(ctx)))
			}()
			return reconcile.Result{}, nil
		})
		r.start("a", "b")
		for _, namespace := range []string{"a", "b", ""} {
			enqueue(namespace, "x")
		}
		time.Sleep(time.Hour)
		r.wantLogged()
		r.deselect("a")
		r.wantLogged("a/x removed")
	})
}

func TestAPinnedNamespaceThatLosesItsLabelStartsItsLoopsAgain(t *testing.T) {
	opts := rigOptions{cache: cache.Options{DefaultNamespaces: map[string]cache.Config{"home": {}}}}
	withManager(t, opts, func(t *testing.T, r *rig) {
		var loops atomic.Int64
		r.addController(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			loops.Add(1)
			go func() {
				<-ctx.Done()
				loops.Add(-1)
			}()
			return reconcile.Result{}, nil
		})
		r.create("home", "scaler")
		r.start("home")
		if loops.Load() == 0 {
			t.Fatal("set-up")
		}
		<-r.deselect("home")
		time.Sleep(time.Minute)
		if loops.Load() == 0 {
			t.Error("the namespace is still pinned, but its loop has ended and its object was not reconciled again")
		}
	})
}
