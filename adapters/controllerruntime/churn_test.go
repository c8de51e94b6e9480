package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestANamespaceThatReturnsDuringASlowFailingCleanupKeepsItsNewCache(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		var tries atomic.Int32
		must(t, f.tenants.Lifecycle().Register("cleaner", lifecycle.Funcs[string]{Remove: func(context.Context, string) error {
			time.Sleep(time.Second)
			if tries.Add(1) < 3 {
				return errors.New("not yet")
			}
			return nil
		}}, controllerruntime.CacheSubscriber))
		f.change("ADDED", "a", "x")
		l := f.listen()
		f.run("a")
		f.wanted.Remove("a")
		f.isNow("a", lifecycle.Stopping)
		must(t, f.wanted.Add("a"))
		l.heard("add x")
		f.reaches("a", lifecycle.Active)
		if tries.Load() != 3 {
			t.Errorf("the namespace returned after %d tries", tries.Load())
		}
		time.Sleep(time.Minute)
		f.change("ADDED", "a", "y")
		l.heard("add x", "add y")
		f.lists(client.InNamespace("a"), "x", "y")
	})
}

func TestHandlersMayReadAndChangeTheNamespaces(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "a", "x")
		l := f.listen(func(event string) {
			_, known := f.tenants.Lifecycle().Status("a")
			err := errors.Join(f.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace("a")),
				f.List(t.Context(), &corev1.ConfigMapList{}), f.wanted.Add("b"))
			if err != nil || !known {
				t.Errorf("in %s: known is %t, and the error %v", event, known, err)
			}
			if event == "add last" {
				f.wanted.Remove("a")
			}
		})
		f.run() // a key that is there at boot may start before the source has synced
		must(t, f.wanted.Add("a"))
		f.isNow("a", lifecycle.Active)
		f.change("ADDED", "a", "last")
		l.heard("add x", "add last")
		f.isNow("a", lifecycle.Stopped)
		f.isNow("b", lifecycle.Active)
	})
}

func TestHandlersAndIndexesSeeEachObjectOnceWheneverTheyAreAdded(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "slow", "x")
		listeners, calls := map[string]*listener{}, atomic.Int32{}
		join := func(when string) {
			listeners[when] = f.listen()
			must(t, f.IndexField(t.Context(), &corev1.ConfigMap{}, when, func(obj client.Object) []string {
				calls.Add(1)
				return []string{obj.GetName()}
			}))
		}
		join("before")
		f.run("slow")
		f.isNow("slow", lifecycle.Starting)
		join("during")
		close(f.slow)
		f.reaches("slow", lifecycle.Active)
		join("after")
		for run := range int32(2) {
			for when, l := range listeners {
				l.heard("add x")
				f.lists(client.MatchingFields{when: "x"}, "x")
				f.lists(client.MatchingFields{when: "y"})
			}
			if want := 3 * (run + 1); calls.Load() != want {
				t.Errorf("the indexes were called %d times, want %d", calls.Load(), want)
			}
			f.wanted.Remove("slow")
			f.reaches("slow", lifecycle.Stopped)
			must(t, f.wanted.Add("slow"))
			f.reaches("slow", lifecycle.Active)
		}
	})
}

func TestRemovingOneHandlerLeavesTheOther(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		stays, goes := f.listen(), f.listen()
		informer := f.run("a")
		f.change("ADDED", "a", "x")
		must(t, informer.RemoveEventHandler(goes.registration))
		f.change("DELETED", "a", "x")
		stays.heard("add x", "delete x")
		goes.heard("add x")
	})
}

func TestABlockedHandlerIsNamedAndHearsNoDeleteTwice(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		release := make(chan struct{})
		l := f.listen(func(event string) {
			if event == "delete x" {
				<-release
			}
		})
		f.run("a", "b")
		f.change("ADDED", "a", "x")
		f.change("ADDED", "a", "y")
		f.change("DELETED", "a", "x")
		f.change("DELETED", "a", "y") // still queued when the namespace leaves
		f.wanted.Remove("a")
		time.Sleep(time.Minute)
		wantError(t, f.reaches("a", lifecycle.Stopping).Err, "configmaps handler")
		f.change("ADDED", "b", "z")
		close(release)
		f.isNow("a", lifecycle.Stopped)
		l.heard("add x", "add y", "delete x", "add z")
	})
}

