package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// publish is a reconciler that takes an error for an empty list, as real ones do.
func (o *operator) publish(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	names, _ := o.listAll(ctx)
	write, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if write.Err() == nil {
		o.note("published " + names)
	}
	return reconcile.Result{}, nil
}

func TestNoReconcileActsOnAListThatLacksATenantFromBefore(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusInternalServerError} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			withOperator(t, func(t *testing.T, o *operator) {
				must(t, o.forConfigMaps().Complete(reconcile.Func(o.publish)))
				o.change("ADDED", "a", "x")
				o.change("ADDED", "pager-team", "pager")
				o.fail("pager-team", code)
				o.start("a", "pager-team")
				time.Sleep(time.Hour)
				o.noted()

				_, err := o.listAll(t.Context())
				if !errors.Is(err, informerset.ErrNotSynced) || strings.Contains(err.Error(), "pager") {
					t.Errorf("got %v, want ErrNotSynced without a tenant's name", err)
				}
				wantError(t, o.tenants.Lifecycle().Health().SourceErr, "pager-team holds up lists over all namespaces")
				status, _ := o.tenants.Lifecycle().Status("pager-team")
				wantError(t, status.Holdup, "lists over all namespaces")

				o.fail("pager-team", 0)
				time.Sleep(time.Minute)
				o.noted("published pager x")
				must(t, o.tenants.Lifecycle().Health().SourceErr)
			})
		})
	}
}

func TestAReconcileWhoseListFailedIsRequeuedWhateverItReturned(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		enqueue := o.enqueuer(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			names, err := o.listAll(ctx)
			if err == nil {
				o.note(names)
			}
			return reconcile.Result{}, reconcile.TerminalError(err)
		})
		o.change("ADDED", "a", "x")
		o.start("a")
		o.sink.Unsure(func(string) bool { return true }) // no event tells of its end
		enqueue("", "all")
		o.noted()
		o.sink.Unsure(nil)
		time.Sleep(time.Minute)
		o.noted("x")
	})
}

func TestATenantThatWasNeverServedBlocksNobody(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		must(t, o.forConfigMaps().Complete(reconcile.Func(o.publish)))
		o.change("ADDED", "a", "x")
		o.change("ADDED", "new", "y")
		o.start("a")
		o.noted("published x")
		o.fail("new", http.StatusForbidden)
		o.sink.Add("new", "")
		o.sink.Add("hung", "")
		o.settle()
		began := time.Now()
		names, err := o.listAll(t.Context())
		must(t, errors.Join(err, o.tenants.Lifecycle().Health().SourceErr))
		if names != "x" || time.Since(began) != 0 {
			t.Errorf("got %q after %v", names, time.Since(began))
		}

		o.fail("new", 0)
		time.Sleep(time.Minute)
		o.noted("published x y")
	})
}

func TestAListWaitsBrieflyForATenantThatIsTakenOver(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		o.listKind()
		o.change("ADDED", "slow", "x")
		o.start()
		o.sink.Elsewhere("slow")
		if _, err := o.listAll(t.Context()); !errors.Is(err, informerset.ErrHeldElsewhere) {
			t.Errorf("beside another replica, got %v", err)
		}
		o.sink.Add("slow", "")
		time.AfterFunc(time.Second, func() { close(o.slow) })
		names, err := o.listAll(t.Context())
		if names != "x" {
			t.Errorf("got %q and %v", names, err)
		}

		o.sink.Elsewhere("hung")
		o.sink.Add("hung", "")
		began := time.Now()
		for range 10 {
			_, err = o.listAll(t.Context())
			wantError(t, err, "not synced")
		}
		if took := time.Since(began); took != 5*time.Second {
			t.Errorf("ten lists took %v", took)
		}
	})
}

func TestMapFunctionsAndThoseWhoAskGetTheTenantsThatHaveSynced(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		mapper := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
			names, err := o.listAll(context.Background())
			o.note(fmt.Sprint("mapped ", names, " ", err))
			return nil
		})
		must(t, builder.ControllerManagedBy(o.mgr).Named("mapper").Watches(&corev1.ConfigMap{}, mapper).Complete(reconcile.Func(o.record)))
		o.fail("b", http.StatusForbidden)
		o.start("a", "b")
		o.change("ADDED", "a", "x")
		o.noted("mapped x <nil>")

		var skipped controllerruntime.Skipped
		names, err := o.listAll(t.Context(), &skipped)
		if got := fmt.Sprint(names, skipped.Namespaces, err); got != "x[b] <nil>" {
			t.Errorf("got %s", got)
		}
	})
}

