package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// publish is a reconciler that takes an error for an empty list, as real ones do.
func (r *rig) publish(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	names, _ := r.list(ctx)
	write, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if write.Err() == nil {
		r.log("published " + names)
	}
	return reconcile.Result{}, nil
}

func TestNoReconcileActsOnAListThatLacksATenantFromBefore(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusInternalServerError} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
				r.addController(r.publish)
				r.create("a", "x")
				r.create("pager-team", "pager")
				r.server.fail("pager-team", code)
				r.start("a", "pager-team")
				time.Sleep(time.Hour)
				r.wantLogged()

				_, err := r.list(t.Context())
				if !errors.Is(err, informerset.ErrNotSynced) || strings.Contains(err.Error(), "pager") {
					t.Errorf("got %v, want ErrNotSynced without a tenant's name", err)
				}
				wantError(t, r.tenants.Lifecycle().Health().SourceErr, "pager-team holds up lists over all namespaces")
				status, _ := r.tenants.Lifecycle().Status("pager-team")
				wantError(t, status.Holdup, "lists over all namespaces")

				r.server.fail("pager-team", 0)
				time.Sleep(time.Minute)
				r.wantLogged("published pager x")
				must(t, r.tenants.Lifecycle().Health().SourceErr)
			})
		})
	}
}

func TestAReconcileWhoseListFailedIsRequeuedWhateverItReturned(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		enqueue := r.addManualController(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			names, err := r.list(ctx)
			if err == nil {
				r.log(names)
			}
			return reconcile.Result{}, reconcile.TerminalError(err)
		})
		r.create("a", "x")
		r.start("a")
		r.sink.Unsure(func(string) bool { return true }) // no event tells of its end
		enqueue("", "all")
		r.wantLogged()
		r.sink.Unsure(nil)
		time.Sleep(time.Minute)
		r.wantLogged("x")
	})
}

func TestATenantThatWasNeverServedBlocksNobody(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.addController(r.publish)
		r.create("a", "x")
		r.create("new", "y")
		r.start("a")
		r.wantLogged("published x")
		r.server.fail("new", http.StatusForbidden)
		r.addTenant("new")
		r.addTenant("hung")
		r.settle()
		began := time.Now()
		names, err := r.list(t.Context())
		must(t, errors.Join(err, r.tenants.Lifecycle().Health().SourceErr))
		if names != "x" || time.Since(began) != 0 {
			t.Errorf("got %q after %v", names, time.Since(began))
		}

		r.server.fail("new", 0)
		time.Sleep(time.Minute)
		r.wantLogged("published x y")
	})
}

func TestAListWaitsBrieflyForATenantThatIsTakenOver(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.addController(doNothing)
		r.create("slow", "x")
		r.start()
		r.sink.Elsewhere("slow")
		if _, err := r.list(t.Context()); !errors.Is(err, informerset.ErrHeldElsewhere) {
			t.Errorf("beside another replica, got %v", err)
		}
		r.addTenant("slow")
		time.AfterFunc(time.Second, func() { close(r.server.slow) })
		names, err := r.list(t.Context())
		if names != "x" {
			t.Errorf("got %q and %v", names, err)
		}

		r.sink.Elsewhere("hung")
		r.addTenant("hung")
		began := time.Now()
		for range 10 {
			_, err = r.list(t.Context())
			wantError(t, err, "not synced")
		}
		if took := time.Since(began); took != 5*time.Second {
			t.Errorf("ten lists took %v", took)
		}
	})
}

func TestAReconcilesListOverAllNamespacesWaitsForItsOwn(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("a", "x")
		r.create("slow", "y")
		// A kind whose first use is a read holds up no namespace's start.
		wantError(t, r.cache.List(t.Context(), &corev1.ConfigMapList{}), "not started")
		r.startWithInformer("a")
		r.addTenant("slow")
		r.addTenant("hung")
		r.wantPhase("slow", lifecycle.Active)
		time.AfterFunc(time.Second, func() { close(r.server.slow) })
		var list corev1.ConfigMapList
		_, err := r.tenants.Wrap(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, r.cache.List(ctx, &list)
		})).Reconcile(t.Context(), request("slow"))
		must(t, err)
		if len(list.Items) != 2 {
			t.Errorf("got %d objects, want x and y", len(list.Items))
		}
	})
}

