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
	deployed  adapter.Map[*deployRecord]
	pending   adapter.Map[pendingDeploy]
	// awaitsScale holds the functions that the reaper has found idle, until they are scaled down.
	awaitsScale adapter.Map[bool]
}

// A deployRecord is the last Deploy of a function that succeeded.
type deployRecord struct {
	workload Workload
	at       time.Time
}

// A pendingDeploy is a Deploy that is due even if the spec does not change again. Either it has
// failed, perhaps halfway, or it is the Rollout that follows a Create. The zero value means none.
type pendingDeploy struct {
	change Change
	// workload and err are set if the Deploy has returned an error.
	workload Workload
	err      error
}

func newTenant(m *Manager, scope *lifecycle.Scope[string]) *tenant {
	t := &tenant{manager: m, namespace: scope.Key()}
	t.functions = adapter.Mirror[*fission.Function]{
		Kind:          "function",
		Workers:       m.workers,
		CancelsOnEdit: true,
		IsDesired:     t.isOurType,
		Ensure:        t.ensure,
		Remove:        t.undeploy,
	}
	t.sweeper = adapter.NewSweeper(scope, adapter.SweeperConfig[*fission.Function]{
		Cluster:       adapter.PrivateOf(m.shared).Cluster,
		Owners:        m.shared.Functions(),
		DeclareOwners: (*adapter.Watches).Functions,
		IsOrphan:      t.isOrphan,
		Remove:        t.removeOrphan,
	})
	return t
}

func (t *tenant) start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	m := t.manager
	// Deployments and Services are followed before the first Deploy, so that no deletion is missed.
	err := errors.Join(
		adapter.FollowObjects(ctx, scope, m.deployments, t.sweeper, t.onObjectDeleted),
		adapter.FollowObjects(ctx, scope, m.services, t.sweeper, t.onObjectDeleted),
		t.functions.Start(ctx, scope, m.shared.Functions()),
	)
	if err != nil {
		return err
	}
	t.sweep()
	if !m.preset.UsesEnvironment {
		return nil
	}
	return adapter.Follow(ctx, scope, m.shared.Environments(), t.onEnvironment)
}

// isOurType reports whether fn asks for this executor type.
func (t *tenant) isOurType(fn *fission.Function) bool {
	return fn.Spec.InvokeStrategy.ExecutionStrategy.ExecutorType == t.manager.preset.Type
}

// onEnvironment queues the functions that use the event's Environment.
func (t *tenant) onEnvironment(e informerset.Event[string, *fission.Environment]) {
	// The lookup fails only once the watch has stopped.
	functions, _ := t.manager.shared.Functions().ByIndex(t.namespace, adapter.ByEnvironment, e.Object.Name)
	for _, fn := range functions {
		t.functions.Requeue(fn.Name)
	}
}

// ensure deploys fn if anything has changed, and scales it down if the reaper has asked for that.
// If one of fn's objects was deleted, it forgets the earlier Deploys, so that the next is a Create.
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
	if scaleErr == nil || adapter.IsRetried(err) {
		return err
	}
	return scaleErr
}

// lacksAnObject reports whether fn's Deployment or Service is missing. It reports false for a
// function that is being deleted, because the garbage collector is then removing them.
func (t *tenant) lacksAnObject(fn *fission.Function) bool {
	if fn.DeletionTimestamp != nil {
		return false
	}
	w := t.withObjects(t.manager.workload(fn, nil))
	return w.Deployment == nil || w.Service == nil
}

// withObjects returns w with the Deployment and the Service that exist. A lookup that fails leaves
// its field nil.
func (t *tenant) withObjects(w Workload) Workload {
	w.Deployment, _ = t.manager.Deployment(w.Function)
	w.Service, _ = t.manager.Service(w.Function)
	return w
}

// deploy works out what has changed since fn's last Deploy, and calls the host if anything has.
func (t *tenant) deploy(ctx context.Context, fn *fission.Function) error {
	env, err := t.environmentOf(fn)
	if err != nil {
		return err
	}
	spec := t.manager.workload(fn, env)
	pending := t.pending.Get(fn.Name)
	if pending.workload == spec && lifecycle.IsPermanent(pending.err) {
		// Only a new version or a deleted object is worth another try.
		return pending.err
	}
	w := t.withObjects(spec)
	change := Create
	if last := t.deployed.Get(fn.Name); last != nil {
		change = w.changeSince(last.workload)
		if pending.change == 0 {
			w.Previous = last.workload.Function
		}
		// A pending Rollout is due whatever has changed. Any other is due if nothing has.
		if change == 0 || pending.change == Rollout {
			change = pending.change
		}
	}
	if change == 0 {
		return nil
	}
	err = t.callDeploy(ctx, spec, w, change)
	if adapter.IsSelectorChange(err) && w.Deployment != nil {
		deleteErr := t.undeploy(ctx, fn)
		return adapter.ReplacementError(err, deleteErr)
	}
	if err != nil {
		return err
	}
	// A Create that has failed may have made a Deployment which the watch has yet to show.
	followsOtherSpec := pending.change != 0 && pending.workload != spec
	mayBeOutdated := followsOtherSpec || w.mayHaveMissedAnEdit()
	if change == Create && mayBeOutdated {
		t.pending.Set(fn.Name, pendingDeploy{change: Rollout})
		t.functions.Requeue(fn.Name)
	}
	return nil
}

// callDeploy calls the host with w, and records the outcome. spec is w without Previous and the
// objects that exist, so that it can be compared later.
func (t *tenant) callDeploy(ctx context.Context, spec, w Workload, change Change) error {
	name := w.Function.Name
	// The Deploy is marked as pending first, in case the host panics.
	t.pending.Set(name, pendingDeploy{change: change})
	if err := t.manager.host.Deploy(ctx, w, change); err != nil {
		t.pending.Set(name, pendingDeploy{change: change, workload: spec, err: err})
		return err
	}
	t.pending.Delete(name)
	last := &deployRecord{workload: spec, at: time.Now()}
	t.deployed.Set(name, last)
	t.manager.cacheService(last)
	return nil
}

// environmentOf returns fn's Environment, or nil if the Preset uses none. Its errors are permanent,
// because the event that ends the problem queues fn again.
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

// undeploy forgets fn, and has the host delete its objects.
func (t *tenant) undeploy(ctx context.Context, fn *fission.Function) error {
	// A stand-in from functionOf has no Original. Another function may have its name by now, and
	// that one's state must stay.
	if fn.Original != nil {
		t.deployed.Delete(fn.Name)
		t.pending.Delete(fn.Name)
		t.awaitsScale.Delete(fn.Name)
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
