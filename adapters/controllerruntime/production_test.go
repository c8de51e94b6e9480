package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestAReadInAHungNamespaceFailsAndFreesItsWorker(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.start("a", "hung")
		began := time.Now()
		for range 100 {
			if err := f.Get(t.Context(), request("hung").NamespacedName, &corev1.ConfigMap{}); !errors.Is(err, informerset.ErrNotSynced) {
				t.Fatalf("got %v", err)
			}
		}
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("the reads took %v", took)
		}
	})
}

func TestOnlyTheTenantsAtBootAreInTheInitialList(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "boot", "x")
		f.change("ADDED", "later", "x")
		initial := map[string]bool{}
		_, err := f.run("boot").AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
			AddFunc: func(obj any, isInitial bool) { initial[obj.(client.Object).GetNamespace()] = isInitial },
		})
		must(t, err)
		synctest.Wait()
		must(t, f.wanted.Add("later"))
		synctest.Wait()
		if got := fmt.Sprint(initial); got != "map[boot:true later:false]" {
			t.Errorf("in the initial list: %s", got)
		}
	})
}

// A recorder is a queue that handles each request at once.
type recorder struct {
	workqueue.TypedRateLimitingInterface[string]
	add func(string)
}

func (r recorder) Add(req string) { r.add(req) }

func TestChangesFireOnceTheCacheReflectsThem(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		f.change("ADDED", "a", "x")
		f.change("ADDED", "slow", "y")
		f.start("a")
		f.lists(client.InNamespace(""), "x") // a kind that is only read holds up no start
		synctest.Wait()
		seen := make(chan string, 10)
		changes := controllerruntime.Changes(f.tenants, func(namespace string) []string { return []string{namespace} })
		must(t, changes.Start(t.Context(), recorder{add: func(namespace string) {
			var list corev1.ConfigMapList
			err := f.List(t.Context(), &list)
			seen <- fmt.Sprint(namespace, " ", len(list.Items), " ", err)
		}}))
		expect := func(want ...string) {
			t.Helper()
			time.Sleep(time.Second)
			var got []string
			for len(seen) > 0 {
				got = append(got, <-seen)
			}
			if fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		expect("a 1 <nil>")
		must(t, f.wanted.Add("slow"))
		expect()
		close(f.slow)
		expect("slow 2 <nil>")
		f.wanted.Remove("a")
		expect("a 1 <nil>")
	})
}

func TestWrapSaysThatTheManagerLacksTheCache(t *testing.T) {
	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: "a=b"})
	must(t, err)
	_, err = tenants.Wrap(nil).Reconcile(t.Context(), request("a"))
	wantError(t, err, "NewCache")
	wantError(t, tenants.Ready(nil), "NewCache")
}

func TestWatchingFailsWhileAKindIsRefusedEverywhere(t *testing.T) {
	withLiveServer(t, lifecycle.Options{}, func(t *testing.T, f liveFixture) {
		both, one := f.tenants.Watching(&corev1.ConfigMap{}, &corev1.Secret{}), f.tenants.Watching(&corev1.ConfigMap{})
		f.run()
		must(t, both(nil))
		must(t, errors.Join(f.wanted.Add("a"), f.wanted.Add("hung")))
		f.reaches("a", lifecycle.Degraded)
		must(t, errors.Join(f.tenants.Ready(nil), one(nil)))
		wantError(t, both(nil), "secrets")
	})
}

func TestTypedRequestsAreWrappedAndDroppedWithTheirTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type job struct{ tenant string }
		tenantOf := func(j job) string { return j.tenant }
		f := newFixture(t, controllerruntime.Options{}, cache.Options{})
		f.run("a", "b")
		reached := errors.New("reached")
		wrapped := controllerruntime.WrapTyped(f.tenants, tenantOf, reconcile.TypedFunc[job](func(context.Context, job) (reconcile.Result, error) {
			return reconcile.Result{}, reached
		}))
		queue := controllerruntime.FairQueueTyped(f.tenants, tenantOf, controllerruntime.QueueOptions{})("jobs", nil)
		defer queue.ShutDown()
		queue.AddRateLimited(job{"a"})
		queue.AddRateLimited(job{"b"})
		f.wanted.Remove("a")
		time.Sleep(time.Second)
		for tenant, want := range map[string]error{"a": nil, "b": reached} {
			has, unknown := f.tenants.Has(tenant)
			_, err := wrapped.Reconcile(t.Context(), job{tenant})
			if !errors.Is(err, want) || unknown != nil || has != (want != nil) || has != (queue.NumRequeues(job{tenant}) == 1) || queue.Len() != 1 {
				t.Errorf("%s: got %v, tenant: %t, %v; %d queued", tenant, err, has, unknown, queue.Len())
			}
		}
	})
}

func TestAPinnedRequestKeepsTheErrorOfAnotherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{DefaultNamespaces: map[string]cache.Config{"own": {}}})
		f.run()
		_, err := f.tenants.Wrap(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, f.Get(ctx, request("unlabelled").NamespacedName, &corev1.ConfigMap{})
		})).Reconcile(t.Context(), request("own"))
		if !errors.Is(err, informerset.ErrNotWatched) {
			t.Errorf("got %v", err)
		}
	})
}

func TestADrainThatIsCalledOffSendsTheObjectsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var manual resolver.Manual[string]
		finish := make(chan struct{})
		source, err := offboard.New(&manual, offboard.Options[string]{Drain: func(ctx context.Context, _ string) error {
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return ctx.Err()
		}})
		must(t, errors.Join(err, manual.Add("a"), manual.Add("b")))
		f := newFixture(t, controllerruntime.Options{Source: source}, cache.Options{})
		added := make(chan string, 10)
		_, err = f.run().AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(obj any) { added <- obj.(client.Object).GetNamespace() },
		})
		must(t, err)
		synctest.Wait()
		<-added
		<-added
		manual.Remove("a")
		manual.Remove("b")
		time.Sleep(time.Minute)
		must(t, manual.Add("a"))
		close(finish)
		synctest.Wait()
		if len(added) != 1 || <-added != "a" {
			t.Errorf("want one more event, in a; %d are left", len(added))
		}
	})
}
