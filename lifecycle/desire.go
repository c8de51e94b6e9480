package lifecycle

import (
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/panics"
)

// A Desire says whether a key should run.
type Desire int

const (
	// Unknown means that the source has not synced or cannot tell, that the key's
	// departure is held, or that shutdown has begun.
	Unknown Desire = iota
	// Undesired means that no replica should run the key.
	Undesired
	// HeldElsewhere means that the key is for another replica to run.
	HeldElsewhere
	// Desired means that the key runs here, or is due to.
	Desired
)

// String returns the constant's name.
func (d Desire) String() string {
	switch d {
	case Undesired:
		return "Undesired"
	case HeldElsewhere:
		return "HeldElsewhere"
	case Desired:
		return "Desired"
	}
	return "Unknown"
}

// Desire says whether key should run.
func (l *Lifecycle[K]) Desire(key K) Desire {
	l.lock()
	defer l.mu.Unlock()
	return l.desire(key)
}

func (l *Lifecycle[K]) desire(key K) Desire {
	if placed := l.placement(key); placed != Undesired {
		return placed
	}
	switch e := l.entries[key]; {
	case l.stage != running, e != nil && e.state.Held:
		return Unknown
	case l.source != nil && l.source.Claim(key, claims.Identity{}).Desire != claims.Undesired:
		return Unknown
	}
	return Undesired
}

// placement says where key runs, without asking whether the source is sure.
func (l *Lifecycle[K]) placement(key K) Desire {
	switch e := l.entries[key]; {
	case e != nil && e.desired:
		return Desired
	case l.elsewhere[key]:
		return HeldElsewhere
	}
	return Undesired
}

// DesireByAlias is for a subscriber that maps keys to other keys. It returns a
// function that finds, in constant time, the most desired key that alias maps to
// its argument. alias must be pure, because it runs under the Lifecycle's lock.
func (l *Lifecycle[K]) DesireByAlias(alias func(K) K) func(K) (K, Desire) {
	l.lock()
	defer l.mu.Unlock()
	index := aliasIndex[K]{alias, map[aliased[K]]map[K]bool{}}
	l.aliases = append(l.aliases, index)
	for key := range l.entries {
		index.file(key, l.placement(key))
	}
	for key := range l.elsewhere {
		index.file(key, HeldElsewhere)
	}
	return func(target K) (K, Desire) {
		isOwnAlias := alias(target) == target
		l.lock()
		defer l.mu.Unlock()
		own := l.desire(target)
		for desire := Desired; desire > Undesired; desire-- {
			if isOwnAlias && own == desire {
				return target, desire
			}
			for key := range index.keys[aliased[K]{target, desire}] {
				return key, desire
			}
		}
		if l.synced && l.stage == running && own != Unknown {
			return target, Undesired
		}
		return target, Unknown
	}
}

// An aliasIndex leaves out keys that are their own alias, as most are.
type aliasIndex[K comparable] struct {
	alias func(K) K
	keys  map[aliased[K]]map[K]bool
}

type aliased[K comparable] struct {
	target K
	desire Desire
}

func (x aliasIndex[K]) file(key K, desire Desire) {
	target := key
	_ = panics.Catch(func() error { target = x.alias(key); return nil }) // the key's Start meets the same panic
	for d := Desired; d > Undesired && target != key; d-- {
		place := aliased[K]{target, d}
		if d != desire {
			delete(x.keys[place], key)
			if len(x.keys[place]) == 0 {
				delete(x.keys, place)
			}
		} else if x.keys[place] == nil {
			x.keys[place] = map[K]bool{key: true}
		} else {
			x.keys[place][key] = true
		}
	}
}

// OnElsewhere calls f whenever a key begins or ceases to be another replica's, of which
// there is no Event. f runs under the Lifecycle's lock, so it may do no more than take a
// note, as with kit.Queue.Add.
func (l *Lifecycle[K]) OnElsewhere(f func(key K)) {
	l.lock()
	defer l.mu.Unlock()
	l.onElsewhere = append(l.onElsewhere, f)
}

// noteDesire follows every change to whether key is desired.
func (l *Lifecycle[K]) noteDesire(key K, elsewhere bool) {
	if elsewhere != l.elsewhere[key] {
		for _, f := range l.onElsewhere {
			f(key)
		}
	}
	if elsewhere {
		l.elsewhere[key] = true
	} else {
		delete(l.elsewhere, key)
	}
	for _, index := range l.aliases {
		index.file(key, l.placement(key))
	}
}
