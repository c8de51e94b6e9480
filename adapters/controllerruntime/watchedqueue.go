package controllerruntime

import (
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

// watch keeps queue as the controller's, and returns the wrapper that the controller and its handlers
// use.
func (c *controllerState[R]) watch(
	queue workqueue.TypedRateLimitingInterface[R],
) workqueue.TypedRateLimitingInterface[R] {
	c.queue = queue
	watched := watchedQueue[R]{TypedRateLimitingInterface: queue, state: c}
	if priorities, ok := queue.(priorityqueue.PriorityQueue[R]); ok {
		return watchedPriorityQueue[R]{watchedQueue: watched, priorities: priorities}
	}
	return watched
}

// A watchedQueue tells a controllerState what is added, when the workers start, and when they stop.
type watchedQueue[R comparable] struct {
	workqueue.TypedRateLimitingInterface[R]
	state *controllerState[R]
}

func (q watchedQueue[R]) Add(req R) {
	q.state.onAdd(req)
	q.state.queue.Add(req)
}

func (q watchedQueue[R]) AddAfter(req R, delay time.Duration) {
	q.state.onAdd(req)
	q.state.queue.AddAfter(req, delay)
}

func (q watchedQueue[R]) AddRateLimited(req R) {
	q.state.onAdd(req)
	q.state.queue.AddRateLimited(req)
}

func (q watchedQueue[R]) Get() (req R, shutDown bool) {
	q.state.onWorkerRequest()
	return q.state.queue.Get()
}

func (q watchedQueue[R]) ShutDown() {
	q.state.queue.ShutDown()
	q.state.onShutDown()
}

// A watchedPriorityQueue is a watchedQueue that also has the methods of a priority queue.
type watchedPriorityQueue[R comparable] struct {
	watchedQueue[R]
	priorities priorityqueue.PriorityQueue[R]
}

func (q watchedPriorityQueue[R]) AddWithOpts(opts priorityqueue.AddOpts, requests ...R) {
	for _, req := range requests {
		q.state.onAdd(req)
	}
	q.priorities.AddWithOpts(opts, requests...)
}

func (q watchedPriorityQueue[R]) GetWithPriority() (req R, priority int, shutDown bool) {
	q.state.onWorkerRequest()
	return q.priorities.GetWithPriority()
}
