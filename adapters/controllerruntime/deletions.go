package controllerruntime

import (
	"context"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

const (
	// watchLag is how long a stop waits for the next of the deletions that it expects.
	watchLag = 2 * time.Second
	// lastTries is how often a deletion may fail before a stop goes on without it.
	lastTries = 3
)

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
func (t *Tenants) deliver(e caches.Event, handle func()) {
	n, ok := t.running.Get(e.Object.GetNamespace())
	if !ok {
		handle()
		return
	}
	defer t.noteActivity(n)
	if e.Type == informerset.Deleted || e.Object.GetDeletionTimestamp() != nil {
		n.delivering.Add(1)
		defer n.delivering.Add(-1)
	}
	handle()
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

// reconcileLastDeletions is a cleanup's. It returns before that would be marked as stuck, unless
// a reconcile ignores its context.
func (t *Tenants) reconcileLastDeletions(ctx context.Context, n *tenant) {
	if !t.anyControllerIsWorking() {
		return
	}
	deadline, _ := ctx.Deadline()
	lastCall, cancel := context.WithTimeoutCause(ctx, time.Until(deadline)*3/4, lifecycle.CauseOf(ctx))
	n.mu.Lock()
	n.lastCall = lastCall
	n.mu.Unlock()

	all, _ := t.group.Slices(n.name)
	all = slices.DeleteFunc(all, func(s caches.Slice) bool { return !s.IsAsked() })
	var expected []leftover
	for _, s := range all {
		expected = append(expected, t.expectedDeletions(lastCall, s)...)
	}
	n.awaitLeftovers(lastCall, expected, watchLag, func(client.Object) bool { return true })
	t.finishDeletions(lastCall, n)

	cancel()
	_ = n.awaitIdle(context.WithoutCancel(ctx)) // its context cannot end
}

// expectedDeletions returns the cached objects that no longer exist. The source's watch may be
// ahead of the cache's, so a namespace can leave before the deletions that made it leave are seen.
func (t *Tenants) expectedDeletions(ctx context.Context, s caches.Slice) (expected []leftover) {
	isGone := lifecycle.Gone(ctx)
	if !isGone && t.opts.Source == nil { // it has only lost its label
		return nil
	}
	cached, _ := s.Objects()
	exists := map[types.UID]bool{}
	if !isGone && len(cached) > 0 {
		ctx, cancel := context.WithTimeout(ctx, watchLag)
		defer cancel()
		if s.EachOnServer(ctx, func(obj metav1.Object) { exists[obj.GetUID()] = true }) != nil {
			return nil
		}
	}
	for _, obj := range cached {
		if !exists[obj.GetUID()] {
			expected = append(expected, leftover{s, obj.GetName(), obj.GetUID()})
		}
	}
	return expected
}

// A leftover is an object that something waits for.
type leftover struct {
	slice caches.Slice
	name  string
	uid   types.UID
}

// awaitLeftovers blocks until the cache has none of left that matches, and returns those that
// remain if ctx ends first, or none goes for as long as patience.
func (n *tenant) awaitLeftovers(ctx context.Context, left []leftover, patience time.Duration, matches func(client.Object) bool) []leftover {
	remains := func(l leftover) bool {
		obj, err := l.slice.Get(l.name)
		if err != nil {
			return !apierrors.IsNotFound(err)
		}
		return obj.GetUID() == l.uid && matches(obj)
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for isPatient := true; ; {
		next, before := n.changed.Next(), len(left)
		if isPatient { // looking at the first alone keeps each event's cost constant
			for len(left) > 0 && !remains(left[0]) {
				left = left[1:]
			}
		} else {
			left = slices.DeleteFunc(left, func(l leftover) bool { return !remains(l) })
		}
		if len(left) == 0 || !isPatient && len(left) == before {
			return left
		}
		if len(left) < before {
			timer.Reset(patience)
		}
		select {
		case <-next:
			isPatient = true
		case <-timer.C:
			isPatient = false
		case <-ctx.Done():
			return left
		}
	}
}
