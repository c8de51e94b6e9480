package lifecycle

import "github.com/tenure/tenure/internal/panics"

// DesireByAlias is for a subscriber that maps keys to other keys, as when several
// tenants share one namespace. It returns a function that takes such a target, and finds
// in constant time a key that alias maps to it, with that key's Desire. It prefers a key
// that is Desired to one that is HeldElsewhere. If there is neither, it returns the target
// itself, as Undesired or Unknown.
//
// alias must be pure and must not call the library, because it runs under the Lifecycle's lock.
func (l *Lifecycle[K]) DesireByAlias(alias func(K) K) func(K) (K, Desire) {
	l.lock()
	defer l.mu.Unlock()
	index := aliasIndex[K]{alias: alias, keys: map[aliasGroup[K]]map[K]bool{}}
	l.aliases = append(l.aliases, index)
	for key := range l.entries {
		index.update(key, l.placement(key))
	}
	for key := range l.elsewhere {
		index.update(key, HeldElsewhere)
	}
	return func(target K) (K, Desire) { return l.findByAlias(index, target) }
}

// findByAlias is the function that DesireByAlias returns.
func (l *Lifecycle[K]) findByAlias(index aliasIndex[K], target K) (K, Desire) {
	isOwnAlias := index.alias(target) == target
	l.lock()
	defer l.mu.Unlock()
	ownDesire := l.desire(target)
	for _, desire := range [...]Desire{Desired, HeldElsewhere} {
		if isOwnAlias && ownDesire == desire {
			return target, desire
		}
		// Any key of the group will do.
		for key := range index.keys[aliasGroup[K]{target, desire}] {
			return key, desire
		}
	}
	if l.synced && l.stage == running && ownDesire != Unknown {
		return target, Undesired
	}
	return target, Unknown
}

// An aliasIndex has the keys that are Desired or HeldElsewhere, by their alias. It leaves out the
// keys that are their own alias, as most are.
type aliasIndex[K comparable] struct {
	alias func(K) K
	keys  map[aliasGroup[K]]map[K]bool
}

// An aliasGroup names the keys that have the same alias and the same Desire.
type aliasGroup[K comparable] struct {
	target K
	desire Desire
}

// update moves key to the group of its placement, or out of the index if that is Undesired.
func (x aliasIndex[K]) update(key K, placement Desire) {
	target := key
	// A panic is dropped here, because the key's Start meets the same one and reports it.
	_ = panics.Catch(func() error {
		target = x.alias(key)
		return nil
	})
	if target == key {
		return
	}
	for _, desire := range [...]Desire{Desired, HeldElsewhere} {
		group := aliasGroup[K]{target, desire}
		if desire == placement {
			x.add(group, key)
		} else {
			x.remove(group, key)
		}
	}
}

func (x aliasIndex[K]) add(group aliasGroup[K], key K) {
	if x.keys[group] == nil {
		x.keys[group] = map[K]bool{}
	}
	x.keys[group][key] = true
}

func (x aliasIndex[K]) remove(group aliasGroup[K], key K) {
	delete(x.keys[group], key)
	if len(x.keys[group]) == 0 {
		delete(x.keys, group)
	}
}
