package router

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// A tenant is one run of one namespace. It gives its triggers to its owner, and keeps the
// host's handlers for its functions.
type tenant struct {
	set   *HTTPTriggerSet
	scope *lifecycle.Scope[string]
	owner *owner
	// outcomes is nil unless the host is an OutcomeListener.
	outcomes   *outcomes
	hasStarted atomic.Bool
	// stopping is closed when the stop begins.
	stopping <-chan struct{}
	// graceOver ends Options.StopGrace after the stop began, or else when the stop ends.
	graceOver context.Context

	// backendsMu makes each setBackend one step. Reading backends needs no lock.
	backendsMu sync.Mutex
	backends   adapter.Map[*backend]
}

// newTenant returns a tenant with its owner, and arranges for its stop. The routes must be freed,
// and the grace must start, as soon as the stop begins. A cleanup would be too late for that,
// because cleanups run only after the requests in flight have ended.
func newTenant(set *HTTPTriggerSet, owners *owners, scope *lifecycle.Scope[string]) *tenant {
	graceOver, endGrace := context.WithCancel(context.Background())
	t := &tenant{
		set:       set,
		scope:     scope,
		stopping:  scope.Context().Done(),
		graceOver: graceOver,
		outcomes:  newOutcomes(scope, set.host),
	}
	owners.enter(t)
	var grace *time.Timer
	hasLeft := make(chan struct{})
	context.AfterFunc(scope.Context(), func() {
		defer close(hasLeft)
		grace = time.AfterFunc(set.opts.StopGrace, endGrace)
		owners.leave(t)
	})
	scope.Defer(func(context.Context) error {
		<-hasLeft
		grace.Stop()
		endGrace()
		return nil
	})
	return t
}

// isServing reports whether the start has finished, and the stop has not begun.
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
	// The Policy is asked again whenever the Namespace's labels or annotations change. The first
	// event counts too, because they may have changed since the triggers above were received.
	return adapter.Follow(ctx, t.scope, t.set.namespaces, func(e informerset.Event[string, *corev1.Namespace]) {
		if e.Old == nil || !hasSameMetadata(e.Old, e.Object) {
			registration.Resync()
		}
	})
}

// hasSameMetadata reports whether a and b have the same labels and annotations.
func hasSameMetadata(a, b *corev1.Namespace) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}

func (t *tenant) onTrigger(_ context.Context, e informerset.Event[string, *fission.HTTPTrigger]) {
	switch e.Type {
	case informerset.Deleted:
		t.owner.remove(t, e.Object.Name)
	case informerset.Added, informerset.Updated:
		tr := parseTrigger(e.Object, t.set.opts, t.applyPolicy)
		if last := t.owner.lastValid(e.Object); last != nil && tr.lastValid == nil {
			tr.keepReachOf(parseTrigger(last, t.set.opts, t.applyPolicy))
		}
		t.owner.put(t, tr)
	}
}

// applyPolicy asks the Policy, if there is one, about one of the tenant's triggers.
func (t *tenant) applyPolicy(trigger *fission.HTTPTrigger) (Tenancy, error) {
	if t.set.opts.Policy == nil {
		return Exclusive, nil
	}
	namespace, err := t.set.namespaces.Get(t.scope.Key(), t.scope.Key())
	if err != nil {
		return Exclusive, err
	}
	return t.set.opts.Policy(namespace, trigger)
}

// report shows a trigger's problem in status, and tells the host. problem is nil for a trigger that
// gets all of its requests.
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

// forget clears the status of a trigger that has gone.
func (t *tenant) forget(trigger string) {
	t.scope.Report(topicOf(trigger), nil)
	if t.outcomes != nil {
		t.outcomes.forget(trigger)
	}
}

func topicOf(trigger string) string { return "httptrigger " + trigger }
