package controllerruntime

import (
	"context"
	"maps"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
)

// maxDeletionTries is how often a deletion may fail before a stop goes on without it.
const maxDeletionTries = 3

// deletions are a tenant's requests that stand for an object that is gone or is being deleted.
// No later event would bring those back, so a stop waits for them, and a drain admits them alone.
// A handler does not say which event a request is for, so they are all the requests that are
// queued while a handler is receiving such an event. The tenant's lock guards them.
type deletions struct {
	marks   map[wiredController]deletionSet
	pending int // the marks that have yet to be reconciled
}

// A deletionSet is a marks without its type.
type deletionSet interface {
	// retry returns a function that queues the pending requests. It is called without the lock.
	retry() func()
	// prune forgets the marks that are not pending, or else all, and returns how many of them were.
	prune(all bool) (pending int)
}

// marks are the deletions of one controller.
type marks[R comparable] struct {
	controller *controllerState[R]
	byRequest  map[R]*mark
}

// A mark outlasts its reconcile during a drain, since a finalizer may need several.
type mark struct {
	serial    int // counts its events, so that one during a reconcile is not taken as done
	isPending bool
	triesLeft int // zero until a stop or a drain waits for it
}

func (m marks[R]) retry() func() {
	var requests []R
	for req, mark := range m.byRequest {
		if mark.isPending {
			mark.triesLeft = maxDeletionTries
			requests = append(requests, req)
		}
	}
	return func() { m.controller.requeueNow(requests) }
}

func (m marks[R]) prune(all bool) (pending int) {
	maps.DeleteFunc(m.byRequest, func(_ R, mark *mark) bool {
		if all && mark.isPending {
			pending++
		}
		return all || !mark.isPending
	})
	return pending
}

// deliver is called with each event for each handler.
func (t *Tenants) deliver(e caches.Event, handle func(caches.Event)) {
	if e.Type == informerset.Deleted {
		defer t.deleteEvents.add(client.ObjectKeyFromObject(e.Object))()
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

// onActivity follows each event and each reconcile of a tenant.
func (t *Tenants) onActivity(tenant *tenantRun) {
	tenant.changed.Notify()
	if tenant.isTerminating.Load() {
		t.stuck.AddAfter(tenant.name, stuckAfter)
	}
}

// deletionOf returns nil unless req is a deletion. c may be nil. n.mu is held.
func deletionOf[R comparable](tenant *tenantRun, c *controllerState[R], req R) *mark {
	m, _ := tenant.marks[c].(marks[R])
	return m.byRequest[req]
}

func addDeletion[R comparable](tenant *tenantRun, c *controllerState[R], req R) {
	tenant.mu.Lock()
	defer tenant.mu.Unlock()
	if tenant.marks == nil {
		tenant.marks = map[wiredController]deletionSet{}
	}
	if tenant.marks[c] == nil {
		tenant.marks[c] = marks[R]{c, map[R]*mark{}}
	}
	m := deletionOf(tenant, c, req)
	if m == nil {
		m = &mark{}
		tenant.marks[c].(marks[R]).byRequest[req] = m
	}
	m.serial++
	if !m.isPending {
		m.isPending = true
		tenant.pending++
	}
}

// finishDeletionTry takes the outcome of a reconcile that began at serial. n.mu is held.
func finishDeletionTry[R comparable](tenant *tenantRun, c *controllerState[R], req R, serial int, isDone bool) {
	m := deletionOf(tenant, c, req)
	if m == nil || !m.isPending || m.serial != serial {
		return
	}
	if !isDone && m.triesLeft != 1 {
		m.triesLeft = max(m.triesLeft-1, 0)
		return
	}
	m.isPending, m.triesLeft = false, 0
	tenant.pending--
	if isDone && tenant.pending == 0 {
		tenant.failure = nil
	}
	if tenant.isDraining() {
		return
	}
	byRequest := tenant.marks[c].(marks[R]).byRequest
	delete(byRequest, req)
	if len(byRequest) == 0 {
		delete(tenant.marks, c)
	}
}

// forgetController is for one that has stopped, and so will reconcile nothing.
func (r *tenantRun) forgetController(c wiredController) {
	defer r.changed.Notify()
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.marks[c]; m != nil {
		r.pending -= m.prune(true)
		delete(r.marks, c)
	}
}

// forgetFinishedDeletions follows a drain that was called off.
func (r *tenantRun) forgetFinishedDeletions() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.marks {
		m.prune(false)
	}
}

// awaitDeletions blocks until the deletions that the cache has seen are reconciled, or ctx ends.
func (t *Tenants) awaitDeletions(ctx context.Context, tenant *tenantRun) {
	all, _ := t.group.Collections(tenant.name)
	for _, s := range all {
		_ = s.Flush(ctx) // it fails only once ctx has ended
	}
	var retries []func()
	tenant.mu.Lock()
	for _, m := range tenant.marks {
		retries = append(retries, m.retry())
	}
	tenant.mu.Unlock()
	for _, retry := range retries {
		retry()
	}
	_ = tenant.changed.Await(ctx, func() bool { // the caller goes on either way
		tenant.mu.Lock()
		defer tenant.mu.Unlock()
		return tenant.pending == 0
	})
}
