package deployer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A tenant is one run of one namespace. Its maps are by function name.
type tenant struct {
	manager   *Manager
	namespace string
	functions adapter.Mirror[*fission.Function]
	sweeper   *adapter.Sweeper[*fission.Function]
	deployed  adapter.Map[*success]
	pending   adapter.Map[unfinished]
	idle      adapter.Map[bool] // The reaper has asked for a Scale.
}

// A success is the last Deploy of a function that succeeded.
type success struct {
	workload Workload
	at       time.Time
}

// An unfinished is a Deploy that is due whatever the spec says by then. It has failed,
// perhaps halfway, or is the Rollout that follows a Create.
type unfinished struct {
	change   Change
	workload Workload
	err      error
}

func newTenant(m *Manager, scope *lifecycle.Scope[string]) *tenant {
	t := &tenant{manager: m, namespace: scope.Key()}
	t.functions = adapter.Mirror[*fission.Function]{
		Kind: "function", Workers: m.workers, CancelsOnEdit: true,
		IsDesired: t.isOurs, Ensure: t.ensure, Remove: t.undeploy,
	}
	t.sweeper = adapter.NewSweeper(scope, m.shared.Cluster(), m.shared.Functions(), (*adapter.Watches).Functions)
	return t
}

func (t *tenant) start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	m := t.manager
	// The objects are followed first, so that no loss falls between a Deploy and that.
	err := errors.Join(
		followObjects(ctx, scope, t, m.deployments),
		followObjects(ctx, scope, t, m.services),
		t.functions.Start(ctx, scope, m.shared.Functions()),
	)
	if err != nil {
		return err
	}
	t.sweeper.Check(append(leftoversIn(t, m.deployments), leftoversIn(t, m.services)...)...)
	if !m.preset.UsesEnvironment {
		return nil
	}
	return adapter.Follow(ctx, scope, m.shared.Environments(), t.onEnvironment)
}

func (t *tenant) isOurs(fn *fission.Function) bool {
	return fn.Spec.InvokeStrategy.ExecutionStrategy.ExecutorType == t.manager.preset.Type
}

func (t *tenant) onEnvironment(e informerset.Event[string, *fission.Environment]) {
	// The lookup fails only once the watch has stopped.
	functions, _ := t.manager.shared.Functions().ByIndex(t.namespace, adapter.ByEnvironment, e.Object.Name)
	for _, fn := range functions {
		t.functions.Again(fn.Name)
	}
}

func (t *tenant) ensure(ctx context.Context, fn *fission.Function, hasLoss bool) error {
	if hasLoss && t.lacksAnObject(fn) {
		t.deployed.Delete(fn.Name)
		t.pending.Delete(fn.Name)
	}
	err := t.deploy(ctx, fn)
	if ctx.Err() != nil {
		return err
	}
	// A Deploy that fails leaves the old pods running, so they are scaled down all the same.
	scaleErr := t.scaleIfIdle(ctx, fn)
	isRetried := err != nil && !lifecycle.IsPermanent(err)
	if scaleErr == nil || isRetried {
		return err
	}
	return scaleErr
}

// lacksAnObject reports false for a function that is being deleted, because the garbage
// collector is then at work.
func (t *tenant) lacksAnObject(fn *fission.Function) bool {
	w := t.withObjects(t.manager.workload(fn, nil))
	return fn.DeletionTimestamp == nil && (w.Deployment == nil || w.Service == nil)
}

// withObjects fills in what exists. A lookup that fails finds nothing.
func (t *tenant) withObjects(w Workload) Workload {
	w.Deployment, _ = t.manager.Deployment(w.Function)
	w.Service, _ = t.manager.Service(w.Function)
	return w
}

func (t *tenant) deploy(ctx context.Context, fn *fission.Function) error {
	env, err := t.environmentOf(fn)
	if err != nil {
		return err
	}
	spec := t.manager.workload(fn, env)
	pending := t.pending.Get(fn.Name)
	if pending.workload == spec && lifecycle.IsPermanent(pending.err) {
		return pending.err // Only a new version or a loss is worth another try.
	}
	w := t.withObjects(spec)
	change := Create
	if last := t.deployed.Get(fn.Name); last != nil {
		change = w.changeSince(last.workload)
		if pending.change == 0 {
			w.Previous = last.workload.Function
		}
		if change == 0 || pending.change == Rollout {
			change = pending.change
		}
	}
	if change == 0 {
		return nil
	}
	err = t.callDeploy(ctx, spec, w, change)
	if adapter.IsSelectorChange(err) && w.Deployment != nil {
		return adapter.Replacing(err, t.undeploy(ctx, fn))
	}
	if err != nil {
		return err
	}
	// A Create that has failed may have made a Deployment which the watch has yet to show.
	followsOtherSpec := pending.change != 0 && pending.workload != spec
	if change == Create && (followsOtherSpec || w.mayHaveMissedAnEdit()) {
		t.pending.Set(fn.Name, unfinished{change: Rollout})
		t.functions.Again(fn.Name)
	}
	return nil
}

func (t *tenant) callDeploy(ctx context.Context, spec, w Workload, change Change) error {
	name := w.Function.Name
	t.pending.Set(name, unfinished{change: change}) // This stays if Deploy panics.
	if err := t.manager.host.Deploy(ctx, w, change); err != nil {
		t.pending.Set(name, unfinished{change, spec, err})
		return err
	}
	t.pending.Delete(name)
	last := &success{spec, time.Now()}
	t.deployed.Set(name, last)
	t.manager.cacheService(last)
	return nil
}

// environmentOf fails for good, because the event that mends the matter queues fn again.
func (t *tenant) environmentOf(fn *fission.Function) (*fission.Environment, error) {
	ref := fn.Spec.Environment
	if !t.manager.preset.UsesEnvironment {
		return nil, nil
	}
	if !adapter.IsLocal(ref, t.namespace) {
		return nil, lifecycle.Permanent(fmt.Errorf("environment %s/%s is in another namespace", ref.Namespace, ref.Name))
	}
	env, err := t.manager.shared.Environments().Get(t.namespace, ref.Name)
	return env, lifecycle.Permanent(err)
}

func (t *tenant) undeploy(ctx context.Context, fn *fission.Function) error {
	// A function that is known only by its leftovers may have a namesake, whose state must stay.
	if fn.Original != nil {
		t.deployed.Delete(fn.Name)
		t.pending.Delete(fn.Name)
		t.idle.Delete(fn.Name)
	}
	services, err := t.servicesOf(fn)
	for _, s := range services {
		t.manager.cache.Evict(s)
	}
	w := t.withObjects(t.manager.workload(fn, nil))
	switch {
	case w.Deployment != nil:
		w.Name = w.Deployment.Name
	case w.Service != nil:
		w.Name = w.Service.Name
	}
	return errors.Join(err, t.manager.host.Undeploy(ctx, w))
}
