package problems

import "hash/maphash"

// mostDeparted bounds the memory of a Departed.
const mostDeparted = 1000

// Departed keeps the damping of keys that have stopped, so that a key which comes and goes is damped
// too. It stores only the hash of a key, so that it keeps no key alive. The zero value is empty.
type Departed[K comparable, V any] struct {
	seed   maphash.Seed
	byHash map[uint64]V
}

// Put keeps value for key. When d is full, it first forgets all the others.
func (d *Departed[K, V]) Put(key K, value V) {
	if d.byHash == nil || len(d.byHash) >= mostDeparted {
		d.seed = maphash.MakeSeed()
		d.byHash = map[uint64]V{}
	}
	d.byHash[maphash.Comparable(d.seed, key)] = value
}

// Take returns what was kept for key, or the zero value, and forgets it.
func (d *Departed[K, V]) Take(key K) (value V) {
	if d.byHash != nil {
		hash := maphash.Comparable(d.seed, key)
		value = d.byHash[hash]
		delete(d.byHash, hash)
	}
	return value
}
