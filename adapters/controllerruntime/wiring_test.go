package controllerruntime_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

func TestTheManagerTiesEachControllerToItsTenants(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		enqueue := o.enqueuer(o.record)
		o.listKind()
		o.start("a")
		o.sink.Add("slow", "")
		for _, namespace := range []string{"a", "slow", "stranger", ""} {
			enqueue(namespace, "x")
		}
		o.noted("a/x", "/x")
		time.Sleep(time.Minute)
		close(o.slow)
		o.noted("slow/x")
	})
}

// listKind adds a controller for ConfigMaps that does nothing.
func (o *operator) listKind() {
	must(o.T, o.forConfigMaps().Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, nil
	})))
}

func TestTenantsTakeTurnsWithOrWithoutWrapAndPriorities(t *testing.T) {
	for _, way := range []string{"plain", "wrapped", "without priorities"} {
		t.Run(way, func(t *testing.T) {
			withOperator(t, func(t *testing.T, o *operator) {
				var r reconcile.Reconciler = reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
					time.Sleep(time.Millisecond)
					return o.record(ctx, req)
				})
				opts := controller.Options{UsePriorityQueue: new(way != "without priorities")}
				if way == "wrapped" {
					r = o.tenants.Wrap(reconcile.Func(o.tenants.Wrap(r).Reconcile))
					opts.NewQueue = o.tenants.FairQueue(controllerruntime.QueueOptions{})
				}
				must(t, o.forConfigMaps().WithOptions(opts).Complete(r))
				for i := range 25 {
					o.change("ADDED", "a", fmt.Sprint(i))
					o.change("ADDED", "b", fmt.Sprint(i))
				}
				o.start("a", "b")
				turns := ""
				for _, req := range o.news() {
					turns += req[:1]
				}
				if turns != strings.Repeat("ab", 25) && turns != strings.Repeat("ba", 25) {
					t.Errorf("the turns were %s", turns)
				}
			})
		})
	}
}

func TestPrioritiesCountUnlessTheyAreTurnedOff(t *testing.T) {
	for usePriorities, want := range map[bool]string{true: "[/high /low]", false: "[/low /high]"} {
		withOperator(t, func(t *testing.T, o *operator) {
			c, err := controller.New("c", o.mgr, controller.Options{Reconciler: reconcile.Func(o.record), UsePriorityQueue: &usePriorities})
			must(t, err)
			must(t, c.Watch(source.Func(func(_ context.Context, q requestQueue) error {
				for priority, name := range []string{"low", "high"} {
					req := reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}
					q.(priorityqueue.PriorityQueue[reconcile.Request]).AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, req)
				}
				return nil
			})))
			o.start()
			if got := fmt.Sprint(o.news()); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestAControllerKeepsAQueueOfItsOwn(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		var adds atomic.Int32
		newQueue := func(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) requestQueue {
			return countingQueue{workqueue.NewTypedRateLimitingQueue(limiter), &adds}
		}
		must(t, o.forConfigMaps().WithOptions(controller.Options{NewQueue: newQueue}).Complete(reconcile.Func(o.record)))
		o.change("ADDED", "a", "x")
		o.start("a")
		o.noted("a/x")
		if adds.Load() != 1 {
			t.Errorf("the queue got %d requests", adds.Load())
		}
	})
}

type countingQueue struct {
	requestQueue
	adds *atomic.Int32
}

func (q countingQueue) Add(req reconcile.Request) {
	q.adds.Add(1)
	q.requestQueue.Add(req)
}

func TestAddSaysWhatToWriteForAControllerThatItCannotWire(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		r := reconcile.TypedFunc[string](func(_ context.Context, namespace string) (reconcile.Result, error) {
			o.note(namespace)
			return reconcile.Result{}, nil
		})
		_, err := controller.NewTyped("typed", o.mgr, controller.TypedOptions[string]{Reconciler: r})
		wantError(t, err, "WrapTyped(tenants, namespaceOf, reconciler)")
		wantError(t, o.mgr.Add(futureController{}), "controller.NewUnmanaged")

		wrapped := controllerruntime.WrapTyped(o.tenants, func(namespace string) string { return namespace }, r)
		c, err := controller.NewTyped("typed", o.mgr, controller.TypedOptions[string]{Reconciler: wrapped})
		must(t, err)
		must(t, c.Watch(source.TypedFunc[string](func(_ context.Context, q workqueue.TypedRateLimitingInterface[string]) error {
			q.Add("a")
			q.Add("stranger")
			return nil
		})))
		o.start("a")
		o.noted("a")
	})
}

// A futureController has the methods of a controller, but not its fields.
type futureController struct {
	manager.RunnableFunc
	reconcile.Func
}

func (futureController) Watch(source.Source) error { return nil }
func (futureController) GetLogger() logr.Logger    { return logr.Discard() }

func TestAControllerWithinATypeOfTheUsersIsWiredToo(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		c, err := controller.NewUnmanaged("inner", controller.Options{Reconciler: reconcile.Func(o.record), SkipNameValidation: new(true)})
		must(t, err)
		must(t, c.Watch(source.Func(func(_ context.Context, q requestQueue) error {
			q.Add(request("a"))
			q.Add(request("stranger"))
			return nil
		})))
		must(t, o.mgr.Add(struct{ controller.Controller }{c}))
		o.start("a")
		o.noted("a/settings")
	})
}

func TestAHandoverDropsNoRequest(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		enqueue := o.enqueuer(o.record)
		o.start()
		o.sink.Elsewhere("a")
		o.sink.Elsewhere("left")
		const many = 3000
		for i := range many {
			enqueue("a", fmt.Sprint(i))
		}
		enqueue("left", "x")
		time.Sleep(24 * time.Hour)
		o.noted()

		o.sink.Add("left", "") // this ends what Elsewhere has said
		o.sink.Remove("left", lifecycle.Deselected)
		o.news()
		o.sink.Add("left", "")
		o.sink.Add("a", "")
		if got := len(o.news()); got != many {
			t.Errorf("%d requests were reconciled after the takeover, want %d", got, many)
		}
	})
}

func TestALoopOnAReconcilesContextLastsUntilItsTenantStops(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		enqueue := o.enqueuer(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			go func() {
				<-ctx.Done()
				o.note(fmt.Sprint(req, " ", context.Cause(ctx)))
			}()
			return reconcile.Result{}, nil
		})
		o.start("a", "b")
		for _, namespace := range []string{"a", "b", ""} {
			enqueue(namespace, "x")
		}
		time.Sleep(time.Hour)
		o.noted()
		o.sink.Remove("a", lifecycle.Deselected)
		o.noted("a/x removed")
	})
}

func TestAPinnedNamespaceThatLosesItsLabelStartsItsLoopsAgain(t *testing.T) {
	withOperator(t, func(t *testing.T, o *operator) {
		var loops atomic.Int64
		must(t, o.forConfigMaps().Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			loops.Add(1)
			go func() {
				<-ctx.Done()
				loops.Add(-1)
			}()
			return reconcile.Result{}, nil
		})))
		o.change("ADDED", "home", "scaler")
		o.start("home")
		if loops.Load() == 0 {
			t.Fatal("set-up")
		}
		<-o.sink.Remove("home", lifecycle.Deselected)
		time.Sleep(time.Minute)
		if loops.Load() == 0 {
			t.Error("the namespace is still pinned, but its loop has ended and its object was not reconciled again")
		}
	}, func(_ *controllerruntime.Options, m *manager.Options) {
		m.Cache.DefaultNamespaces = map[string]cache.Config{"home": {}}
	})
}