func TestAnObjectDeletedBetweenRunsDoesNotLinger(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "a", "x")
		f.run("a")
		f.lists(client.InNamespace("a"), "x")
		f.wanted.Remove("a")
		f.reaches("a", lifecycle.Stopped)
		if open := f.openWatches("a"); open != 0 {
			t.Errorf("%d watches are open", open)
		}
		f.change("DELETED", "a", "x")
		must(t, f.wanted.Add("a"))
		f.reaches("a", lifecycle.Active)
		f.lists(client.InNamespace("a"))
	})
}

func TestADeleteThatTheWatchMissedIsHeardWithItsObject(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "a", "x")
		l := f.listen()
		f.run("a")
		f.change("EXPIRED", "a", "x")
		time.Sleep(time.Minute)
		l.heard("add x", "delete x")
		f.lists(client.InNamespace("a"))
	})
}

func TestAStrictListWaitsForASlowNamespaceAndAPlainOneNamesIt(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "a", "x")
		f.change("ADDED", "slow", "y")
		f.run("a")
		must(t, f.wanted.Add("slow"))
		f.isNow("slow", lifecycle.Starting)
		var skipped controllerruntime.Skipped
		f.lists(&skipped, "x")
		if diff := cmp.Diff([]string{"slow"}, skipped.Namespaces); diff != "" {
			t.Errorf("skipped (-want +got):\n%s", diff)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := f.List(ctx, &corev1.ConfigMapList{}, controllerruntime.Strict{}); !errors.Is(err, informerset.ErrNotSynced) {
			t.Errorf("got %v, want ErrNotSynced", err)
		}
		close(f.slow)
		f.reaches("slow", lifecycle.Active)
		f.lists(controllerruntime.Strict{}, "x", "y")
		f.lists(&skipped, "x", "y")
		if len(skipped.Namespaces) > 0 {
			t.Errorf("a whole list says that it skipped %v", skipped.Namespaces)
		}
	})
}

func TestHungNamespacesDelayANewcomerByOneSlotAndARemovalNotAtAll(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.run("healthy")
		for i := range 100 {
			must(t, f.wanted.Add(fmt.Sprint("hung", i)))
		}
		synctest.Wait()
		must(t, f.wanted.Add("newcomer"))
		f.wanted.Remove("healthy")
		f.isNow("healthy", lifecycle.Stopped)
		time.Sleep(250 * time.Millisecond)
		f.isNow("newcomer", lifecycle.Active)
	})
}

func TestNamespacesThatFailTogetherRetryApart(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		_, err := f.GetInformer(t.Context(), &corev1.Secret{}) // forbidden everywhere
		must(t, err)
		namespaces := make([]string, 500)
		for i := range namespaces {
			namespaces[i] = fmt.Sprint("tenant", i)
		}
		f.start(namespaces...)
		began, crowds := time.Now(), map[time.Duration]int{}
		for _, namespace := range namespaces {
			status, _ := f.tenants.Lifecycle().Status(namespace)
			wait := status.NextRetry.Sub(began)
			if status.Phase != lifecycle.Failed || wait <= 0 || wait > 250*time.Millisecond {
				t.Fatalf("%s is %v, with a retry in %v", namespace, status.Phase, wait)
			}
			crowds[wait.Truncate(10*time.Millisecond)]++
		}
		for wait, crowd := range crowds {
			if crowd > len(namespaces)/4 {
				t.Errorf("%d retries in the 10 ms from %v", crowd, wait)
			}
		}
	})
}

