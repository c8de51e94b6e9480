package informerset_test

import (
	"context"
	"sync"

	"github.com/tenure/tenure/informerset"
)

// A mirror rebuilds the objects from their events, and objects to any event
// that does not follow from the ones before.
type mirror struct {
	w      *world
	mu     sync.Mutex
	values map[string]string
}

func (m *mirror) hear(_ context.Context, e event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := e.Key + "/" + e.Object.Name
	held, known := m.values[id]
	if known == (e.Type == informerset.Added) ||
		e.Type == informerset.Updated && describe(e.Old) != held ||
		e.Type == informerset.LeftScope && describe(e.Object) != held {
		m.w.Errorf("%v %s follows %q", e.Type, describe(e.Object), held)
	}
	m.values[id] = describe(e.Object)
	if e.Type == informerset.Deleted || e.Type == informerset.LeftScope {
		delete(m.values, id)
	}
}
