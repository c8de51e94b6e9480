package controllerruntime

import (
	"context"
	"maps"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
)

// lastTries is how often a deletion may fail before a stop goes on without it.
const lastTries = 3

// deletions are a tenant's requests that stand for an object that is gone or is being deleted.
// No later event would bring those back, so a stop waits for them, and a drain admits them alone.
// A handler does not say which event a request is for, so they are all the requests that are
// queued while a handler is receiving such an event. The tenant's lock guards them.
type deletions struct {
	marks   map[wiredController]markSet
	pending int // the marks that have yet to be reconciled
}

// A markSet is a marks without its type.
type markSet interface {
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
			mark.triesLeft = lastTries
			requests = append(requests, req)
		}
	}
	return func() { m.controller.hurry(requests) }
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
		defer t.vanishing.add(client.ObjectKeyFromObject(e.Object))()
	}
	n, ok := t.running.Get(e.Object.GetNamespace())
	if !ok {
		handle(e)
		return
	}
	defer t.noteActivity(n)
	if e.Type == informerset.Deleted || e.Object.GetDeletionTimestamp() != nil {
		n.delivering.Add(1)
		defer n.delivering.Add(-1)
	} else if t.isLateStrip(n, e) {
		e.Replayed = true
	}
	handle(e)
}

// noteActivity follows each event and each reconcile of a tenant.
func (t *Tenants) noteActivity(n *tenant) {
	n.changed.Notify()
	if n.isTerminating.Load() {
		t.stuck.AddAfter(n.name, stuckAfter)
	}
}

// markOf returns nil unless req is a deletion. c may be nil. n.mu is held.
func markOf[R comparable](n *tenant, c *controllerState[R], req R) *mark {
	m, _ := n.marks[c].(marks[R])
	return m.byRequest[req]
}

func markDeletion[R comparable](n *tenant, c *controllerState[R], req R) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.marks == nil {
		n.marks = map[wiredController]markSet{}
	}
	if n.marks[c] == nil {
		n.marks[c] = marks[R]{c, map[R]*mark{}}
	}
	m := markOf(n, c, req)
	if m == nil {
		m = &mark{}
		n.marks[c].(marks[R]).byRequest[req] = m
	}
	m.serial++
	if !m.isPending {
		m.isPending = true
		n.pending++
	}
}

// settleDeletion takes the outcome of a reconcile that began at serial. n.mu is held.
func settleDeletion[R comparable](n *tenant, c *controllerState[R], req R, serial int, isDone bool) {
	m := markOf(n, c, req)
	if m == nil || !m.isPending || m.serial != serial {
		return
	}
	if !isDone && m.triesLeft != 1 {
		m.triesLeft = max(m.triesLeft-1, 0)
		return
	}
	m.isPending, m.triesLeft = false, 0
	n.pending--
	if isDone && n.pending == 0 {
		n.failure = nil
	}
	if n.isDraining() {
		return
	}
	byRequest := n.marks[c].(marks[R]).byRequest
	delete(byRequest, req)
	if len(byRequest) == 0 {
		delete(n.marks, c)
	}
}

// forgetController is for one that has stopped, and so will reconcile nothing.
func (n *tenant) forgetController(c wiredController) {
	defer n.changed.Notify()
	n.mu.Lock()
	defer n.mu.Unlock()
	if m := n.marks[c]; m != nil {
		n.pending -= m.prune(true)
		delete(n.marks, c)
	}
}

// forgetSettled follows a drain that was called off.
func (n *tenant) forgetSettled() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, m := range n.marks {
		m.prune(false)
	}
}

// finishDeletions blocks until the deletions that the cache has seen are reconciled, or ctx ends.
func (t *Tenants) finishDeletions(ctx context.Context, n *tenant) {
	all, _ := t.group.Slices(n.name)
	for _, s := range all {
		_ = s.Flush(ctx) // it fails only once ctx has ended
	}
	var retries []func()
	n.mu.Lock()
	for _, m := range n.marks {
		retries = append(retries, m.retry())
	}
	n.mu.Unlock()
	for _, retry := range retries {
		retry()
	}
	_ = n.changed.Await(ctx, func() bool { // the caller goes on either way
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.pending == 0
	})
}