func TestMapFunctionsAndThoseWhoAskGetTheTenantsThatHaveSynced(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		mapper := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
			names, err := r.list(context.Background())
			r.log(fmt.Sprint("mapped ", names, " ", err))
			return nil
		})
		must(t, builder.ControllerManagedBy(r.mgr).Named("mapper").
			Watches(&corev1.ConfigMap{}, mapper).
			Complete(reconcile.Func(r.logRequest)))
		r.server.fail("b", http.StatusForbidden)
		r.start("a", "b")
		r.create("a", "x")
		r.wantLogged("mapped x <nil>")

		var skipped controllerruntime.Skipped
		names, err := r.list(t.Context(), &skipped)
		if got := fmt.Sprint(names, skipped.Namespaces, err); got != "x[b] <nil>" {
			t.Errorf("got %s", got)
		}
	})
}

func TestTheFirstListOfAKindSkipsAHungNamespaceAsLaterOnesDo(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.startWithoutInformer()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var list corev1.ConfigMapList
		var skipped controllerruntime.Skipped
		must(t, r.cache.List(ctx, &list, &skipped))
		if len(list.Items) != 1 || len(skipped.Namespaces) != 1 {
			t.Errorf("got %v, and skipped %v", list.Items, skipped.Namespaces)
		}
	})
}

func TestAStrictListWaitsForASlowNamespaceAndAPlainOneNamesIt(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.create("a", "x")
		r.create("slow", "y")
		r.startWithInformer("a")
		r.addTenant("slow")
		r.wantPhase("slow", lifecycle.Starting)
		var skipped controllerruntime.Skipped
		r.wantList(&skipped, "x")
		if diff := cmp.Diff([]string{"slow"}, skipped.Namespaces); diff != "" {
			t.Errorf("skipped (-want +got):\n%s", diff)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := r.cache.List(ctx, &corev1.ConfigMapList{}, controllerruntime.Strict{})
		if !errors.Is(err, informerset.ErrNotSynced) {
			t.Errorf("got %v, want ErrNotSynced", err)
		}
		close(r.server.slow)
		r.awaitPhase("slow", lifecycle.Active)
		r.wantList(controllerruntime.Strict{}, "x", "y")
		r.wantList(&skipped, "x", "y")
		if len(skipped.Namespaces) > 0 {
			t.Errorf("a whole list says that it skipped %v", skipped.Namespaces)
		}
	})
}

func TestStrictListFailsWhileATransformRefusesAnObject(t *testing.T) {
	refuseInB := func(obj any) (any, error) {
		if obj.(client.Object).GetNamespace() == "b" {
			return nil, errors.New("unreadable")
		}
		return obj, nil
	}
	withCache(t, rigOptions{cache: cache.Options{DefaultTransform: refuseInB}}, func(t *testing.T, r *rig) {
		r.create("a", "x")
		r.create("b", "y")
		r.startWithInformer("a")
		must(t, r.cache.List(t.Context(), &corev1.ConfigMapList{}))
		r.addTenant("b")
		synctest.Wait()
		must(t, r.cache.List(t.Context(), &corev1.ConfigMapList{}))
		_, err := r.list(t.Context(), controllerruntime.Strict{})
		wantError(t, err, "cannot be read in full")
		status, _ := r.tenants.Lifecycle().Status("b")
		wantError(t, status.Err, "unreadable")
	})
}

func TestStrictListOfAClusterScopedKindFailsWhileATransformRefusesAnObject(t *testing.T) {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeRoot)
	refuse := func(any) (any, error) { return nil, errors.New("unreadable") }
	withCache(t, rigOptions{cache: cache.Options{Mapper: mapper, DefaultTransform: refuse}}, func(t *testing.T, r *rig) {
		r.create("", "x")
		r.startWithInformer()
		must(t, r.cache.List(t.Context(), &corev1.ConfigMapList{}))
		wantError(t, r.cache.List(t.Context(), &corev1.ConfigMapList{}, controllerruntime.Strict{}), "unreadable")
	})
}

func TestAnErrorThatOnlyStrictGivesIsTheReconcilersToHandle(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		inner := reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			// A real reconciler would delete orphans only if this List succeeds, and go on either way.
			// Its writes would fail if its context had been cancelled.
			_, _ = r.list(ctx, controllerruntime.Strict{})
			if ctx.Err() != nil {
				return reconcile.Result{}, ctx.Err()
			}
			return r.logRequest(ctx, req)
		})
		must(t, r.forConfigMaps().Complete(r.tenants.Wrap(inner)))
		r.start("a")
		r.server.fail("stranger", http.StatusForbidden)
		r.addTenant("stranger")
		r.settle()
		r.create("a", "x")
		time.Sleep(time.Minute)
		r.wantLogged("a/x")

		r.sink.Elsewhere("other") // now any list fails, and its reconcile with it
		r.create("a", "y")
		r.wantLogged()
	})
}
