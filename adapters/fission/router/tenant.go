package router

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// A tenant is one run of one namespace. It keeps the table in step with its
// triggers and functions, one trigger at a time.
type tenant struct {
	set      *HTTPTriggerSet
	scope    *lifecycle.Scope[string]
	started  atomic.Bool
	done     <-chan struct{} // the scope's
	outcomes *outcomes       // may be nil

	mu       sync.RWMutex // taken before the table's
	backends map[string]*backend
	triggers map[string]*trigger
	users    map[string]map[*trigger]bool // by function name
}

// A backend is one version of a function, and the host's handler for it.
type backend struct {
	function *fission.Function
	handler  http.Handler
}

func newTenant(set *HTTPTriggerSet, scope *lifecycle.Scope[string]) *tenant {
	return &tenant{
		set: set, scope: scope, done: scope.Context().Done(), outcomes: newOutcomes(scope, set.host),
		backends: map[string]*backend{}, triggers: map[string]*trigger{}, users: map[string]map[*trigger]bool{},
	}
}

func (t *tenant) stopped() bool { return signals.IsClosed(t.done) }

func (t *tenant) serving() bool { return t.started.Load() && !t.stopped() }

func (t *tenant) backend(function string) *backend {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.backends[function]
}

func (t *tenant) syncFunction(ctx context.Context, name string) error {
	fn, err := adapter.NilIfAbsent(t.set.functions.Get(t.scope.Key(), name))
	if fn == nil {
		return err
	}
	if b := t.backend(name); b != nil && adapter.SameSpec(b.function, fn) {
		return nil
	}
	handler, err := t.set.host.FunctionHandler(ctx, fn)
	if err != nil {
		return err
	}
	if handler == nil {
		return lifecycle.Permanent(errors.New("the host returned a nil handler"))
	}
	t.setBackend(name, &backend{fn, handler})
	return nil
}

// setBackend removes the function if b is nil.
func (t *tenant) setBackend(name string, b *backend) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b == nil {
		delete(t.backends, name)
	} else if now, _ := t.set.functions.Get(t.scope.Key(), name); now != nil && now.UID == b.function.UID {
		t.backends[name] = b // it was not deleted while the host worked
	}
	for tr := range t.users[name] {
		t.replace(tr, tr)
	}
}

func (t *tenant) onTrigger(e informerset.Event[string, *fission.HTTPTrigger]) {
	var next *trigger
	if e.Type != informerset.Deleted {
		next = parseTrigger(t, e.Object, t.set.opts)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.triggers[e.Object.Name]
	if old != nil {
		delete(t.triggers, e.Object.Name)
		for _, w := range old.weights {
			delete(t.users[w.function], old)
			if len(t.users[w.function]) == 0 {
				delete(t.users, w.function)
			}
		}
	}
	if next == nil {
		t.set.table.update(old, nil, nil)
		t.scope.Report(topicOf(e.Object), nil)
		if t.outcomes != nil {
			t.outcomes.forget(e.Object.Name)
		}
		return
	}
	if old != nil && old.object.UID == next.object.UID {
		next.firstVersion = old.firstVersion // an edit makes it no younger
	}
	t.triggers[e.Object.Name] = next
	for _, w := range next.weights {
		if t.users[w.function] == nil {
			t.users[w.function] = map[*trigger]bool{}
		}
		t.users[w.function][next] = true
	}
	t.replace(old, next)
}

// replace swaps old's routes for next's in one step, so no request falls between.
func (t *tenant) replace(old, next *trigger) {
	problem := next.invalid
	backends := make([]*backend, len(next.weights))
	for i, w := range next.weights {
		if backends[i] = t.backends[w.function]; backends[i] == nil && problem == nil {
			problem = fmt.Errorf("function %q does not exist, or has no handler yet", w.function)
		}
	}
	if problem == nil {
		t.set.table.update(old, next, backends)
		return
	}
	t.set.table.update(old, nil, nil)
	t.report(next.object, problem)
}

func (t *tenant) report(trigger *fission.HTTPTrigger, problem error) {
	if t.stopped() {
		return
	}
	t.scope.Report(topicOf(trigger), problem)
	if t.outcomes != nil {
		t.outcomes.note(trigger, problem)
	}
}

func topicOf(trigger *fission.HTTPTrigger) string { return "httptrigger " + trigger.Name }

func (t *tenant) withdraw(context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, tr := range t.triggers {
		t.set.table.update(tr, nil, nil)
	}
	return nil
}
