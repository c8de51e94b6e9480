package deployer

// HasCached looks into the cache without asking for it.
func (m *Manager) HasCached(namespace string) bool {
	services, _ := m.cache.List(namespace)
	return len(services) > 0
}
