package controllerruntime

import (
	"context"
	"maps"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
)

// maxDeletionTries is how often a deletion's reconcile may fail before a stop or a drain goes on
// without it.
const maxDeletionTries = 3

// deletions are a tenant's requests that stand for an object that is gone or is being deleted. No
// later event would bring those back, so a stop waits for them, and a drain admits them alone. A
// handler does not say which event a request is for, so they are all the requests that are queued
// while a handler is receiving such an event. The tenant's lock guards them.
type deletions struct {
	byController map[wiredController]deletionSet
	pending      int // how many have yet to be reconciled
}

// A deletionSet is a controllerDeletions without its request type.
type deletionSet interface {
	// retry limits the tries of the pending deletions, and returns a function that queues their
	// requests. Call that function after releasing the tenant's lock.
	retry() func()
	// countPending returns how many deletions have yet to be reconciled.
	countPending() int
	// forgetFinished forgets the deletions that are not pending.
	forgetFinished()
}

// controllerDeletions are the deletions of one controller in one tenant.
type controllerDeletions[R comparable] struct {
	controller *controllerState[R]
	byRequest  map[R]*deletion
}

// A deletion is the state of one request that stands for a deletion. During a drain it is kept after
// its reconcile, so that the request is admitted again, since a finalizer may need several reconciles.
type deletion struct {
	// serial counts the request's events. A reconcile finishes the deletion only if none came
	// meanwhile.
	serial    int
	isPending bool
	// triesLeft is zero, which means no limit, until a stop or a drain waits for the deletion.
	triesLeft int
}

func (set controllerDeletions[R]) retry() func() {
	var requests []R
	for req, d := range set.byRequest {
		if d.isPending {
			d.triesLeft = maxDeletionTries
			requests = append(requests, req)
		}
	}
	return func() { set.controller.requeueNow(requests) }
}

func (set controllerDeletions[R]) countPending() (pending int) {
	for _, d := range set.byRequest {
		if d.isPending {
			pending++
		}
	}
	return pending
}

func (set controllerDeletions[R]) forgetFinished() {
	maps.DeleteFunc(set.byRequest, func(_ R, d *deletion) bool { return !d.isPending })
}

// deliver gives one event to one handler, by calling handle. While the handler receives a deletion,
// the counters that controllerState.onAdd reads are raised.
func (t *Tenants) deliver(e caches.Event, handle func(caches.Event)) {
	if e.Type == informerset.Deleted {
		remove := t.deleteEvents.add(client.ObjectKeyFromObject(e.Object))
		defer remove()
	}
	tenant, ok := t.running.Get(e.Object.GetNamespace())
	if !ok {
		handle(e)
		return
	}
	defer t.onActivity(tenant)
	if e.Type == informerset.Deleted || e.Object.GetDeletionTimestamp() != nil {
		tenant.delivering.Add(1)
		defer tenant.delivering.Add(-1)
	} else if t.isLateStripEvent(tenant, e) {
		e.Replayed = true
	}
	handle(e)
}

// onActivity is called after each event and each reconcile of a tenant. It wakes those who wait for
// the tenant, and in a terminating namespace it schedules a check for stuck objects.
func (t *Tenants) onActivity(tenant *tenantRun) {
	tenant.changed.Notify()
	if tenant.isTerminating.Load() {
		t.stuck.AddAfter(tenant.name, stuckAfter)
	}
}

// deletionOf returns the deletion that req stands for, or nil. c may be nil. The caller holds
// tenant.mu.
func deletionOf[R comparable](tenant *tenantRun, c *controllerState[R], req R) *deletion {
	set, _ := tenant.byController[c].(controllerDeletions[R])
	return set.byRequest[req]
}

// addDeletion records that req stands for a deletion which has yet to be reconciled.
func addDeletion[R comparable](tenant *tenantRun, c *controllerState[R], req R) {
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	if tenant.byController == nil {
		tenant.byController = map[wiredController]deletionSet{}
	}
	set, ok := tenant.byController[c].(controllerDeletions[R])
	if !ok {
		set = controllerDeletions[R]{controller: c, byRequest: map[R]*deletion{}}
		tenant.byController[c] = set
	}
	d := set.byRequest[req]
	if d == nil {
		d = &deletion{}
		set.byRequest[req] = d
	}
	d.serial++
	if !d.isPending {
		d.isPending = true
		tenant.pending++
	}
}

// finishDeletionTry records the outcome of a reconcile of req, which began when its deletion had the
// given serial. The deletion stops being pending if the reconcile is done or was its last try. The
// caller holds tenant.mu.
func finishDeletionTry[R comparable](tenant *tenantRun, c *controllerState[R], req R, serial int, isDone bool) {
	d := deletionOf(tenant, c, req)
	if d == nil || !d.isPending || d.serial != serial {
		return
	}
	wasLastTry := d.triesLeft == 1
	if !isDone && !wasLastTry {
		d.triesLeft = max(d.triesLeft-1, 0)
		return
	}
	d.isPending = false
	d.triesLeft = 0
	tenant.pending--
	if isDone && tenant.pending == 0 {
		tenant.failure = nil
	}
	if tenant.isDraining() {
		return
	}
	byRequest := tenant.byController[c].(controllerDeletions[R]).byRequest
	delete(byRequest, req)
	if len(byRequest) == 0 {
		delete(tenant.byController, c)
	}
}

// forgetController drops the deletions of a controller that has stopped, and so will not reconcile
// them.
func (r *tenantRun) forgetController(c wiredController) {
	defer r.changed.Notify()
	r.mu.Lock()
	defer r.mu.Unlock()
	if set := r.byController[c]; set != nil {
		r.pending -= set.countPending()
		delete(r.byController, c)
	}
}

// forgetFinishedDeletions drops the deletions that were kept only for a drain, once that has been
// called off.
func (r *tenantRun) forgetFinishedDeletions() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, set := range r.byController {
		set.forgetFinished()
	}
}

// awaitDeletions queues the deletions that the cache has seen, without their backoff. It blocks until
// each has been reconciled or has used up its tries, or ctx ends. Its callers go on either way.
func (t *Tenants) awaitDeletions(ctx context.Context, tenant *tenantRun) {
	collections, _ := t.group.Collections(tenant.name)
	for _, collection := range collections {
		// Flush fails only once ctx has ended.
		_ = collection.Flush(ctx)
	}
	var retries []func()
	tenant.mu.Lock()
	for _, set := range tenant.byController {
		retries = append(retries, set.retry())
	}
	tenant.mu.Unlock()
	for _, retry := range retries {
		retry()
	}
	_ = tenant.changed.Await(ctx, func() bool {
		tenant.mu.Lock()
		defer tenant.mu.Unlock()
		return tenant.pending == 0
	})
}
