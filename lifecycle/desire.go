package lifecycle

import "github.com/tenure/tenure/internal/claims"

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

// Desire says whether key should run. Only Undesired means that no replica serves the
// key, so do not take Unknown for a key that has left.
func (l *Lifecycle[K]) Desire(key K) Desire {
	l.lock()
	defer l.mu.Unlock()
	return l.desire(key)
}

// desire is Desire for a caller that holds the lock.
func (l *Lifecycle[K]) desire(key K) Desire {
	if placement := l.placement(key); placement != Undesired {
		return placement
	}
	e := l.entries[key]
	isHeld := e != nil && e.published.Held
	if l.stage != running || isHeld {
		return Unknown
	}
	if l.source != nil && l.source.Claim(key, claims.Identity{}).Desire != claims.Undesired {
		return Unknown
	}
	return Undesired
}

// placement says where key runs: Desired for here, HeldElsewhere, or Undesired for nowhere. Unlike
// desire, it does not ask whether the source is sure.
func (l *Lifecycle[K]) placement(key K) Desire {
	switch {
	case l.entries[key].isDesired():
		return Desired
	case l.elsewhere[key]:
		return HeldElsewhere
	}
	return Undesired
}

// OnElsewhere calls f whenever a key begins or ceases to be another replica's. Observers
// receive no Event for that. f runs under the Lifecycle's lock, so it must be quick and must
// not call the Lifecycle. Have it only note the key, as kit.Queue.Add does.
func (l *Lifecycle[K]) OnElsewhere(f func(key K)) {
	l.lock()
	defer l.mu.Unlock()
	l.onElsewhere = append(l.onElsewhere, f)
}

// updatePlacement records whether key is another replica's, and brings the alias indexes up to date.
// It must be called after every change to where a key runs.
func (l *Lifecycle[K]) updatePlacement(key K, isElsewhere bool) {
	if isElsewhere != l.elsewhere[key] {
		for _, f := range l.onElsewhere {
			f(key)
		}
	}
	if isElsewhere {
		l.elsewhere[key] = true
	} else {
		delete(l.elsewhere, key)
	}
	for _, index := range l.aliases {
		index.update(key, l.placement(key))
	}
}
