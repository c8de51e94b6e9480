package router

import (
	"context"
	"fmt"
	"sync"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// An OutcomeListener is a Host that writes triggers' conditions.
type OutcomeListener interface {
	// TriggerOutcome is called once for each generation of a trigger in each run of
	// its namespace, and again when the outcome changes. problem is nil if the trigger gets
	// all the requests that it matches, and otherwise a *Problem. An error is retried.
	TriggerOutcome(ctx context.Context, trigger *fission.HTTPTrigger, problem error) error
}

// outcomes calls a host's TriggerOutcome for one run of one namespace. It does so from a queue, so
// that the host runs under none of the router's locks.
type outcomes struct {
	queue *kit.Queue[string, string]

	mu     sync.Mutex
	latest map[string]outcome
}

type outcome struct {
	trigger *fission.HTTPTrigger
	problem error
}

// newOutcomes returns nil unless host is an OutcomeListener.
func newOutcomes(scope *lifecycle.Scope[string], host Host) *outcomes {
	listener, ok := host.(OutcomeListener)
	if !ok {
		return nil
	}
	o := &outcomes{latest: map[string]outcome{}}
	notify := func(ctx context.Context, name string) error {
		o.mu.Lock()
		latest, exists := o.latest[name]
		o.mu.Unlock()
		if !exists {
			return nil
		}
		return listener.TriggerOutcome(ctx, latest.trigger, latest.problem)
	}
	o.queue = kit.NewQueue(scope, "outcome of httptrigger", adapter.Workers, notify)
	return o
}

// note records a trigger's outcome, and queues a call if its spec or its problem has changed. A
// write to the status alone queues none, or the host's own write would start a loop.
func (o *outcomes) note(trigger *fission.HTTPTrigger, problem error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	last, known := o.latest[trigger.Name]
	o.latest[trigger.Name] = outcome{trigger, problem}
	isRepeat := known && adapter.SameSpec(last.trigger, trigger) && fmt.Sprint(last.problem) == fmt.Sprint(problem)
	if !isRepeat {
		o.queue.Add(trigger.Name)
	}
}

// forget drops the outcome of a trigger that has gone.
func (o *outcomes) forget(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.latest, name)
	// The handler now finds nothing to do, which ends its retries and clears its error.
	o.queue.Add(name)
}
