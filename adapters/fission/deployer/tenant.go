package deployer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

var errSuperseded = errors.New("the function has changed again")

// A tenant is one run of one namespace. Its maps are by function name.
type tenant struct {
	manager   *Manager
	namespace string
	functions adapter.Mirror[*fission.Function]
	deployed  adapter.Map[*Workload] // as of the last Deploy that succeeded
	owed      adapter.Map[debt]
	idle      adapter.Map[bool]   // the reaper has asked for a Scale
	lost      adapter.Map[bool]   // its Deployment or Service was seen to go
	names     adapter.Map[string] // by UID, of the functions that Deploy was called for
}

// A debt is left by a Deploy that failed, perhaps halfway.
type debt struct {
	change   Change
	workload Workload
	err      error
}

func newTenant(m *Manager, namespace string) *tenant {
	t := &tenant{manager: m, namespace: namespace}
	t.functions = adapter.Mirror[*fission.Function]{Kind: "function", Workers: m.workers, Wanted: t.isOurs, Ensure: t.ensure, Remove: t.undeploy}
	return t
}

func (t *tenant) start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	m := t.manager
	err := errors.Join(followLosses(ctx, scope, t, m.deployments), followLosses(ctx, scope, t, m.services), t.functions.Start(ctx, scope, m.shared.Functions()))
	if err != nil || !m.preset.UsesEnvironment {
		return err
	}
	return adapter.Follow(ctx, scope, m.shared.Environments(), t.onEnvironment)
}

func followLosses[T metav1.Object](ctx context.Context, scope *lifecycle.Scope[string], t *tenant, view *informerset.View[string, T]) error {
	return adapter.Follow(ctx, scope, view, func(e informerset.Event[string, T]) {
		if name := t.names.Get(e.Object.GetLabels()[labelFunctionUID]); name != "" && e.Type == informerset.Deleted {
			t.lost.Set(name, true)
			// A host may clean up after a Deploy that failed, which must not cut its backoff short.
			if t.owed.Get(name).change == 0 {
				t.functions.Again(name)
			}
		}
	})
}

// takeLoss reports whether an object of fn's has gone and is not back.
func (t *tenant) takeLoss(fn *fission.Function) bool {
	if !t.lost.Get(fn.Name) {
		return false
	}
	t.lost.Delete(fn.Name)
	_, deploymentErr := t.manager.Deployment(fn)
	_, serviceErr := t.manager.Service(fn)
	return fn.DeletionTimestamp == nil && (deploymentErr != nil || serviceErr != nil) // else the garbage collector is at work
}

func (t *tenant) isOurs(fn *fission.Function) bool {
	return fn.Spec.InvokeStrategy.ExecutionStrategy.ExecutorType == t.manager.preset.Type
}

func (t *tenant) onEnvironment(e informerset.Event[string, *fission.Environment]) {
	functions, _ := t.manager.shared.Functions().ByIndex(t.namespace, adapter.ByEnvironment, e.Object.Name) // fails only once the watch has stopped
	for _, fn := range functions {
		if t.isOurs(fn) {
			t.functions.Again(fn.Name)
		}
	}
}

func (t *tenant) ensure(ctx context.Context, fn *fission.Function) error {
	err := t.deploy(ctx, fn)
	if ctx.Err() != nil {
		return err
	}
	// Also after a failed Deploy, which leaves the old pods running.
	scaleErr := t.scaleIfIdle(ctx, fn)
	if scaleErr == nil || err != nil && !lifecycle.IsPermanent(err) {
		return err
	}
	return scaleErr
}

