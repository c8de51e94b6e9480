package deployer

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/internal/problems"
)

// ReapIdle implements executor.Reapable. It queues a Scale down to MinScale for
// each function that is idle and above it. The Service and the cache entry stay.
// A function is not scaled down during a Cache.Add for it, nor without a cache
// entry, as after an Evict.
func (m *Manager) ReapIdle(_ context.Context, namespace string) error {
	if _, canScale := m.host.(Scaler); !canScale {
		return fmt.Errorf("%s: only a Host that is a Scaler can be reaped", m.preset.Type)
	}
	t, err := m.tenants.Find(namespace)
	if err != nil {
		return err
	}
	services, err := m.Cache().List(namespace)
	for _, s := range services {
		err = problems.Join(err, t.reap(s))
	}
	return err
}

// reap queues a Scale for s's function if that is idle, or evicts s if its function is gone.
func (t *tenant) reap(s executor.Service) error {
	fn, err := adapter.NilIfAbsent(t.manager.shared.Functions().Get(t.namespace, s.Function.Name))
	if err != nil {
		return err
	}
	if fn == nil || fn.UID != s.Function.UID || !t.isOurType(fn) {
		// The entry is from a cold start that ended after the Undeploy.
		t.manager.cache.EvictUnused(s)
		return nil
	}
	deployment, err := t.oversized(fn, s)
	if deployment != nil && !t.awaitsScale.Get(fn.Name) {
		t.awaitsScale.Set(fn.Name, true)
		t.functions.Requeue(fn.Name)
	}
	return err
}

// scaleIfIdle scales fn down if the reaper has asked for that. It checks again that fn is idle,
// because a request may have come since. After a failure fn stays in awaitsScale, which keeps the
// reaper from asking again at every round.
func (t *tenant) scaleIfIdle(ctx context.Context, fn *fission.Function) error {
	if !t.awaitsScale.Get(fn.Name) {
		return nil
	}
	services, err := t.servicesOf(fn)
	if err != nil {
		return err
	}
	deployment, err := t.oversized(fn, services...)
	if deployment != nil {
		err = t.manager.host.(Scaler).Scale(ctx, deployment, minScale(fn))
	}
	if err == nil {
		t.awaitsScale.Delete(fn.Name)
	}
	return err
}

// oversized returns fn's Deployment if that is above its MinScale, and there are services and all
// of them are idle. Otherwise it returns nil.
func (t *tenant) oversized(fn *fission.Function, services ...executor.Service) (*appsv1.Deployment, error) {
	isBusy := func(s executor.Service) bool { return s.ColdStarts > 0 || !s.IsIdle(fn, t.manager.preset.IdleTimeout) }
	if len(services) == 0 || slices.ContainsFunc(services, isBusy) {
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
