package controllerruntime_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

func TestReadyWaitsForTheInitialNamespaces(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		wantError(t, r.tenants.Ready(nil), "not running")
		informer := r.startWithInformer("slow")
		wantError(t, r.tenants.Ready(nil), "still starting")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := r.cache.GetInformer(ctx, &corev1.ConfigMap{}); !apierrors.IsTimeout(err) || informer.HasSynced() {
			t.Errorf("the informer did not wait: %v", err)
		}
		close(r.server.slow)
		synctest.Wait()
		must(t, r.tenants.Ready(nil))
	})
}

func TestANamespaceThatNeverSyncsHoldsUpReadinessForOneAttempt(t *testing.T) {
	opts := rigOptions{tenants: controllerruntime.Options{Lifecycle: lifecycle.Options{StartTimeout: time.Minute}}}
	withCache(t, opts, func(t *testing.T, r *rig) {
		informer := r.startWithInformer("a", "hung")
		wantError(t, r.tenants.Ready(nil), "still starting")
		time.Sleep(time.Minute + time.Second)
		if err := r.tenants.Ready(nil); err != nil || !informer.HasSynced() {
			t.Errorf("HasSynced is %t, and Ready says %v", informer.HasSynced(), err)
		}
	})
}

func TestAManagerStopsAlthoughItsSourceHasNeverSynced(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.server.putConfigMap("a", "one")
		r.addController(r.logRequest)
		ctx, cancel := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- r.mgr.Start(ctx) }()
		sink := <-r.sinks
		sink.Report(errors.New("namespaces are forbidden"))
		time.Sleep(time.Minute)
		wantError(t, r.tenants.Ready(nil), "")

		began := time.Now()
		cancel()
		must(t, <-stopped)
		if waited := time.Since(began); waited != 0 {
			t.Errorf("the stop took %v", waited)
		}
		r.wantLogged()
	})
}

func TestWatchingFailsWhileAKindIsRefusedEverywhere(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		both := r.tenants.Watching(&corev1.ConfigMap{}, &corev1.Secret{})
		one := r.tenants.Watching(&corev1.ConfigMap{})
		r.startWithInformer()
		must(t, both(nil))
		r.addTenant("a")
		r.addTenant("hung")
		r.awaitPhase("a", lifecycle.Degraded)
		must(t, errors.Join(r.tenants.Ready(nil), one(nil)))
		wantError(t, both(nil), "secrets")
	})
}

func TestASubscriberDoesNotWaitForTheSyncThatWaitsForIt(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		waiter := lifecycle.Funcs[string]{Add: func(ctx context.Context, _ string) error {
			if !r.cache.WaitForCacheSync(ctx) {
				return errors.New("not synced")
			}
			return nil
		}}
		must(t, r.tenants.Lifecycle().Register("waiter", waiter, controllerruntime.CacheSubscriber))
		r.startWithInformer("a")
		time.Sleep(time.Second)
		must(t, r.tenants.Ready(nil))
		if status, _ := r.tenants.Lifecycle().Status("a"); status.Phase != lifecycle.Active {
			t.Errorf("a is %v (%v)", status.Phase, status.Err)
		}
	})
}

func TestAFailedStartReleasesTheManager(t *testing.T) {
	opts := rigOptions{tenants: controllerruntime.Options{Lifecycle: lifecycle.Options{StartTimeout: -1}}}
	withCache(t, opts, func(t *testing.T, r *rig) {
		wantError(t, r.cache.Start(t.Context()), "StartTimeout")
		if !r.cache.WaitForCacheSync(t.Context()) {
			t.Error("a manager would never read Start's error")
		}
		wantError(t, r.tenants.Ready(nil), "not running")
		wantError(t, r.cache.List(t.Context(), &corev1.ConfigMapList{}), "not synced")
	})
}

func TestACacheThatIsStoppedEarlyHasNotSynced(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		t.Cleanup(func() { // after the cache has stopped
			if r.cache.WaitForCacheSync(context.Background()) {
				t.Error("WaitForCacheSync is true")
			}
		})
		r.startWithInformer("slow")
	})
}

func TestAHungNamespaceDoesNotOutlastAControllersSyncTimeout(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.startWithoutInformer()
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second) // the controller allows 2 minutes
		defer cancel()
		_, err := r.cache.GetInformer(ctx, &corev1.ConfigMap{})
		must(t, err)
		h := r.addHandler()
		select {
		case <-h.registration.HasSyncedChecker().Done():
		case <-ctx.Done():
			t.Error("the handler did not sync")
		}
		h.wantReceived("add x")
	})
}