func (t *tenant) deploy(ctx context.Context, fn *fission.Function) error {
	env, err := t.environmentOf(fn)
	if err != nil {
		return err
	}
	w := t.manager.workload(fn, env)
	owed, spec := t.owed.Get(fn.Name), w
	if owed.workload == spec && lifecycle.IsPermanent(owed.err) {
		return owed.err // only a new version is worth another try
	}
	if t.takeLoss(fn) {
		t.deployed.Delete(fn.Name)
		owed = debt{}
	}
	deployed := t.deployed.Get(fn.Name)
	if deployed != nil && owed.change == 0 {
		w.Previous = deployed.Function
	}
	change := w.changeSince(deployed)
	if change == 0 || owed.change == Rollout {
		change = owed.change // even if the spec has gone back to what was deployed
	}
	if change == 0 {
		return nil
	}
	t.names.Set(string(fn.UID), fn.Name)
	t.owed.Set(fn.Name, debt{change: change}) // in case of a panic
	if err := t.manager.host.Deploy(ctx, w, change); err != nil {
		t.owed.Set(fn.Name, debt{change, spec, err})
		return err
	}
	t.owed.Delete(fn.Name)
	t.deployed.Set(fn.Name, &spec)
	if t.lost.Get(fn.Name) { // during the Deploy
		t.functions.Again(fn.Name)
	}
	_, err = t.manager.cache.Add(ctx, t.namespace, fn.Name, func(_ context.Context, now *fission.Function) (executor.Endpoint, error) {
		if !adapter.SameSpec(now, fn) {
			return executor.Endpoint{}, errSuperseded
		}
		return executor.Endpoint{Name: w.Name, Address: w.Name + "." + w.Namespace}, nil
	})
	if errors.Is(err, errSuperseded) || apierrors.IsNotFound(err) {
		return nil // that news is queued
	}
	return err
}

// environmentOf fails for good: the event that mends the matter queues fn again.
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
	t.deployed.Delete(fn.Name)
	t.owed.Delete(fn.Name)
	t.idle.Delete(fn.Name)
	t.names.Delete(string(fn.UID))
	t.lost.Delete(fn.Name)
	services, err := t.servicesOf(fn)
	for _, s := range services {
		t.manager.cache.Evict(s)
	}
	return errors.Join(err, t.manager.host.Undeploy(ctx, t.manager.workload(fn, nil)))
}

func (t *tenant) reap(s executor.Service) error {
	fn, err := adapter.NilIfAbsent(t.manager.shared.Functions().Get(t.namespace, s.Function.Name))
	if err != nil {
		return err
	}
	if fn == nil || fn.UID != s.Function.UID || !t.isOurs(fn) {
		t.manager.cache.EvictUnused(s) // from a cold start that ended after the Undeploy
		return nil
	}
	deployment, err := t.oversized(fn, s)
	if deployment != nil && !t.idle.Get(fn.Name) {
		t.idle.Set(fn.Name, true)
		t.functions.Again(fn.Name)
	}
	return err
}

// scaleIfIdle looks again, because a request may have come since the reaper did.
// A failure leaves the mark, which keeps the reaper from asking at every round.
func (t *tenant) scaleIfIdle(ctx context.Context, fn *fission.Function) error {
	if !t.idle.Get(fn.Name) {
		return nil
	}
	services, err := t.servicesOf(fn)
	if err != nil {
		return err
	}
	deployment, err := t.oversized(fn, services...)
	if deployment != nil {
		err = t.manager.host.Scale(ctx, deployment, minScale(fn))
	}
	if err == nil {
		t.idle.Delete(fn.Name)
	}
	return err
}

// servicesOf includes those of fn's older specs, which Cache.Get leaves out.
func (t *tenant) servicesOf(fn *fission.Function) ([]executor.Service, error) {
	services, err := t.manager.cache.Of(t.namespace, fn.Name)
	return slices.DeleteFunc(services, func(s executor.Service) bool { return s.Function.UID != fn.UID }), err
}

// oversized returns fn's Deployment if it is above its MinScale, and services are idle.
func (t *tenant) oversized(fn *fission.Function, services ...executor.Service) (*appsv1.Deployment, error) {
	busy := func(s executor.Service) bool { return s.ColdStarts > 0 || !s.IsIdle(fn, t.manager.preset.IdleTimeout) }
	if len(services) == 0 || slices.ContainsFunc(services, busy) {
		return nil, nil
	}
	deployment, err := adapter.NilIfAbsent(t.manager.Deployment(fn))
	if deployment == nil || deployment.Spec.Replicas == nil || int(*deployment.Spec.Replicas) <= minScale(fn) {
		return nil, err
	}
	return deployment, nil
}

func minScale(fn *fission.Function) int {
	return max(0, fn.Spec.InvokeStrategy.ExecutionStrategy.MinScale)
}
