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
	// freeLosses is how many losses in a row are made good at once. Later ones back off.
	freeLosses = 2
	// A loss after a permanent failure is acted on after lossDelay. One that follows a
	// second such failure within cleanupWindow is taken for the host's own cleanup.
	lossDelay     = time.Second
	cleanupWindow = 10 * time.Second
)

// A Mirror keeps something of the host's for each desired object of one
// namespace. For each name, calls are serial and a predecessor's Remove succeeds
// before the successor's Ensure, even if events come faster than the host works.
type Mirror[T metav1.Object] struct {
	Kind      string
	IsDesired func(T) bool
	// Workers defaults to the constant.
	Workers int
	// CancelsOnEdit cancels an Ensure when the spec changes, for a host that waits in it.
	CancelsOnEdit bool
	// Ensure gets the latest version, and whether Lost was called since the last Ensure.
	// It is cancelled if the object is no longer desired.
	Ensure func(ctx context.Context, obj T, hasLoss bool) error
	// Remove gets the last desired version of an object that was deleted or is no longer
	// desired, or one that was given to Discard. The end of the watch is neither.
	Remove func(context.Context, T) error

	mu      sync.Mutex
	scope   *lifecycle.Scope[string]
	view    *informerset.View[string, T]
	queue   *kit.Queue[string, string]
	current map[string]*mirrored[T]
	gone    map[string][]T
}

// A mirrored is a desired object, and how its last Ensure went.
type mirrored[T metav1.Object] struct {
	object  T
	cancel  context.CancelFunc // It is set while Ensure runs.
	hasLoss bool

	losses      int // They are counted while each follows the last within backoff.Stable.
	lostAt      time.Time
	lossBackoff backoff.Backoff

	isRetrying        bool
	permanentFailures int // They are counted in a row.
	failedAt          time.Time
}

// Start returns once the objects that exist are queued.
func (m *Mirror[T]) Start(ctx context.Context, scope *lifecycle.Scope[string], view *informerset.View[string, T]) error {
	m.mu.Lock()
	m.scope = scope
	m.view = view
	m.current = map[string]*mirrored[T]{}
	m.gone = map[string][]T{}
	m.queue = kit.NewQueue(scope, m.Kind, cmp.Or(m.Workers, Workers), m.sync)
	m.mu.Unlock()
	return Follow(ctx, scope, view, m.receive)
}

// Again asks for another Ensure of the named object, if it is desired.
func (m *Mirror[T]) Again(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current[name] != nil {
		m.queue.Add(name)
	}
}

// Lost is Again for an object of the host's that has been deleted. A host may clean up
// after an Ensure that failed, so a loss cuts no backoff short and starts no loop.
func (m *Mirror[T]) Lost(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.current[name]
	if state == nil {
		return
	}
	state.hasLoss = true
	if state.cancel == nil {
		m.followLoss(name, state)
	}
}

func (m *Mirror[T]) followLoss(name string, state *mirrored[T]) {
	switch {
	case state.isRetrying:
		// The retry will see the loss.
	case state.permanentFailures == 0 && state.recentLosses() < freeLosses:
		m.queue.Add(name)
	case state.permanentFailures == 0:
		m.queue.AddAfter(name, state.lossBackoff.Next())
	case state.permanentFailures > 1 && time.Since(state.failedAt) < cleanupWindow:
		state.hasLoss = false
	default:
		m.queue.AddAfter(name, lossDelay)
	}
}

// Discard asks for a Remove of obj, which has left something behind. It does nothing
// if obj is desired after all, or before Start, after which the caller looks at everything.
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
	if slices.ContainsFunc(m.gone[name], isSame) {
		return
	}
	// One that no longer exists needs no order with a namesake, and must not hold that up.
	if now, err := m.view.Get(m.scope.Key(), name); err != nil || !isSame(now) {
		name += " " + string(obj.GetUID())
	}
	if !slices.ContainsFunc(m.gone[name], isSame) {
		m.gone[name] = append(m.gone[name], obj)
		m.queue.Add(name)
	}
}

func (m *Mirror[T]) receive(e informerset.Event[string, T]) {
	name := e.Object.GetName()
	isDesired := e.Type != informerset.Deleted && m.IsDesired(e.Object)
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.current[name]
	switch {
	case isDesired && state != nil:
		if m.CancelsOnEdit && state.cancel != nil && !SameSpec(state.object, e.Object) {
			state.cancel()
		}
		state.object = e.Object
	case isDesired:
		m.current[name] = &mirrored[T]{object: e.Object}
	case state != nil:
		delete(m.current, name)
		m.gone[name] = append(m.gone[name], state.object)
		if state.cancel != nil {
			state.cancel()
		}
	default:
		return
	}
	m.queue.Add(name)
}

func (m *Mirror[T]) sync(ctx context.Context, name string) error {
	defer ReportIfLong(m.scope, m.Kind+" "+name)()
	var abandoned error
	for ctx.Err() == nil {
		m.mu.Lock()
		gone, state := m.gone[name], m.current[name]
		if len(gone) == 0 && state != nil {
			return cmp.Or(m.ensureAndUnlock(ctx, name, state), abandoned)
		}
		m.mu.Unlock()
		if len(gone) == 0 {
			return abandoned
		}
		abandoned = m.Remove(ctx, gone[0])
		if abandoned != nil && !lifecycle.IsPermanent(abandoned) {
			return abandoned
		}
		m.forgetFirstGone(name)
	}
	return ctx.Err()
}

func (m *Mirror[T]) forgetFirstGone(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gone[name] = slices.Delete(m.gone[name], 0, 1)
	if len(m.gone[name]) == 0 {
		delete(m.gone, name)
	}
}

func (m *Mirror[T]) ensureAndUnlock(ctx context.Context, name string, state *mirrored[T]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	obj, hasLoss := state.object, state.hasLoss
	state.cancel = cancel
	state.takeLoss()
	m.mu.Unlock()

	err := panics.Catch(func() error { return m.Ensure(ctx, obj, hasLoss) })

	m.mu.Lock()
	defer m.mu.Unlock()
	state.cancel = nil
	if ctx.Err() != nil {
		return nil // Its removal or its edit is queued, or the namespace is stopping.
	}
	state.noteOutcome(err)
	if state.hasLoss {
		m.followLoss(name, state)
	}
	if err == nil && state.recentLosses() > freeLosses {
		m.queue.AddAfter(name, backoff.Stable) // That call ends the report if the losses have ended.
		return lifecycle.Permanent(errors.New("something keeps deleting its objects, as the garbage collector does if their owner is in another namespace"))
	}
	return err
}

func (s *mirrored[T]) recentLosses() int {
	if time.Since(s.lostAt) >= backoff.Stable {
		return 0
	}
	return s.losses
}

func (s *mirrored[T]) takeLoss() {
	if !s.hasLoss {
		return
	}
	if s.recentLosses() == 0 {
		s.lossBackoff = 0
	}
	s.hasLoss = false
	s.losses = s.recentLosses() + 1
	s.lostAt = time.Now()
}

func (s *mirrored[T]) noteOutcome(err error) {
	s.isRetrying = err != nil && !lifecycle.IsPermanent(err)
	if !lifecycle.IsPermanent(err) {
		s.permanentFailures = 0
		return
	}
	s.permanentFailures++
	s.failedAt = time.Now()
}
