package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestANamespaceThatReturnsDuringASlowFailingCleanupKeepsItsNewCache(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		var tries atomic.Int32
		cleaner := lifecycle.Funcs[string]{Remove: func(context.Context, string) error {
			time.Sleep(time.Second)
			try := tries.Add(1)
			if try < 3 {
				return errors.New("not yet")
			}
			return nil
		}}
		must(t, r.tenants.Lifecycle().Register("cleaner", cleaner, controllerruntime.CacheSubscriber))
		r.create("a", "x")
		h := r.addHandler()
		r.startWithInformer("a")
		r.deselect("a")
		r.wantPhase("a", lifecycle.Stopping)
		r.addTenant("a")
		h.wantReceived("add x")
		r.awaitPhase("a", lifecycle.Active)
		if tries.Load() != 3 {
			t.Errorf("the namespace returned after %d tries", tries.Load())
		}
		time.Sleep(time.Minute)
		r.create("a", "y")
		h.wantReceived("add x", "add y")
		r.wantList(client.InNamespace("a"), "x", "y")
	})
}

func TestAnObjectDeletedBetweenRunsDoesNotLinger(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("a", "x")
		r.startWithInformer("a")
		r.wantList(client.InNamespace("a"), "x")
		r.deselect("a")
		r.awaitPhase("a", lifecycle.Stopped)
		if open := r.server.openWatches("a"); open != 0 {
			t.Errorf("%d watches are open", open)
		}
		r.delete("a", "x")
		r.addTenant("a")
		r.awaitPhase("a", lifecycle.Active)
		r.wantList(client.InNamespace("a"))
	})
}

func TestHungNamespacesDelayANewcomerByOneSlotAndARemovalNotAtAll(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.startWithInformer("healthy")
		for i := range 100 {
			r.addTenant(fmt.Sprint("hung", i))
		}
		synctest.Wait()
		r.addTenant("newcomer")
		r.deselect("healthy")
		r.wantPhase("healthy", lifecycle.Stopped)
		time.Sleep(250 * time.Millisecond)
		r.wantPhase("newcomer", lifecycle.Active)
	})
}

func TestNamespacesThatFailTogetherRetryApart(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		_, err := r.cache.GetInformer(t.Context(), &corev1.Secret{}) // forbidden everywhere
		must(t, err)
		namespaces := tenantNames(500)
		r.start(namespaces...)
		began := time.Now()
		perInterval := map[time.Duration]int{}
		for _, namespace := range namespaces {
			status, _ := r.tenants.Lifecycle().Status(namespace)
			wait := status.NextRetry.Sub(began)
			if status.Phase != lifecycle.Failed || wait <= 0 || wait > 250*time.Millisecond {
				t.Fatalf("%s is %v, with a retry in %v", namespace, status.Phase, wait)
			}
			perInterval[wait.Truncate(10*time.Millisecond)]++
		}
		for wait, count := range perInterval {
			if count > len(namespaces)/4 {
				t.Errorf("%d retries in the 10 ms from %v", count, wait)
			}
		}
	})
}

func TestNamespacesDoNotShareARateLimit(t *testing.T) {
	// A QPS of zero gives client-go's default of 5. That limits lists but no watch-list, which the
	// lack of bookmarks rules out.
	opts := rigOptions{
		cache:      cache.Options{DefaultEnableWatchBookmarks: new(false)},
		editConfig: func(config *rest.Config) { config.QPS = 0 },
	}
	withCache(t, opts, func(t *testing.T, r *rig) {
		began := time.Now()
		r.startWithInformer(tenantNames(100)...)
		if !r.cache.WaitForCacheSync(t.Context()) || time.Since(began) > time.Second {
			t.Errorf("the cache took %v to sync", time.Since(began))
		}
	})
}

func TestANamespaceThatLacksOneKindIsServedAndDegraded(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("a", "x")
		h := r.addHandler()
		_, err := r.cache.GetInformer(t.Context(), &corev1.Secret{})
		must(t, err)
		r.startWithInformer("a")
		if err := r.awaitPhase("a", lifecycle.Degraded).Err; !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want the 403", err)
		}
		err = r.cache.Get(t.Context(), client.ObjectKey{Namespace: "a", Name: "x"}, &corev1.Secret{})
		if !errors.Is(err, informerset.ErrNotSynced) {
			t.Errorf("got %v, want ErrNotSynced", err)
		}
		r.wantList(client.InNamespace("a"), "x")
		h.wantReceived("add x")
	})
}

func TestANamespaceThatIsQueuedAtShutdownMakesNoRequest(t *testing.T) {
	opts := rigOptions{tenants: controllerruntime.Options{Lifecycle: lifecycle.Options{MaxConcurrentStarts: 1}}}
	withCache(t, opts, func(t *testing.T, r *rig) {
		t.Cleanup(func() { // after the cache has stopped
			time.Sleep(time.Minute)
			if !r.server.requested["hung"] || r.server.requested["queued"] {
				t.Errorf("there were requests for %v, want only hung", r.server.requested)
			}
		})
		r.startWithInformer("hung")
		r.addTenant("queued")
		r.wantPhase("queued", lifecycle.Pending)
	})
}

func TestATenantOverItsLimitFailsAloneAndIsNeverListedInPart(t *testing.T) {
	opts := rigOptions{tenants: controllerruntime.Options{MaxBytesPerKey: 8 << 10}}
	withCache(t, opts, func(t *testing.T, r *rig) {
		r.create("small", "x")
		r.startWithInformer("big", "small")
		for i := range 30 {
			r.create("big", fmt.Sprint("object-", i))
		}
		var tooLarge *informerset.TooLargeError
		status := r.awaitPhase("big", lifecycle.Failed)
		if !errors.As(status.Err, &tooLarge) || tooLarge.Resource != "configmaps" {
			t.Fatalf("it has failed with %v", status.Err)
		}
		for _, namespace := range []string{"big", ""} {
			err := r.cache.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(namespace))
			if !errors.Is(err, informerset.ErrNotSynced) {
				t.Errorf("a List in %q returned %v", namespace, err)
			}
		}
		r.wantList(client.InNamespace("small"), "x")
		for i := range 29 {
			r.delete("big", fmt.Sprint("object-", i))
		}
		r.awaitPhase("big", lifecycle.Active)
		r.wantList(client.InNamespace(""), "object-29", "x")
	})
}
