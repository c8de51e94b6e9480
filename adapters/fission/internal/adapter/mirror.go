package adapter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const (
	// Workers is how many objects of one kind and namespace the host works on at once.
	Workers = 4
	// longCall is when a call to the host shows in status.
	longCall = 30 * time.Second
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
	// Ensure gets the latest version, and whether Lost was called since the last Ensure.
	// It is cancelled if the object is no longer desired.
	Ensure func(ctx context.Context, obj T, hasLoss bool) error
	// Remove gets the last desired version of an object that was deleted or is no longer
	// desired, or one that was given to Discard. The end of the watch is neither.
	Remove func(context.Context, T) error

	mu      sync.Mutex
	scope   *lifecycle.Scope[string]
	queue   *kit.Queue[string, string]
	current map[string]*mirrored[T]
	gone    map[string][]T
}

// A mirrored is a desired object, and how its last Ensure went.
type mirrored[T metav1.Object] struct {
	object  T
	cancel  context.CancelFunc // It is set while Ensure runs.
	hasLoss bool

	isRetrying        bool
	permanentFailures int // They are counted in a row.
	failedAt          time.Time
}

// Start returns once the objects that exist are queued.
func (m *Mirror[T]) Start(ctx context.Context, scope *lifecycle.Scope[string], view *informerset.View[string, T]) error {
	m.mu.Lock()
	m.scope = scope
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
	case state.permanentFailures == 0:
		m.queue.Add(name)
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
	defer m.reportIfLong(name)()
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
	state.hasLoss = false
	m.mu.Unlock()

	err := panics.Catch(func() error { return m.Ensure(ctx, obj, hasLoss) })

	m.mu.Lock()
	defer m.mu.Unlock()
	state.cancel = nil
	if ctx.Err() != nil {
		return nil // Its removal is queued, or the namespace is stopping.
	}
	state.noteOutcome(err)
	if state.hasLoss {
		m.followLoss(name, state)
	}
	return err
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

// reportIfLong uses the queue's topic, so that the outcome of the call replaces it.
func (m *Mirror[T]) reportIfLong(name string) (returned func()) {
	reported := make(chan struct{})
	timer := time.AfterFunc(longCall, func() {
		defer close(reported)
		m.scope.Report(m.Kind+" "+name, fmt.Errorf("a call to the host has not returned in %v", longCall))
	})
	return func() {
		if !timer.Stop() {
			<-reported
		}
	}
}
