package adapter

import (
	"cmp"
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// Workers is how many objects of one kind and namespace the host works on at once.
const Workers = 4

// A Mirror keeps something of the host's for each wanted object of one
// namespace. For each name, calls are serial and a predecessor's Remove succeeds
// before the successor's Ensure, even if events come faster than the host works.
type Mirror[T metav1.Object] struct {
	Kind   string
	Wanted func(T) bool
	// Ensure gets the latest version.
	Ensure func(context.Context, T) error
	// Remove gets the last wanted version of an object that was deleted, or is
	// no longer wanted. The end of the watch is neither.
	Remove func(context.Context, T) error

	mu      sync.Mutex
	queue   *kit.Queue[string, string]
	current map[string]T
	gone    map[string][]T
}

// Start returns once the objects that exist are queued.
func (m *Mirror[T]) Start(ctx context.Context, scope *lifecycle.Scope[string], view *informerset.View[string, T]) error {
	m.mu.Lock()
	m.current, m.gone = map[string]T{}, map[string][]T{}
	m.queue = kit.NewQueue(scope, m.Kind, Workers, m.sync)
	m.mu.Unlock()
	return Follow(ctx, scope, view, m.hear)
}

// Again asks for another Ensure of the named object, if it is wanted.
func (m *Mirror[T]) Again(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.queue != nil { // else Start is about to queue them all
		m.queue.Add(name)
	}
}

func (m *Mirror[T]) hear(e informerset.Event[string, T]) {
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
	default:
		return
	}
	m.queue.Add(name)
}

func (m *Mirror[T]) sync(ctx context.Context, name string) error {
	var abandoned error
	for ctx.Err() == nil {
		m.mu.Lock()
		gone := m.gone[name]
		obj, wanted := m.current[name]
		m.mu.Unlock()
		if len(gone) == 0 && wanted {
			return cmp.Or(m.Ensure(ctx, obj), abandoned)
		}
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
