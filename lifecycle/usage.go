package lifecycle

import "slices"

// usualMeters is how many of a key's meters can be added up without an allocation.
const usualMeters = 16

// Usage is what is cached for a key.
type Usage struct {
	// Objects counts the objects of all kinds.
	Objects int64
	// Bytes estimates the memory that they take, with the events that handlers have yet to receive.
	Bytes int64
}

// A Meter says what a subscriber caches for a key. It must be comparable, as a pointer is.
type Meter interface {
	// Usage is called for each Status and each Brief, under no lock, and so must be quick.
	Usage() Usage
}

// meters is a list that never changes, so it can be read without the lock.
type meters struct {
	Meter
	next *meters
}

// Measure adds m's usage to the key's status until the scope has stopped. A Meter that several
// of a key's scopes have counts once.
func (s *Scope[K]) Measure(m Meter) {
	s.lifecycle.lock()
	defer s.lifecycle.mu.Unlock()
	s.meters = &meters{m, s.meters}
}

// appendMeters is called under the Lifecycle's lock.
func (r *run[K]) appendMeters(all []*meters) []*meters {
	for i := range r.units {
		if scope := r.units[i].scope; scope != nil && scope.meters != nil {
			all = append(all, scope.meters)
		}
	}
	return all
}

func usageOf(lists []*meters) (sum Usage) {
	counted := make([]Meter, 0, usualMeters)
	for _, list := range lists {
		for ; list != nil; list = list.next {
			if slices.Contains(counted, list.Meter) {
				continue
			}
			counted = append(counted, list.Meter)
			usage := list.Usage()
			sum.Objects += usage.Objects
			sum.Bytes += usage.Bytes
		}
	}
	return sum
}
