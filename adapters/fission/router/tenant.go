package router

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A tenant is one run of one namespace. It gives its triggers to its owner, and keeps the
// host's handlers for its functions.
type tenant struct {
	set        *HTTPTriggerSet
	scope      *lifecycle.Scope[string]
	owner      *owner
	outcomes   *outcomes // It may be nil.
	hasStarted atomic.Bool
	stopping   <-chan struct{}
	// graceOver ends when the requests in flight have had their time after the stop began.
	graceOver context.Context

	changingBackends sync.Mutex
	backends         adapter.Map[*backend]
}

// A backend is one version of a function, and the host's handler for it.
type backend struct {
	function *fission.Function
	handler  http.Handler
}

// newTenant arranges for the stop too. That must free the routes and start the grace when
// it begins, because its cleanups wait for the requests in flight.
func newTenant(set *HTTPTriggerSet, all *owners, scope *lifecycle.Scope[string]) *tenant {
	graceOver, endGrace := context.WithCancel(context.Background())
	t := &tenant{set: set, scope: scope, stopping: scope.Context().Done(), graceOver: graceOver, outcomes: newOutcomes(scope, set.host)}
	all.enter(t)
	var grace *time.Timer
	hasLeft := make(chan struct{})
	context.AfterFunc(scope.Context(), func() {
		defer close(hasLeft)
		grace = time.AfterFunc(set.opts.StopGrace, endGrace)
		all.leave(t)
	})
	scope.Defer(func(context.Context) error {
		<-hasLeft
		grace.Stop()
		endGrace()
		return nil
	})
	return t
}

func (t *tenant) isServing() bool { return t.hasStarted.Load() && !signals.IsClosed(t.stopping) }

// followTriggers returns once the triggers that exist have their claims.
func (t *tenant) followTriggers(ctx context.Context) error {
	registration, err := t.set.triggers.HandleScope(t.scope, t.onTrigger)
	if err != nil {
		return err
	}
	if err := registration.Wait(ctx); err != nil {
		return err
	}
	t.owner.finishLoading(t)
	if t.set.opts.Policy == nil {
		return nil
	}
	// The first event counts too, as the Namespace may have changed since the triggers were judged.
	return adapter.Follow(ctx, t.scope, t.set.namespaces, func(e informerset.Event[string, *corev1.Namespace]) {
		isUnchanged := e.Old != nil && maps.Equal(e.Old.Annotations, e.Object.Annotations) && maps.Equal(e.Old.Labels, e.Object.Labels)
		if e.Object.Name == t.scope.Key() && !isUnchanged {
			registration.Resync()
		}
	})
}

func (t *tenant) onTrigger(_ context.Context, e informerset.Event[string, *fission.HTTPTrigger]) {
	switch e.Type {
	case informerset.Deleted:
		t.owner.remove(t, e.Object.Name)
	case informerset.Added, informerset.Updated:
		tr := parseTrigger(e.Object, t.set.opts, t.judge)
		if last := t.owner.lastValid(e.Object); last != nil && tr.lastValid == nil {
			tr.holdReachOf(parseTrigger(last, t.set.opts, t.judge))
		}
		t.owner.put(t, tr)
	}
}

func (t *tenant) judge(trigger *fission.HTTPTrigger) (Tenancy, error) {
	if t.set.opts.Policy == nil {
		return Exclusive, nil
	}
	namespace, err := t.set.namespaces.Get(t.scope.Key(), t.scope.Key())
	if err != nil {
		return Exclusive, err
	}
	return t.set.opts.Policy(namespace, trigger)
}

// followFunctions returns once the host has been asked for the handler of each that exists.
func (t *tenant) followFunctions(ctx context.Context) error {
	queue := kit.NewQueue(t.scope, "function", adapter.Workers, t.syncFunction)
	err := adapter.Follow(ctx, t.scope, t.set.functions, func(e informerset.Event[string, *fission.Function]) {
		if e.Type == informerset.Deleted {
			t.setBackend(e.Object.Name, nil) // This must not wait for a host that is busy.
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

// setBackend removes the function if b is nil.
func (t *tenant) setBackend(name string, b *backend) {
	t.changingBackends.Lock()
	defer t.changingBackends.Unlock()
	now, _ := t.set.functions.Get(t.scope.Key(), name)
	switch {
	case b == nil:
		t.backends.Delete(name)
	case now != nil && now.UID == b.function.UID: // Otherwise it was deleted while the host worked.
		t.backends.Set(name, b)
	}
	t.owner.reportUsers(name)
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

// awaitsHandler reports whether tr's functions all exist, so that only the host keeps it from serving.
func (t *tenant) awaitsHandler(tr *trigger) bool {
	for _, w := range tr.weights {
		if _, err := t.set.functions.Get(t.scope.Key(), w.function); apierrors.IsNotFound(err) {
			return false
		}
	}
	return len(tr.weights) > 0
}

// report takes a nil problem for a trigger that gets all of its requests.
func (t *tenant) report(trigger *fission.HTTPTrigger, problem *Problem) {
	var err error
	if problem != nil {
		err = problem
	}
	t.scope.Report(topicOf(trigger.Name), err)
	if t.outcomes != nil {
		t.outcomes.note(trigger, err)
	}
}

func (t *tenant) forget(trigger string) {
	t.scope.Report(topicOf(trigger), nil)
	if t.outcomes != nil {
		t.outcomes.forget(trigger)
	}
}

func topicOf(trigger string) string { return "httptrigger " + trigger }
