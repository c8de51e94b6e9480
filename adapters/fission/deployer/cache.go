package deployer

import (
	"slices"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
)

// Cache returns a cache of services, for a host that has none of its own. It holds each function
// whose Deploy has succeeded. The first call of Cache fills it, and it costs nothing before that.
func (m *Manager) Cache() *executor.Cache {
	m.fillCache.Do(func() {
		// isCaching is set first, so that a Deploy which ends during the loop caches itself.
		m.isCaching.Store(true)
		for _, t := range m.tenants.All() {
			for _, name := range t.deployed.Names() {
				m.cacheService(t.deployed.Get(name))
			}
		}
	})
	return m.cache
}

// cacheService caches the Service of a Deploy that has succeeded, if Cache has ever been called.
// last may be nil.
func (m *Manager) cacheService(last *deployRecord) {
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

// servicesOf returns fn's cached services. It includes those of older specs, which Cache.Get leaves
// out.
func (t *tenant) servicesOf(fn *fission.Function) ([]executor.Service, error) {
	services, err := t.manager.cache.Of(t.namespace, fn.Name)
	return slices.DeleteFunc(services, func(s executor.Service) bool { return s.Function.UID != fn.UID }), err
}
