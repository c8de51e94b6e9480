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

// Cache returns a cache of services, for a host that has none of its own. It holds each
// function whose Deploy has succeeded. It is filled by the first call, and costs nothing before.
func (m *Manager) Cache() *executor.Cache {
	m.fillCache.Do(func() {
		m.isCaching.Store(true) // This comes first, so that no Deploy falls between.
		for _, t := range m.tenants.All() {
			for _, name := range t.deployed.Names() {
				m.cacheService(t.deployed.Get(name))
			}
		}
	})
	return m.cache
}

func (m *Manager) cacheService(last *success) {
	if last == nil || !m.isCaching.Load() {
		return
	}
	w := last.workload
	endpoint := executor.Endpoint{Name: w.Name, Address: w.Name + "." + w.Namespace}
	m.cache.Put(executor.Service{Endpoint: endpoint, Function: w.Function, LastUsed: last.at})
}

// IsValid reports whether the function's Service exists and its Deployment has
// an available replica.
func (m *Manager) IsValid(s executor.Service) (bool, error) {
	service, err := adapter.NilIfAbsent(m.Service(s.Function))
	if service == nil {
		return false, err
	}
	deployment, err := adapter.NilIfAbsent(m.Deployment(s.Function))
	return deployment != nil && deployment.Status.AvailableReplicas > 0, err
}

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

func (t *tenant) reap(s executor.Service) error {
	fn, err := adapter.NilIfAbsent(t.manager.shared.Functions().Get(t.namespace, s.Function.Name))
	if err != nil {
		return err
	}
	if fn == nil || fn.UID != s.Function.UID || !t.isOurs(fn) {
		t.manager.cache.EvictUnused(s) // It is from a cold start that ended after the Undeploy.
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
		err = t.manager.host.(Scaler).Scale(ctx, deployment, minScale(fn))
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
