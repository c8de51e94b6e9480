package controllerruntime_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
)

func TestTenantsTakeTurnsWithOrWithoutWrapAndPriorities(t *testing.T) {
	for _, way := range []string{"plain", "wrapped", "without priorities"} {
		t.Run(way, func(t *testing.T) {
			withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
				slowly := func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
					time.Sleep(time.Millisecond)
					return r.logRequest(ctx, req)
				}
				var reconciler reconcile.Reconciler = reconcile.Func(slowly)
				opts := controller.Options{UsePriorityQueue: new(way != "without priorities")}
				if way == "wrapped" {
					reconciler = r.tenants.Wrap(reconcile.Func(r.tenants.Wrap(reconciler).Reconcile))
					opts.NewQueue = r.tenants.FairQueue(controllerruntime.QueueOptions{})
				}
				must(t, r.forConfigMaps().WithOptions(opts).Complete(reconciler))
				for i := range 25 {
					r.create("a", fmt.Sprint(i))
					r.create("b", fmt.Sprint(i))
				}
				r.start("a", "b")
				turns := ""
				for _, req := range r.takeLog() {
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
		withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
			opts := controller.Options{Reconciler: reconcile.Func(r.logRequest), UsePriorityQueue: &usePriorities}
			c, err := controller.New("c", r.mgr, opts)
			must(t, err)
			must(t, c.Watch(source.Func(func(_ context.Context, q requestQueue) error {
				queue := q.(priorityqueue.PriorityQueue[reconcile.Request])
				for priority, name := range []string{"low", "high"} {
					req := reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}
					queue.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, req)
				}
				return nil
			})))
			r.start()
			if got := fmt.Sprint(r.takeLog()); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestAControllerKeepsAQueueOfItsOwn(t *testing.T) {
	withManager(t, rigOptions{}, func(t *testing.T, r *rig) {
		var adds atomic.Int32
		newQueue := func(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) requestQueue {
			return countingQueue{workqueue.NewTypedRateLimitingQueue(limiter), &adds}
		}
		opts := controller.Options{NewQueue: newQueue}
		must(t, r.forConfigMaps().WithOptions(opts).Complete(reconcile.Func(r.logRequest)))
		r.create("a", "x")
		r.start("a")
		r.wantLogged("a/x")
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
