package controllerruntime_test

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/lifecycle"
)

func TestHandlersFollowNamespacesAndReceiveNoDeleteWhenOneLeaves(t *testing.T) {
	opts := rigOptions{cache: cache.Options{SyncPeriod: new(time.Hour)}}
	withCache(t, opts, func(t *testing.T, r *rig) {
		r.create("a", "x")
		var adds, updates, deletes, rare atomic.Int32
		informer := r.startWithInformer()
		_, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { adds.Add(1) },
			UpdateFunc: func(_, _ any) { updates.Add(1) },
			DeleteFunc: func(any) { deletes.Add(1) },
		})
		must(t, err)
		for _, never := range []time.Duration{0, math.MaxInt64} {
			// The jitter is random, so try it several times.
			for range 20 {
				counter := toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { rare.Add(1) }}
				_, err = informer.AddEventHandlerWithResyncPeriod(counter, never)
				must(t, err)
			}
		}
		r.addTenant("a")
		time.Sleep(90 * time.Minute)
		r.deselect("a")
		synctest.Wait()
		r.addTenant("a")
		synctest.Wait()
		got := []int32{adds.Load(), updates.Load(), deletes.Load(), rare.Load()}
		if diff := cmp.Diff([]int32{2, 1, 0, 0}, got); diff != "" {
			t.Errorf("adds, resyncs, deletes and resyncs that are turned off (-want +got):\n%s", diff)
		}
	})
}

func TestHandlersMayReadAndChangeTheNamespaces(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("a", "x")
		h := r.addHandler(func(event string) {
			_, known := r.tenants.Lifecycle().Status("a")
			err := errors.Join(r.cache.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace("a")),
				r.cache.List(t.Context(), &corev1.ConfigMapList{}))
			r.addTenant("b")
			if err != nil || !known {
				t.Errorf("in %s: known is %t, and the error %v", event, known, err)
			}
			if event == "add last" {
				r.deselect("a")
			}
		})
		// The tenant is added later, because one that is there at boot may start before the source has
		// synced.
		r.startWithInformer()
		r.addTenant("a")
		r.wantPhase("a", lifecycle.Active)
		r.create("a", "last")
		h.wantReceived("add x", "add last")
		r.wantPhase("a", lifecycle.Stopped)
		r.wantPhase("b", lifecycle.Active)
	})
}

func TestHandlersAndIndexesSeeEachObjectOnceWheneverTheyAreAdded(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("slow", "x")
		handlers := map[string]*recordingHandler{}
		var calls atomic.Int32
		join := func(when string) {
			handlers[when] = r.addHandler()
			must(t, r.cache.IndexField(t.Context(), &corev1.ConfigMap{}, when, func(obj client.Object) []string {
				calls.Add(1)
				return []string{obj.GetName()}
			}))
		}
		join("before")
		r.startWithInformer("slow")
		r.wantPhase("slow", lifecycle.Starting)
		join("during")
		close(r.server.slow)
		r.awaitPhase("slow", lifecycle.Active)
		join("after")
		for run := range int32(2) {
			for when, h := range handlers {
				h.wantReceived("add x")
				r.wantList(client.MatchingFields{when: "x"}, "x")
				r.wantList(client.MatchingFields{when: "y"})
			}
			if want := 3 * (run + 1); calls.Load() != want {
				t.Errorf("the indexes were called %d times, want %d", calls.Load(), want)
			}
			r.deselect("slow")
			r.awaitPhase("slow", lifecycle.Stopped)
			r.addTenant("slow")
			r.awaitPhase("slow", lifecycle.Active)
		}
	})
}

func TestRemovingOneHandlerLeavesTheOther(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		stays, goes := r.addHandler(), r.addHandler()
		informer := r.startWithInformer("a")
		r.create("a", "x")
		must(t, informer.RemoveEventHandler(goes.registration))
		r.delete("a", "x")
		stays.wantReceived("add x", "delete x")
		goes.wantReceived("add x")
	})
}

func TestABlockedHandlerIsNamedAndReceivesNoDeleteTwice(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		h := r.addHandler(func(event string) {
			if event == "delete x" {
				<-release
			}
		})
		r.startWithInformer("a", "b")
		r.create("a", "x")
		r.create("a", "y")
		r.delete("a", "x")
		r.delete("a", "y") // still queued when the namespace leaves
		r.deselect("a")
		time.Sleep(time.Minute)
		wantError(t, r.awaitPhase("a", lifecycle.Stopping).Err, "configmaps handler")
		r.create("b", "z")
		close(release)
		r.wantPhase("a", lifecycle.Stopped)
		h.wantReceived("add x", "add y", "delete x", "add z")
	})
}

func TestADeleteThatTheWatchMissedIsReceivedWithItsObject(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("a", "x")
		h := r.addHandler()
		r.startWithInformer("a")
		r.server.deleteConfigMap("a", "x")
		r.server.expireWatches("a")
		time.Sleep(time.Minute)
		h.wantReceived("add x", "delete x")
		r.wantList(client.InNamespace("a"))
	})
}

func TestRegistrationsAreIndependent(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		blocked := r.addHandler(func(string) { <-t.Context().Done() })
		other := r.addHandler()
		r.create("a", "x")
		r.startWithInformer("a")
		r.create("a", "y")
		blocked.wantReceived("add x")
		other.wantReceived("add x", "add y")
	})
}

func TestOnlyTheTenantsAtBootAreInTheInitialList(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("boot", "x")
		r.create("later", "x")
		initial := map[string]bool{}
		_, err := r.startWithInformer("boot").AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
			AddFunc: func(obj any, isInitial bool) { initial[obj.(client.Object).GetNamespace()] = isInitial },
		})
		must(t, err)
		synctest.Wait()
		r.addTenant("later")
		synctest.Wait()
		if got := fmt.Sprint(initial); got != "map[boot:true later:false]" {
			t.Errorf("in the initial list: %s", got)
		}
	})
}
