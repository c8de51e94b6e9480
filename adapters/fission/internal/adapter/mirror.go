package adapter

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const (
	// Workers is how many objects of one kind and namespace the host works on at once.
	Workers = 4
	// immediateRepairs is how many losses in a row are repaired at once. Later ones back off.
	immediateRepairs = 2
	// repairDelay is the wait before a loss that follows a permanent failure is repaired.
	repairDelay = time.Second
	// cleanupWindow is how long after a repeated permanent failure a loss is taken for the
	// host's own cleanup, and is not repaired.
	cleanupWindow = 10 * time.Second
)

// A Mirror has the host keep something, such as a Deployment, for each desired object of one
// namespace. The calls for one name never overlap. If a new object takes the name of a deleted one,
// Remove finishes for the old object before Ensure is called for the new, even if events come
// faster than the host works.
//
// A loss is the deletion, by someone else, of what the host keeps. Another Ensure repairs it.
type Mirror[T metav1.Object] struct {
	// Kind names the objects in status.
	Kind string
	// IsDesired reports whether the host should keep something for an object.
	IsDesired func(T) bool
	// Workers is how many names the host works on at once. The default is the constant Workers.
	Workers int
	// CancelsOnEdit cancels an Ensure when the spec changes. It is for a host that blocks in
	// Ensure.
	CancelsOnEdit bool
	// Ensure receives an object's latest version, and whether Lost was called since the last
	// Ensure. Its context is cancelled if the object is no longer desired.
	Ensure func(ctx context.Context, obj T, hasLoss bool) error
	// Remove receives the last desired version of an object that was deleted or is no longer
	// desired, or an object that was given to Discard. The end of the watch removes nothing.
	Remove func(context.Context, T) error

	mu    sync.Mutex
	scope *lifecycle.Scope[string]
	view  *informerset.View[string, T]
	queue *kit.Queue[string, string]
	// current holds the desired objects, by name.
	current map[string]*mirrored[T]
	// toRemove holds the objects that wait for Remove, oldest first, by their name in the queue.
	toRemove map[string][]T
}

// A mirrored is a desired object, with its losses and the outcome of its last Ensure. The
// Mirror's lock guards it.
type mirrored[T metav1.Object] struct {
	object T
	// cancel is set while Ensure runs.
	cancel context.CancelFunc

	// hasLoss says that Lost was called since the last Ensure began.
	hasLoss bool
	// losses counts the losses in a row that each came within backoff.Stable of the last.
	losses        int
	lostAt        time.Time
	repairBackoff backoff.Backoff

	// isRetrying says that the last Ensure failed, and that the queue will retry it.
	isRetrying bool
	// permanentFailures counts the permanent failures in a row. failedAt is the time of the last.
	permanentFailures int
	failedAt          time.Time
}

// Start follows view until scope stops. It returns once the objects that exist are queued.
func (m *Mirror[T]) Start(ctx context.Context, scope *lifecycle.Scope[string], view *informerset.View[string, T]) error {
	m.mu.Lock()
	m.scope = scope
	m.view = view
	m.current = map[string]*mirrored[T]{}
	m.toRemove = map[string][]T{}
	m.queue = kit.NewQueue(scope, m.Kind, cmp.Or(m.Workers, Workers), m.sync)
	m.mu.Unlock()
	return Follow(ctx, scope, view, m.onEvent)
}

// Requeue asks for another Ensure of the named object, if it is desired.
func (m *Mirror[T]) Requeue(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current[name] != nil {
		m.queue.Add(name)
	}
}

// Lost says that something which the host keeps for the named object has been deleted, and asks for
// an Ensure to repair that. A host may itself delete its objects after an Ensure that failed, so a
// loss never cuts a backoff short or starts a loop.
func (m *Mirror[T]) Lost(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.current[name]
	if state == nil {
		return
	}
	state.hasLoss = true
	if state.cancel == nil {
		m.scheduleRepair(name, state)
	}
}

// scheduleRepair queues the Ensure that repairs a loss, if one is needed. m.mu is held.
func (m *Mirror[T]) scheduleRepair(name string, state *mirrored[T]) {
	if state.isRetrying {
		// The retry will see the loss.
		return
	}
	isHostsCleanup := state.permanentFailures > 1 && time.Since(state.failedAt) < cleanupWindow
	switch {
	case isHostsCleanup:
		state.hasLoss = false
	case state.permanentFailures > 0:
		m.queue.AddAfter(name, repairDelay)
	case state.recentLosses() < immediateRepairs:
		m.queue.Add(name)
	default:
		m.queue.AddAfter(name, state.repairBackoff.Next())
	}
}

