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

// outcomes tells the host, away from every lock.
type outcomes struct {
	queue *kit.Queue[string, string]

	mu     sync.Mutex
	latest map[string]outcome
}

type outcome struct {
	trigger *fission.HTTPTrigger
	problem error
}

// newOutcomes returns nil for a host that does not ask.
func newOutcomes(scope *lifecycle.Scope[string], host Host) *outcomes {
	listener, ok := host.(OutcomeListener)
	if !ok {
		return nil
	}
	o := &outcomes{latest: map[string]outcome{}}
	o.queue = kit.NewQueue(scope, "outcome of httptrigger", adapter.Workers, func(ctx context.Context, name string) error {
		o.mu.Lock()
		latest, exists := o.latest[name]
		o.mu.Unlock()
		if !exists {
			return nil
		}
		return listener.TriggerOutcome(ctx, latest.trigger, latest.problem)
	})
	return o
}

// note is no news after a write to the status alone, or the host's own would loop.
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

func (o *outcomes) forget(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.latest, name)
	o.queue.Add(name) // This ends its retries.
}
