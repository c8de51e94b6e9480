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
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const (
	// Workers is how many objects of one kind and namespace the host works on at once.
	Workers = 4
	// longCall is when a call to the host shows in status.
	longCall = 30 * time.Second
)

// A Mirror keeps something of the host's for each wanted object of one
// namespace. For each name, calls are serial and a predecessor's Remove succeeds
// before the successor's Ensure, even if events come faster than the host works.
type Mirror[T metav1.Object] struct {
	Kind   string
	Wanted func(T) bool
	// Workers defaults to the constant.
	Workers int
	// Ensure gets the latest version. It is cancelled if the object is no longer wanted.
	Ensure func(context.Context, T) error
	// Remove gets the last wanted version of an object that was deleted, or is
	// no longer wanted. The end of the watch is neither.
	Remove func(context.Context, T) error

	mu       sync.Mutex
	scope    *lifecycle.Scope[string]
	ensuring map[string]context.CancelFunc
	queue    *kit.Queue[string, string]
	current  map[string]T
	gone     map[string][]T
}

// Start returns once the objects that exist are queued.
func (m *Mirror[T]) Start(ctx context.Context, scope *lifecycle.Scope[string], view *informerset.View[string, T]) error {
	m.mu.Lock()
	m.current, m.gone = map[string]T{}, map[string][]T{}
	m.scope, m.ensuring = scope, map[string]context.CancelFunc{}
	m.queue = kit.NewQueue(scope, m.Kind, cmp.Or(m.Workers, Workers), m.sync)
	m.mu.Unlock()
	return Follow(ctx, scope, view, m.receive)
}

// Again asks for another Ensure of the named object, if it is wanted.
func (m *Mirror[T]) Again(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.queue != nil { // else Start is about to queue them all
		m.queue.Add(name)
	}
}

func (m *Mirror[T]) receive(e informerset.Event[string, T]) {
	name, wanted := e.Object.GetName(), e.Type != informerset.Deleted && m.Wanted(e.Object)
	m.mu.Lock()
	defer m.mu.Unlock()
	old, had := m.current[name]
	switch {
	case wanted:
		m.current[name] = e.Object
	case had:
		delete(m.current, name)
		m.gone[name] = append(m.gone[name], old)
		if cancel := m.ensuring[name]; cancel != nil {
			cancel()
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
		gone := m.gone[name]
		obj, wanted := m.current[name]
		if len(gone) == 0 && wanted {
			return cmp.Or(m.ensureAndUnlock(ctx, name, obj), abandoned)
		}
		m.mu.Unlock()
		if len(gone) == 0 {
			return abandoned
		}
		if abandoned = m.Remove(ctx, gone[0]); abandoned != nil && !lifecycle.IsPermanent(abandoned) {
			return abandoned
		}
		m.mu.Lock()
		if m.gone[name] = slices.Delete(m.gone[name], 0, 1); len(m.gone[name]) == 0 {
			delete(m.gone, name)
		}
		m.mu.Unlock()
	}
	return ctx.Err()
}

func (m *Mirror[T]) ensureAndUnlock(ctx context.Context, name string, obj T) error {
	ctx, cancel := context.WithCancel(ctx)
	m.ensuring[name] = cancel
	m.mu.Unlock()
	defer func() {
		cancel()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.ensuring, name)
	}()
	if err := m.Ensure(ctx, obj); ctx.Err() == nil {
		return err
	}
	return nil // its removal is queued, or the namespace is stopping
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