// Discard asks for a Remove of obj, which has left something behind. It does nothing if obj is
// desired after all. It also does nothing before Start, so the caller must look for leftovers again
// after Start.
func (m *Mirror[T]) Discard(obj T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.queue == nil {
		return
	}
	name := obj.GetName()
	isSame := func(other T) bool { return other.GetUID() == obj.GetUID() }
	if state := m.current[name]; state != nil && isSame(state.object) {
		return
	}
	if slices.ContainsFunc(m.toRemove[name], isSame) {
		return
	}
	// An object that no longer exists is queued under a name of its own. It needs no order with a
	// new object of the same name, and must not hold that one up if its removal fails.
	if now, err := m.view.Get(m.scope.Key(), name); err != nil || !isSame(now) {
		name += " " + string(obj.GetUID())
	}
	if !slices.ContainsFunc(m.toRemove[name], isSame) {
		m.toRemove[name] = append(m.toRemove[name], obj)
		m.queue.Add(name)
	}
}

// onEvent records whether the event's object is desired, and queues its name if there is work.
func (m *Mirror[T]) onEvent(e informerset.Event[string, T]) {
	name := e.Object.GetName()
	isDesired := e.Type != informerset.Deleted && m.IsDesired(e.Object)
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.current[name]
	switch {
	case isDesired && state != nil:
		isEditedDuringEnsure := state.cancel != nil && !SameSpec(state.object, e.Object)
		if m.CancelsOnEdit && isEditedDuringEnsure {
			state.cancel()
		}
		state.object = e.Object
	case isDesired:
		m.current[name] = &mirrored[T]{object: e.Object}
	case state != nil:
		delete(m.current, name)
		m.toRemove[name] = append(m.toRemove[name], state.object)
		if state.cancel != nil {
			state.cancel()
		}
	default:
		return
	}
	m.queue.Add(name)
}

// sync is the queue's handler. It removes the old objects with this name, in order, and then
// ensures the current one. A Remove that fails permanently is reported, but holds up nothing.
func (m *Mirror[T]) sync(ctx context.Context, name string) error {
	returned := ReportIfLong(m.scope, m.Kind+" "+name)
	defer returned()
	var removeErr error
	for ctx.Err() == nil {
		m.mu.Lock()
		toRemove := m.toRemove[name]
		state := m.current[name]
		if len(toRemove) == 0 && state != nil {
			ensureErr := m.ensureAndUnlock(ctx, name, state)
			return cmp.Or(ensureErr, removeErr)
		}
		m.mu.Unlock()
		if len(toRemove) == 0 {
			return removeErr
		}
		removeErr = m.Remove(ctx, toRemove[0])
		if IsRetried(removeErr) {
			return removeErr
		}
		m.finishRemoval(name)
	}
	return ctx.Err()
}

// finishRemoval forgets the oldest object that waits for Remove under name.
func (m *Mirror[T]) finishRemoval(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.toRemove[name] = slices.Delete(m.toRemove[name], 0, 1)
	if len(m.toRemove[name]) == 0 {
		delete(m.toRemove, name)
	}
}

// ensureAndUnlock calls Ensure and records its outcome. The caller holds m.mu, so that no event
// comes between its choice of state and the setting of state.cancel. The lock is free while Ensure
// runs, and when ensureAndUnlock returns.
func (m *Mirror[T]) ensureAndUnlock(ctx context.Context, name string, state *mirrored[T]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	obj := state.object
	hasLoss := state.hasLoss
	state.cancel = cancel
	state.countLoss()
	m.mu.Unlock()

	err := panics.Catch(func() error { return m.Ensure(ctx, obj, hasLoss) })

	m.mu.Lock()
	defer m.mu.Unlock()
	state.cancel = nil
	if ctx.Err() != nil {
		// The object's removal or its edit is queued, or the namespace is stopping.
		return nil
	}
	state.noteOutcome(err)
	if state.hasLoss {
		m.scheduleRepair(name, state)
	}
	if err == nil && state.recentLosses() > immediateRepairs {
		// One more Ensure clears this error from status, if the losses have ended by then.
		m.queue.AddAfter(name, backoff.Stable)
		return lifecycle.Permanent(errors.New(
			"something keeps deleting its objects, as the garbage collector does if their owner is in another namespace"))
	}
	return err
}

// recentLosses returns the number of losses in a row, or zero if the last was long ago.
func (s *mirrored[T]) recentLosses() int {
	if time.Since(s.lostAt) >= backoff.Stable {
		return 0
	}
	return s.losses
}

// countLoss clears hasLoss as an Ensure begins, and counts that loss for the backoff.
func (s *mirrored[T]) countLoss() {
	if !s.hasLoss {
		return
	}
	if s.recentLosses() == 0 {
		s.repairBackoff = 0
	}
	s.hasLoss = false
	s.losses = s.recentLosses() + 1
	s.lostAt = time.Now()
}

// noteOutcome records the result of an Ensure.
func (s *mirrored[T]) noteOutcome(err error) {
	s.isRetrying = IsRetried(err)
	if !lifecycle.IsPermanent(err) {
		s.permanentFailures = 0
		return
	}
	s.permanentFailures++
	s.failedAt = time.Now()
}