func TestARequestThatListedAcrossNamespacesRunsAgainWhenTheTenantsChange(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		enqueue := o.enqueuer(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if req.Name == "all" {
				return o.publish(ctx, req)
			}
			_, err := o.listAll(ctx, client.InNamespace("a"))
			o.note("own")
			return reconcile.Result{}, err
		})
		o.change("ADDED", "a", "x")
		o.change("ADDED", "b", "y")
		o.start("a")
		enqueue("", "all")
		enqueue("a", "own")
		o.noted("published x", "own")
		o.sink.Add("b", "")
		o.noted("published x y")
		o.sink.Remove("a", lifecycle.Deselected)
		o.noted("published y")
		o.sink.Remove("b", lifecycle.Deselected)
		o.noted("published ")
	})
}

func TestChangesFireWithoutATenantAndForAnotherReplicas(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		changes := controllerruntime.Changes(o.tenants, func(namespace string) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: "for:" + namespace}}}
		})
		must(t, builder.ControllerManagedBy(o.mgr).Named("changes").WatchesRawSource(changes).Complete(reconcile.Func(o.record)))
		o.start()
		o.noted("/for:")
		o.sink.Elsewhere("other")
		o.noted("/for:other")
	})
}

// The reconciler rebuilds one result from all objects, whichever object has changed.
func TestOnlyTheLastDeletedObjectOfATenantIsListedForAgain(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		must(t, o.forConfigMaps().Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			o.note(req.String())
			_, err := o.listAll(ctx)
			return reconcile.Result{}, err
		})))
		o.start("a")
		for i := range 2000 {
			o.change("ADDED", "a", fmt.Sprint(i))
			o.change("DELETED", "a", fmt.Sprint(i))
		}
		o.news()
		time.Sleep(time.Minute)
		for _, joins := range []string{"b", "c", "d"} {
			o.sink.Add(joins, "")
			if n := len(o.news()); n != 1 {
				t.Errorf("no object exists, and the join of the empty tenant %s caused %d reconciles", joins, n)
			}
		}
	})
}

func TestABusyTenantDoesNotKeepALeaverInAResult(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		var published atomic.Value
		enqueue := o.enqueuer(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if req.Namespace == "busy" { // polls a backend, which takes 200 ms, each second
				time.Sleep(200 * time.Millisecond)
				return reconcile.Result{RequeueAfter: time.Second}, nil
			}
			names, err := o.listAll(ctx)
			published.Store(names)
			return reconcile.Result{}, err
		})
		o.change("ADDED", "leaver", "route")
		o.start("busy", "leaver")
		enqueue("", "gateway")
		for i := range 10 {
			enqueue("busy", fmt.Sprint(i))
		}
		o.settle()
		if published.Load() != "route" {
			t.Fatalf("set-up: %v", published.Load())
		}
		<-o.sink.Remove("leaver", lifecycle.Deselected)
		time.Sleep(5 * time.Second)
		if got := published.Load(); got != "" {
			t.Errorf("5 seconds after its tenant left, the result still holds %q", got)
		}
	})
}

func TestAnErrorThatOnlyStrictGivesIsTheReconcilersToHandle(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		must(t, o.forConfigMaps().Complete(o.tenants.Wrap(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			_, _ = o.listAll(ctx, controllerruntime.Strict{}) // sweeps only if this succeeds
			if ctx.Err() != nil {                             // as any write would
				return reconcile.Result{}, ctx.Err()
			}
			return o.record(ctx, req)
		}))))
		o.start("a")
		o.fail("stranger", http.StatusForbidden)
		o.sink.Add("stranger", "")
		o.settle()
		o.change("ADDED", "a", "x")
		time.Sleep(time.Minute)
		o.noted("a/x")

		o.sink.Elsewhere("other") // now any list fails, and its reconcile with it
		o.change("ADDED", "a", "y")
		o.noted()
	})
}

func TestAStrangersRetriesRerunNoLister(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		must(t, o.forConfigMaps().Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			o.note(req.String())
			_, err := o.listAll(ctx)
			return reconcile.Result{}, err
		})))
		o.change("ADDED", "a", "x")
		o.start("a")
		o.news()
		o.fail("stranger", http.StatusForbidden)
		o.sink.Add("stranger", "")
		o.sink.Add("hung", "")
		time.Sleep(time.Hour)
		if n := len(o.news()); n != 0 {
			t.Errorf("%d reconciles", n)
		}
	})
}
