// Package fair is a priority queue for controller-runtime that goes round the
// tenants. It cannot wrap the stock queue, which hands out only its own first item
// and can drop none.
package fair

import (
	"container/list"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

// A Queue implements priorityqueue.PriorityQueue.
type Queue[T comparable] struct {
	// OnShutDown is called at the first ShutDown, unless it is nil. Set it before the Queue is used.
	OnShutDown func()

	limiter   workqueue.TypedRateLimiter[T]
	tenantOf  func(T) string
	perTenant int
	metrics   metrics
	closed    chan struct{}
	running   sync.WaitGroup // the Queue's two goroutines, which ShutDown waits for

	// mu guards the fields below. The unexported methods that do not take it need it to be held.
	mu       sync.Mutex
	changed  sync.Cond // signalled when an item can be handed out, and at shutdown
	tenants  map[string]*tenant[T]
	inFlight map[T]work[T]
	rounds   rounds[T]
	delays   delays[T]
	ready    int // how many items are queued and not delayed
	idle     int // how many calls of Get are waiting
	workers  int // the most that were ever idle or busy at once, which is the controller's number
	shutDown bool
}

// A tenant is forgotten when it has nothing queued, in flight or in backoff.
type tenant[T comparable] struct {
	name     string
	queued   map[T]*item[T]
	limited  map[T]bool                    // the keys that the limiter has a backoff for
	limiter  workqueue.TypedRateLimiter[T] // nil until one of its keys is rate limited
	inFlight int
}

// An item is either delayed or ready. A ready item is in a lane, unless its key is in flight.
type item[T comparable] struct {
	key      T
	tenant   *tenant[T]
	priority int
	readyAt  time.Time

	delayed bool
	index   int    // in the heap of delays
	serial  uint64 // orders the delayed items that have the same readyAt

	lane  *lane[T]
	place *list.Element
}

// work is one key that is in flight.
type work[T comparable] struct {
	tenant *tenant[T]
	since  time.Time
}

// New returns a Queue, which must be shut down. If perTenant is not positive, a tenant may
// have all workers but one.
//
// limiter may be nil. If it is one of client-go's token buckets, or a MaxOf that has some,
// each tenant gets buckets of its own with the same rate and burst.
func New[T comparable](
	name string, limiter workqueue.TypedRateLimiter[T], tenantOf func(T) string, perTenant int,
) *Queue[T] {
	defaults := stockDefaults[T]()
	if limiter == nil {
		limiter = defaults.RateLimiter
	}
	q := &Queue[T]{
		limiter:   limiter,
		tenantOf:  tenantOf,
		perTenant: perTenant,
		metrics:   newMetrics(defaults.MetricProvider, name),
		closed:    make(chan struct{}),
		tenants:   map[string]*tenant[T]{},
		inFlight:  map[T]work[T]{},
		delays:    newDelays[T](),
	}
	q.changed.L = &q.mu
	q.running.Go(q.measureUnfinished)
	q.running.Go(q.endDelays)
	return q
}

// Add queues key at priority 0.
func (q *Queue[T]) Add(key T) { q.AddWithOpts(priorityqueue.AddOpts{}, key) }

// AddAfter queues key once the delay is over.
func (q *Queue[T]) AddAfter(key T, delay time.Duration) {
	q.AddWithOpts(priorityqueue.AddOpts{After: delay}, key)
}

// AddRateLimited queues key when the limiter allows it.
func (q *Queue[T]) AddRateLimited(key T) {
	q.AddWithOpts(priorityqueue.AddOpts{RateLimited: true}, key)
}

// AddWithOpts queues keys. A key that is already queued keeps the higher priority and the shorter
// delay.
func (q *Queue[T]) AddWithOpts(opts priorityqueue.AddOpts, keys ...T) {
	for _, key := range keys {
		name := q.tenantOf(key)
		delay := opts.After
		if opts.RateLimited {
			allowed := q.limiterOf(name).When(key)
			if delay == 0 || allowed < delay {
				delay = allowed
			}
		}
		q.add(name, key, ptr.Deref(opts.Priority, 0), delay, opts.RateLimited)
	}
}

// limiterOf returns a tenant's limiter. That may be the user's code, so the caller must use it without
// the lock.
func (q *Queue[T]) limiterOf(name string) workqueue.TypedRateLimiter[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shutDown {
		return q.limiter
	}
	t := q.ensureTenant(name)
	if t.limiter == nil {
		t.limiter = withOwnBuckets(q.limiter)
	}
	return t.limiter
}

func (q *Queue[T]) ensureTenant(name string) *tenant[T] {
	t := q.tenants[name]
	if t == nil {
		t = &tenant[T]{name: name, queued: map[T]*item[T]{}, limited: map[T]bool{}}
		q.tenants[name] = t
	}
	return t
}

// add queues one key of the tenant name. limited says that the limiter now has a backoff for it.
func (q *Queue[T]) add(name string, key T, priority int, delay time.Duration, limited bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shutDown {
		return
	}
	t := q.ensureTenant(name)
	if limited {
		t.limited[key] = true
	}
	if delay > 0 {
		q.metrics.retries.Inc()
	}
	it := t.queued[key]
	switch {
	case it == nil:
		t.queued[key] = &item[T]{key: key, tenant: t, priority: priority}
		q.schedule(t.queued[key], delay)
	case it.delayed:
		it.priority = max(it.priority, priority)
		if delay <= 0 || delay < time.Until(it.readyAt) {
			q.delays.remove(it)
			q.schedule(it, delay)
		}
	case priority > it.priority:
		q.rounds.remove(it)
		q.metrics.depth.Dec(it.priority)
		q.metrics.depth.Inc(priority)
		it.priority = priority
		q.offer(it)
	}
}

// schedule delays an item, or makes it ready if delay is not positive.
func (q *Queue[T]) schedule(it *item[T], delay time.Duration) {
	if delay > 0 {
		q.delays.add(it, delay)
		return
	}
	it.readyAt = time.Now()
	q.ready++
	q.metrics.adds.Inc()
	q.metrics.depth.Inc(it.priority)
	q.offer(it)
}

// offer puts a ready item in its lane. If its key is in flight, Done does that later.
func (q *Queue[T]) offer(it *item[T]) {
	if _, busy := q.inFlight[it.key]; !busy {
		q.rounds.push(it)
		q.wake()
	}
}

// wake wakes one waiting Get, if there is an item for it.
func (q *Queue[T]) wake() {
	if q.idle > 0 && q.next() != nil {
		q.changed.Signal()
	}
}

// next returns the lane whose turn it is, among the tenants that are below their cap, or nil.
func (q *Queue[T]) next() *lane[T] {
	if q.perTenant > 0 {
		return q.rounds.next(q.perTenant)
	}
	return q.rounds.next(max(q.workers-1, 1))
}

// Get is GetWithPriority without the priority.
func (q *Queue[T]) Get() (key T, shutDown bool) {
	key, _, shutDown = q.GetWithPriority()
	return key, shutDown
}

// GetWithPriority blocks until there is a key to work on, or the Queue is shut down.
func (q *Queue[T]) GetWithPriority() (key T, priority int, shutDown bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.idle++
	q.workers = max(q.workers, q.idle+len(q.inFlight))
	lane := q.next()
	for lane == nil && !q.shutDown {
		q.changed.Wait()
		lane = q.next()
	}
	q.idle--
	if q.shutDown {
		return key, 0, true
	}
	it := q.rounds.take(lane)
	now := time.Now()
	q.dequeue(it)
	q.metrics.latency.Observe(now.Sub(it.readyAt).Seconds())
	q.inFlight[it.key] = work[T]{tenant: it.tenant, since: now}
	it.tenant.inFlight++
	q.wake()
	return it.key, it.priority, false
}

// dequeue removes an item, whether it is delayed or ready.
func (q *Queue[T]) dequeue(it *item[T]) {
	delete(it.tenant.queued, it.key)
	if it.delayed {
		q.delays.remove(it)
		return
	}
	q.rounds.remove(it)
	q.ready--
	q.metrics.depth.Dec(it.priority)
}

// Done ends the work on a key from Get.
func (q *Queue[T]) Done(key T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w, ok := q.inFlight[key]
	if !ok {
		return
	}
	delete(q.inFlight, key)
	w.tenant.inFlight--
	q.metrics.work.Observe(time.Since(w.since).Seconds())
	if again := w.tenant.queued[key]; again != nil && !again.delayed {
		q.rounds.push(again)
	}
	q.tidy(w.tenant)
	q.wake()
}

// tidy forgets t if it has nothing queued, in flight or in backoff.
func (q *Queue[T]) tidy(t *tenant[T]) {
	if len(t.queued)+len(t.limited)+t.inFlight == 0 {
		delete(q.tenants, t.name)
	}
}

// Forget resets key's backoff.
func (q *Queue[T]) Forget(key T) {
	q.limiter.Forget(key)
	name := q.tenantOf(key)
	q.mu.Lock()
	defer q.mu.Unlock()
	if t := q.tenants[name]; t != nil {
		delete(t.limited, key)
		q.tidy(t)
	}
}

// Drop forgets a tenant's queued keys, their backoff and its token buckets.
func (q *Queue[T]) Drop(name string) {
	for key := range q.clear(name) {
		q.limiter.Forget(key)
	}
}

// clear is the part of Drop that needs the lock. It returns the keys that have a backoff.
func (q *Queue[T]) clear(name string) (limited map[T]bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := q.tenants[name]
	if t == nil {
		return nil
	}
	for _, it := range t.queued {
		q.dequeue(it)
	}
	limited = t.limited
	t.limited = map[T]bool{}
	t.limiter = nil
	q.tidy(t)
	return limited
}

// NumRequeues returns how often the limiter has delayed key since it was last forgotten.
func (q *Queue[T]) NumRequeues(key T) int { return q.limiter.NumRequeues(key) }

// Len counts the keys that are queued and not delayed.
func (q *Queue[T]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.ready
}

// ShuttingDown reports whether ShutDown was called.
func (q *Queue[T]) ShuttingDown() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.shutDown
}

// ShutDown drops what is queued, and ends every Get.
func (q *Queue[T]) ShutDown() {
	q.mu.Lock()
	first := !q.shutDown
	q.shutDown = true
	for _, t := range q.tenants {
		for _, it := range t.queued {
			q.dequeue(it)
		}
	}
	q.changed.Broadcast()
	q.mu.Unlock()
	if first {
		close(q.closed)
		if q.OnShutDown != nil {
			q.OnShutDown()
		}
	}
	q.running.Wait()
}

// ShutDownWithDrain is ShutDown, as in the stock queue.
func (q *Queue[T]) ShutDownWithDrain() { q.ShutDown() }
