package deployer

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
	owed      adapter.Map[Change]    // by a Deploy that failed, perhaps halfway
	idle      adapter.Map[bool]      // the reaper has asked for a Scale
}

func (t *tenant) start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	m := t.manager
	t.functions = adapter.Mirror[*fission.Function]{Kind: "function", Wanted: t.isOurs, Ensure: t.ensure, Remove: t.undeploy}
	if err := t.functions.Start(ctx, scope, m.shared.Functions()); err != nil || !m.preset.UsesEnvironment {
		return err
	}
	return adapter.Follow(ctx, scope, m.shared.Environments(), t.hearEnvironment)
}

func (t *tenant) isOurs(fn *fission.Function) bool {
	return fn.Spec.InvokeStrategy.ExecutionStrategy.ExecutorType == t.manager.preset.Type
}

func (t *tenant) hearEnvironment(e informerset.Event[string, *fission.Environment]) {
	functions, _ := t.manager.shared.Functions().List(t.namespace) // fails only once the watch has stopped
	for _, fn := range functions {
		if t.isOurs(fn) && fn.Spec.Environment.Name == e.Object.Name {
			t.functions.Again(fn.Name)
		}
	}
}

func (t *tenant) ensure(ctx context.Context, fn *fission.Function) error {
	err := t.deploy(ctx, fn)
	if err != nil && !lifecycle.IsPermanent(err) {
		return err
	}
	if scaleErr := t.scaleIfIdle(ctx, fn); scaleErr != nil {
		return scaleErr
	}
	return err
}

func (t *tenant) deploy(ctx context.Context, fn *fission.Function) error {
	env, err := t.environmentOf(fn)
	if err != nil {
		return err
	}
	w := t.manager.workload(fn, env)
	change := w.changeSince(t.deployed.Get(fn.Name))
	if owed := t.owed.Get(fn.Name); change == 0 || owed == Rollout {
		change = owed // even if the spec has gone back to what was deployed
	}
	if change == 0 {
		return nil
	}
	t.owed.Set(fn.Name, change)
	if err := t.manager.host.Deploy(ctx, w, change); err != nil {
		return err
	}
	t.owed.Delete(fn.Name)
	t.deployed.Set(fn.Name, &w)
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
	services, err := t.manager.cache.List(t.namespace)
	for _, s := range services {
		if s.Function.Name == fn.Name && s.Function.UID == fn.UID {
			t.manager.cache.Evict(s)
		}
	}
	return errors.Join(err, t.manager.host.Undeploy(ctx, t.manager.workload(fn, nil)))
}

// scaleIfIdle looks again, because a request may have come since the reaper did.
func (t *tenant) scaleIfIdle(ctx context.Context, fn *fission.Function) error {
	if !t.idle.Get(fn.Name) {
		return nil
	}
	deployment, err := t.oversized(fn)
	if deployment != nil {
		err = t.manager.host.Scale(ctx, deployment, minScale(fn))
	}
	if err == nil || lifecycle.IsPermanent(err) {
		t.idle.Delete(fn.Name)
	}
	return err
}

// oversized returns fn's Deployment if fn is idle and above its MinScale.
func (t *tenant) oversized(fn *fission.Function) (*appsv1.Deployment, error) {
	services, err := adapter.NilIfAbsent(t.manager.cache.Get(t.namespace, fn.Name))
	if len(services) == 0 {
		return nil, err
	}
	for _, s := range services {
		if !s.IsIdle(fn, t.manager.preset.IdleTimeout) {
			return nil, nil
		}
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
