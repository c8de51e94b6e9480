package router

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A backend is one version of a function, and the host's handler for it.
type backend struct {
	function *fission.Function
	handler  http.Handler
}

// followFunctions keeps a handler for each function until the stop. It returns once the host has
// been asked for the handler of each function that exists.
func (t *tenant) followFunctions(ctx context.Context) error {
	queue := kit.NewQueue(t.scope, "function", adapter.Workers, t.syncFunction)
	err := adapter.Follow(ctx, t.scope, t.set.functions, func(e informerset.Event[string, *fission.Function]) {
		if e.Type == informerset.Deleted {
			// The handler is removed here and not from the queue, which may be waiting for a busy
			// host.
			t.setBackend(e.Object.Name, nil)
		}
		queue.Add(e.Object.Name)
	})
	if err != nil {
		return err
	}
	if err := queue.WaitTried(ctx); err != nil {
		return fmt.Errorf("waiting for the host's function handlers: %w", err)
	}
	return nil
}

// syncFunction asks the host for the named function's handler, unless it has one for the current
// spec.
func (t *tenant) syncFunction(ctx context.Context, name string) error {
	fn, err := adapter.NilIfAbsent(t.set.functions.Get(t.scope.Key(), name))
	if fn == nil {
		return err
	}
	if b := t.backends.Get(name); b != nil && adapter.SameSpec(b.function, fn) {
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

// setBackend sets the named function's backend, or removes it if b is nil. It ignores a backend
// whose function was deleted while the host made its handler.
func (t *tenant) setBackend(name string, b *backend) {
	t.backendsMu.Lock()
	defer t.backendsMu.Unlock()
	now, _ := t.set.functions.Get(t.scope.Key(), name)
	switch {
	case b == nil:
		t.backends.Delete(name)
	case now != nil && now.UID == b.function.UID:
		t.backends.Set(name, b)
	}
	t.owner.reportTriggersOf(name)
}

// missingBackend returns a function of tr's that has no handler.
func (t *tenant) missingBackend(tr *trigger) (function string, isMissing bool) {
	for _, w := range tr.weights {
		if t.backends.Get(w.function) == nil {
			return w.function, true
		}
	}
	return "", false
}

// pick draws one of tr's functions by weight. It returns nil unless all have handlers.
func (t *tenant) pick(tr *trigger) (picked *backend) {
	if tr.total == 0 {
		return nil
	}
	draw := rand.IntN(tr.total) //nolint:gosec // A traffic split needs no secrecy.
	for _, w := range tr.weights {
		b := t.backends.Get(w.function)
		if b == nil {
			return nil
		}
		if picked == nil && draw < w.share {
			picked = b
		}
		draw -= w.share
	}
	return picked
}

// awaitsHandler reports whether all of tr's functions exist, so that it lacks only a handler from
// the host.
func (t *tenant) awaitsHandler(tr *trigger) bool {
	for _, w := range tr.weights {
		if _, err := t.set.functions.Get(t.scope.Key(), w.function); apierrors.IsNotFound(err) {
			return false
		}
	}
	return len(tr.weights) > 0
}
