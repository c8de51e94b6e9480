package informerset

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tenure/tenure/internal/unread"
	"github.com/tenure/tenure/lifecycle"
)

// Bind implements lifecycle.Binder, so Lifecycle.Register calls it. It tells the Set which
// Lifecycle to ask whether a key is desired. Start does the same for its scope's Lifecycle. Until
// either has been called, every read fails with ErrNotSynced.
func (s *Set[K]) Bind(l *lifecycle.Lifecycle[K]) {
	s.bindMu.Lock()
	defer s.bindMu.Unlock()
	s.driver.Bind(l)
	finders := maps.Clone(*s.finders.Load())
	maps.DeleteFunc(finders, func(bound *lifecycle.Lifecycle[K], _ finder[K]) bool {
		return !slices.Contains(s.driver.Lifecycles(), bound)
	})
	if finders[l] == nil {
		finders[l] = s.newFinder(l)
	}
	s.finders.Store(&finders)
}

// A finder returns one Lifecycle's key for a watched key, and whether that is desired. The two keys
// differ only with Options.Alias.
type finder[K comparable] func(watched K) (K, lifecycle.Desire)

func (s *Set[K]) newFinder(l *lifecycle.Lifecycle[K]) finder[K] {
	if s.alias != nil {
		return l.DesireByAlias(s.alias)
	}
	return func(key K) (K, lifecycle.Desire) { return key, l.Desire(key) }
}

// watchedKey returns the key that is watched for a Lifecycle's key.
func (s *Set[K]) watchedKey(key K) K {
	if s.alias == nil {
		return key
	}
	return s.alias(key)
}

// desired returns the keys that should be watched, the pinned ones included.
func (s *Set[K]) desired() []K {
	keys := s.gather((*lifecycle.Lifecycle[K]).Desired)
	pinned := s.pinnedKeys()
	if len(pinned) == 0 {
		return keys
	}
	return distinct(slices.Concat(pinned, keys))
}

// unready returns the desired keys that may have no run, because they are queued, starting or failed.
func (s *Set[K]) unready() []K { return s.gather((*lifecycle.Lifecycle[K]).Unready) }

// gather asks each Lifecycle for keys, and returns those that are watched for them.
func (s *Set[K]) gather(keysOf func(*lifecycle.Lifecycle[K]) []K) (all []K) {
	lifecycles := s.driver.Lifecycles()
	if s.alias == nil && len(lifecycles) == 1 {
		return keysOf(lifecycles[0])
	}
	for _, l := range lifecycles {
		for _, key := range keysOf(l) {
			all = append(all, s.watchedKey(key))
		}
	}
	return distinct(all)
}

// distinct keeps the first of each key, in place.
func distinct[K comparable](keys []K) []K {
	seen := make(map[K]bool, len(keys))
	return slices.DeleteFunc(keys, func(key K) bool {
		isRepeated := seen[key]
		seen[key] = true
		return isRepeated
	})
}

// isDesired reports whether key should be watched.
func (s *Set[K]) isDesired(key K) bool {
	for _, find := range *s.finders.Load() {
		if _, desire := find(key); desire == lifecycle.Desired {
			return true
		}
	}
	return slices.Contains(s.pinnedKeys(), key)
}

// whyUnreadable explains why key has no cache. It returns ErrNotWatched, or ErrNotSynced with the
// reason if there is one.
func (s *Set[K]) whyUnreadable(key K) error {
	if r := s.run(key); r != nil && r.isPinned {
		return ErrNotSynced
	}
	finders := *s.finders.Load()
	if len(finders) == 0 {
		return notSynced(errNoOwner)
	}
	why := ErrNotWatched
	for l, find := range finders {
		lifecycleKey, desire := find(key)
		switch desire {
		case lifecycle.Desired:
			return notSynced(s.ownFailure(l, lifecycleKey))
		case lifecycle.HeldElsewhere:
			why = unread.Elsewhere()
		case lifecycle.Unknown:
			// The key may yet be desired, unless l has shut down after its source had synced.
			if health := l.Health(); !health.ShutDown || !health.Synced {
				return notSynced(health.SourceErr)
			}
		}
	}
	return why
}

// ownFailure returns the error with which this Set has failed key in l, or nil. It leaves out the
// failures of other subscribers.
func (s *Set[K]) ownFailure(l *lifecycle.Lifecycle[K], key K) error {
	status, _ := l.Status(key)
	own := startErrorTarget[K]{startError[K]{set: s}}
	for _, sub := range status.Subscribers {
		if sub.Phase == lifecycle.Degraded {
			continue
		}
		if errors.As(sub.Err, &own) {
			return own.reason
		}
	}
	return nil
}

// checkKeysKnown fails with ErrNotSynced unless desired returns all the keys that there are. It
// also fails at shutdown, when no key is desired although none was removed.
func (s *Set[K]) checkKeysKnown() error {
	lifecycles := s.driver.Lifecycles()
	if len(lifecycles) == 0 && len(s.pinnedKeys()) == 0 {
		return notSynced(errNoOwner)
	}
	for _, l := range lifecycles {
		health := l.Health()
		switch {
		case !health.Synced || health.Incomplete:
			return notSynced(health.SourceErr)
		case !health.Running:
			return notSynced(lifecycle.ErrShutdown)
		case health.Elsewhere == 1:
			return notSynced(fmt.Errorf("1 key is %w", ErrHeldElsewhere))
		case health.Elsewhere > 1:
			return notSynced(fmt.Errorf("%d keys are %w", health.Elsewhere, ErrHeldElsewhere))
		}
	}
	return nil
}
