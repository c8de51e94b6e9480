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
	// Usage is called for each Status and each Brief, and so must be quick. It runs under no lock.
	Usage() Usage
}

// A meterList is a linked list of one scope's Meters. Its nodes never change, so it can be read
// without the lock.
type meterList struct {
	Meter
	next *meterList
}

// Measure adds m's usage to the key's status until the scope has stopped. A Meter that several
// of a key's scopes have counts once.
func (s *Scope[K]) Measure(m Meter) {
	s.lifecycle.lock()
	defer s.lifecycle.mu.Unlock()
	s.meters = &meterList{Meter: m, next: s.meters}
}

// appendMeters appends the list of each of r's scopes that has one.
func (r *run[K]) appendMeters(all []*meterList) []*meterList {
	for i := range r.units {
		if scope := r.units[i].scope; scope != nil && scope.meters != nil {
			all = append(all, scope.meters)
		}
	}
	return all
}

// usageOf adds up the distinct Meters in lists. They may be user code, so the lock must not be held.
func usageOf(lists []*meterList) (sum Usage) {
	counted := make([]Meter, 0, usualMeters)
	for _, list := range lists {
		for node := list; node != nil; node = node.next {
			if slices.Contains(counted, node.Meter) {
				continue
			}
			counted = append(counted, node.Meter)
			usage := node.Usage()
			sum.Objects += usage.Objects
			sum.Bytes += usage.Bytes
		}
	}
	return sum
}
