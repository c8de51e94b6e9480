package adapter

import "sync"

// A Map holds values by name, and is safe for concurrent use. The zero value is
// ready to use.
type Map[V any] struct{ values sync.Map }

// Get returns the value under name, or the zero value if there is none.
func (m *Map[V]) Get(name string) V {
	found, _ := m.values.Load(name)
	value, _ := found.(V)
	return value
}

// Set stores value under name.
func (m *Map[V]) Set(name string, value V) { m.values.Store(name, value) }

// Delete forgets name.
func (m *Map[V]) Delete(name string) { m.values.Delete(name) }

// Names returns the names in no order.
func (m *Map[V]) Names() (names []string) {
	for name := range m.values.Range {
		names = append(names, name.(string))
	}
	return names
}