func TestANamespaceThatNeverSyncsHoldsUpReadinessForOneAttempt(t *testing.T) {
	withLiveServer(t, lifecycle.Options{StartTimeout: time.Minute}, func(t *testing.T, f liveFixture) {
		informer := f.run("a", "hung")
		wantError(t, f.tenants.Ready(nil), "still starting")
		time.Sleep(time.Minute + time.Second)
		if err := f.tenants.Ready(nil); err != nil || !informer.HasSynced() {
			t.Errorf("HasSynced is %t, and Ready says %v", informer.HasSynced(), err)
		}
	})
}

func TestANamespaceThatLacksOneKindIsServedAndDegraded(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "a", "x")
		l := f.listen()
		_, err := f.GetInformer(t.Context(), &corev1.Secret{})
		must(t, err)
		f.run("a")
		if err := f.reaches("a", lifecycle.Degraded).Err; !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want the 403", err)
		}
		if err := f.Get(t.Context(), client.ObjectKey{Namespace: "a", Name: "x"}, &corev1.Secret{}); !errors.Is(err, informerset.ErrNotSynced) {
			t.Errorf("got %v, want ErrNotSynced", err)
		}
		f.lists(client.InNamespace("a"), "x")
		l.heard("add x")
	})
}

func TestRegistrationsAreIndependent(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		blocked, other := f.listen(func(string) { <-t.Context().Done() }), f.listen()
		f.change("ADDED", "a", "x")
		f.run("a")
		f.change("ADDED", "a", "y")
		blocked.heard("add x")
		other.heard("add x", "add y")
	})
}

func TestAReadThatGivesUpIsATimeoutAndOneOfAHungKindFailsByItself(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.runWithoutAKind()
		key := client.ObjectKey{Namespace: "hung", Name: "x"}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for _, err := range []error{f.Get(ctx, key, &corev1.ConfigMap{}), f.List(ctx, &corev1.ConfigMapList{}, client.InNamespace("hung"))} {
			if !apierrors.IsTimeout(err) || !errors.Is(err, informerset.ErrNotSynced) {
				t.Errorf("got %v, want a timeout and ErrNotSynced", err)
			}
		}
		began := time.Now()
		wantError(t, f.Get(t.Context(), key, &corev1.ConfigMap{}), "no answer")
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("the read took %v", took)
		}
	})
}

func TestANamespaceThatIsQueuedAtShutdownMakesNoRequest(t *testing.T) {
	withLiveServer(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, f liveFixture) {
		t.Cleanup(func() { // after the cache has stopped
			time.Sleep(time.Minute)
			if !f.asked["hung"] || f.asked["queued"] {
				t.Errorf("there were requests for %v, want only hung", f.asked)
			}
		})
		f.run("hung")
		must(t, f.wanted.Add("queued"))
		f.isNow("queued", lifecycle.Pending)
	})
}

// runWithoutAKind leaves "a" and "hung" Active, so that ConfigMaps are a late kind in both.
func (f liveFixture) runWithoutAKind() {
	f.Helper()
	f.change("ADDED", "a", "x")
	f.run("a")
	must(f.T, f.RemoveInformer(f.Context(), &corev1.ConfigMap{}))
	synctest.Wait()
	must(f.T, f.wanted.Add("hung"))
	f.isNow("hung", lifecycle.Active)
}

func TestTheFirstListOfAKindSkipsAHungNamespaceAsLaterOnesDo(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.runWithoutAKind()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var list corev1.ConfigMapList
		var skipped controllerruntime.Skipped
		must(t, f.List(ctx, &list, &skipped))
		if len(list.Items) != 1 || len(skipped.Namespaces) != 1 {
			t.Errorf("got %v, and skipped %v", list.Items, skipped.Namespaces)
		}
	})
}

func TestAHungNamespaceDoesNotOutlastAControllersSyncTimeout(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.runWithoutAKind()
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second) // the controller allows 2 minutes
		defer cancel()
		_, err := f.GetInformer(ctx, &corev1.ConfigMap{})
		must(t, err)
		l := f.listen()
		select {
		case <-l.registration.HasSyncedChecker().Done():
		case <-ctx.Done():
			t.Error("the handler did not sync")
		}
		l.heard("add x")
	})
}
