package controllerruntime

import (
	"sync"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
)

// A wiredController is a controllerState without its request type.
type wiredController interface {
	// isWorking reports whether its workers have started, and so its sources have synced.
	isWorking() bool
	// isElected reports whether it runs only on the replica that wins the manager's election.
	isElected() bool
	// wake queues the requests that are parked for namespace, and wakeAll those of every namespace.
	wake(namespace string)
	wakeAll()
	// requeueListingRequests queues the requests whose last reconcile listed across namespaces.
	requeueListingRequests()
	// forget drops what is kept about the deleted objects of a tenant that has left.
	forget(namespace string)
}

// controllerState is what Tenants keep for one controller of their manager: the requests that
// cannot run now, and those that must run again when the tenants change.
type controllerState[R comparable] struct {
	tenants     *Tenants
	namespaceOf func(R) string
	elected     bool
	unregister  func()
	working     atomic.Bool
	// queue is the controller's queue, without the watchedQueue around it. It is set before any
	// request is reconciled.
	queue workqueue.TypedRateLimitingInterface[R]

	listingRequests listingRequests[R]

	mu     sync.Mutex
	parked parking[R]
}

func (c *controllerState[R]) isWorking() bool { return c.working.Load() }
func (c *controllerState[R]) isElected() bool { return c.elected }

// onWorkerRequest is called whenever a worker asks the queue for a request. The first call shows that
// the controller has started, which drains and markIfHealthy wait for. It shows nothing once the manager
// is stopping, because a controller that is cancelled starts its workers without waiting for its sources.
func (c *controllerState[R]) onWorkerRequest() {
	if c.working.Load() || c.tenants.managerStop.hasBegun() {
		return
	}
	wasWorking := c.working.Swap(true)
	if wasWorking {
		return
	}
	t := c.tenants
	t.progress.Notify()
	if t.controllersAreWorking() {
		for _, tenant := range t.running.All() {
			t.markIfHealthy(tenant)
		}
	}
}

// onAdd is called before a request is queued. If a handler is receiving a deletion just now, it
// records that the request stands for one.
func (c *controllerState[R]) onAdd(req R) {
	t := c.tenants
	namespace := c.namespaceOf(req)
	if key, ok := objectOf(req); ok && t.deleteEvents.has(key) {
		c.listingRequests.onDeletionQueued(namespace, req)
	}
	tenant, isRunning := t.running.Get(namespace)
	if !isRunning || tenant.delivering.Load() == 0 {
		return
	}
	if c.willServe(tenant) && !c.queue.ShuttingDown() {
		addDeletion(tenant, c, req)
	}
}

// willServe reports whether the controller is sure to reconcile the tenant's requests, so that a stop
// may wait for it. A controller's handlers receive events before its workers start, and an elected one
// may be only warming up on a standby replica.
func (c *controllerState[R]) willServe(tenant *tenantRun) bool {
	if c.isWorking() || !c.elected {
		return true
	}
	// Without shards only the leader drains, so its controllers are about to start.
	return tenant.isDraining() && !c.tenants.leadership.isSharded()
}

// onShutDown is called once the queue has shut down. Stops and drains no longer wait for the
// controller, unless the manager's stop has cut its start short. It may then not have named its kinds,
// so it stays registered, and no drain can succeed without them in the time that the caches run on.
func (c *controllerState[R]) onShutDown() {
	if c.isWorking() || !c.tenants.managerStop.hasBegun() {
		c.unregister()
	}
	for _, tenant := range c.tenants.running.All() {
		tenant.forgetController(c)
	}
	c.tenants.progress.Notify()
}

// requeueNow queues requests, and cuts their backoff short.
func (c *controllerState[R]) requeueNow(requests []R) {
	for _, req := range requests {
		c.queue.Forget(req)
		c.queue.Add(req)
	}
}

// park keeps a request that cannot run now, until wake is called for its namespace.
func (c *controllerState[R]) park(namespace string, req R) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parked.add(namespace, req)
}

// wake queues the requests that are parked for namespace. Each is routed again when a worker takes it,
// and so may be parked again.
func (c *controllerState[R]) wake(namespace string) {
	c.mu.Lock()
	requests := c.parked.take(namespace)
	c.mu.Unlock()
	for _, req := range requests {
		c.queue.Add(req)
	}
}

func (c *controllerState[R]) wakeAll() {
	c.mu.Lock()
	namespaces := c.parked.namespaces()
	c.mu.Unlock()
	for _, namespace := range namespaces {
		c.wake(namespace)
	}
}

// onList is called when req's reconcile lists across namespaces.
func (c *controllerState[R]) onList(req R) {
	c.listingRequests.add(c.namespaceOf(req), req, func() bool {
		key, _ := objectOf(req)
		return c.tenants.group.Holds(key)
	})
}

func (c *controllerState[R]) requeueListingRequests() {
	for _, req := range c.listingRequests.take() {
		c.queue.Add(req)
	}
}

func (c *controllerState[R]) forget(namespace string) { c.listingRequests.forget(namespace) }

// wake queues the requests that any controller has parked for namespace.
func (t *Tenants) wake(namespace string) {
	for c := range t.controllers.all {
		c.wake(namespace)
	}
}

// controllersAreWorking reports whether every controller that is to run on this replica has started,
// and so has asked the cache for its kinds. With shards, an elected one may never run here.
func (t *Tenants) controllersAreWorking() bool {
	for c := range t.controllers.all {
		mayNeverRun := c.isElected() && t.leadership.isSharded()
		if !c.isWorking() && !mayNeverRun {
			return false
		}
	}
	return true
}

func (t *Tenants) anyControllerIsWorking() bool {
	for c := range t.controllers.all {
		if c.isWorking() {
			return true
		}
	}
	return false
}
