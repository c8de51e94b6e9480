package controllerruntime_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
)

func TestARequestThatListedAcrossNamespacesRunsAgainWhenTheTenantsChange(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		enqueue := r.addManualController(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if req.Name == "all" {
				return r.publish(ctx, req)
			}
			_, err := r.list(ctx, client.InNamespace("a"))
			r.log("own")
			return reconcile.Result{}, err
		})
		r.create("a", "x")
		r.create("b", "y")
		r.start("a")
		enqueue("", "all")
		enqueue("a", "own")
		r.wantLogged("published x", "own")
		r.addTenant("b")
		r.wantLogged("published x y")
		r.deselect("a")
		r.wantLogged("published y")
		r.deselect("b")
		r.wantLogged("published ")
	})
}

// The reconciler rebuilds one result from all objects, whichever object has changed.
func TestOnlyTheLastDeletedObjectOfATenantIsListedForAgain(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.addController(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			r.log(req.String())
			_, err := r.list(ctx)
			return reconcile.Result{}, err
		})
		r.start("a")
		for i := range 2000 {
			r.create("a", fmt.Sprint(i))
			r.delete("a", fmt.Sprint(i))
		}
		r.takeLog()
		time.Sleep(time.Minute)
		for _, joins := range []string{"b", "c", "d"} {
			r.addTenant(joins)
			if n := len(r.takeLog()); n != 1 {
				t.Errorf("no object exists, and the join of the empty tenant %s caused %d reconciles", joins, n)
			}
		}
	})
}

func TestABusyTenantDoesNotKeepOneThatHasLeftInAResult(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		var published atomic.Value
		enqueue := r.addManualController(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if req.Namespace == "busy" { // polls a backend, which takes 200 ms, each second
				time.Sleep(200 * time.Millisecond)
				return reconcile.Result{RequeueAfter: time.Second}, nil
			}
			names, err := r.list(ctx)
			published.Store(names)
			return reconcile.Result{}, err
		})
		r.create("leaver", "route")
		r.start("busy", "leaver")
		enqueue("", "gateway")
		for i := range 10 {
			enqueue("busy", fmt.Sprint(i))
		}
		r.settle()
		if published.Load() != "route" {
			t.Fatalf("set-up: %v", published.Load())
		}
		<-r.deselect("leaver")
		time.Sleep(5 * time.Second)
		if got := published.Load(); got != "" {
			t.Errorf("5 seconds after its tenant left, the result still holds %q", got)
		}
	})
}

func TestTheRetriesOfATenantThatWasNeverServedRequeueNoRequest(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.addController(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			r.log(req.String())
			_, err := r.list(ctx)
			return reconcile.Result{}, err
		})
		r.create("a", "x")
		r.start("a")
		r.takeLog()
		r.server.fail("stranger", http.StatusForbidden)
		r.addTenant("stranger")
		r.addTenant("hung")
		time.Sleep(time.Hour)
		if n := len(r.takeLog()); n != 0 {
			t.Errorf("%d reconciles", n)
		}
	})
}

func TestChangesFireWithoutATenantAndForAnotherReplicas(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		changes := controllerruntime.Changes(r.tenants, func(namespace string) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: "for:" + namespace}}}
		})
		must(t, builder.ControllerManagedBy(r.mgr).Named("changes").
			WatchesRawSource(changes).
			Complete(reconcile.Func(r.logRequest)))
		r.start()
		r.wantLogged("/for:")
		r.sink.Elsewhere("other")
		r.wantLogged("/for:other")
	})
}

// An immediateQueue handles each request at once.
type immediateQueue struct {
	workqueue.TypedRateLimitingInterface[string]
	add func(string)
}

func (q immediateQueue) Add(req string) { q.add(req) }

func TestChangesFireOnceTheCacheReflectsThem(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("a", "x")
		r.create("slow", "y")
		r.start("a")
		r.wantList(client.InNamespace(""), "x") // a kind that is only read holds up no start
		synctest.Wait()
		seen := make(chan string, 10)
		changes := controllerruntime.Changes(r.tenants, func(namespace string) []string { return []string{namespace} })
		must(t, changes.Start(t.Context(), immediateQueue{add: func(namespace string) {
			var list corev1.ConfigMapList
			err := r.cache.List(t.Context(), &list)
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
		r.addTenant("slow")
		expect()
		close(r.server.slow)
		expect("slow 2 <nil>")
		r.deselect("a")
		expect("a 1 <nil>")
	})
}
