package controllerruntime

import (
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/fair"
)

// QueueOptions configure a fair queue. The zero value works.
type QueueOptions struct {
	// MaxPerTenant caps the reconciles in flight for one namespace. Requests without
	// one count as another tenant's. The default is one less than the controller's
	// workers, so that one hung tenant stalls no other. With one worker the cap is 1:
	// tenants still take turns, but a reconcile that hangs stalls them all.
	MaxPerTenant int
}

// FairQueue returns a function for controller.Options.NewQueue. [Tenants.NewManager] gives
// each controller this queue, so call it only to set its options. The queue has the
// priorities, delays, rate limits and metrics of controller-runtime's priority queue,
// but within a priority it goes round the namespaces. It forgets the requests and the
// backoff of a tenant that leaves.
//
// Priorities stay strict. The objects that a controller finds at boot have a low one,
// so they wait while every worker has other work.
func (t *Tenants) FairQueue(
	opts QueueOptions,
) func(string, workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	return FairQueueTyped(t, requestNamespace, opts)
}

// FairQueueTyped is [Tenants.FairQueue] for a request type of your own. Set its result as NewQueue in
// controller.TypedOptions. namespaceOf returns the namespace that a request is for, or "" if it has
// none: pass the same function as to [WrapTyped]. The manager gives this queue to a controller whose
// reconciler is from WrapTyped, so call FairQueueTyped only to set its options.
func FairQueueTyped[R comparable](
	t *Tenants, namespaceOf func(R) string, opts QueueOptions,
) func(string, workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R] {
	return func(name string, limiter workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R] {
		queue := fair.New(name, limiter, namespaceOf, opts.MaxPerTenant)
		queue.OnShutDown = t.fairQueues.add(queue.Drop)
		return queue
	}
}
