package informerset

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tenure/tenure/internal/unread"
	"github.com/tenure/tenure/lifecycle"
)

// Bind implements lifecycle.Binder. Start learns the Lifecycle from its scope too. Until
// either has been called, every read fails with ErrNotSynced.
func (s *Set[K]) Bind(l *lifecycle.Lifecycle[K]) {
	s.binding.Lock()
	defer s.binding.Unlock()
	s.driver.Bind(l)
	finders := maps.Clone(*s.finders.Load())
	maps.DeleteFunc(finders, func(l *lifecycle.Lifecycle[K], _ finder[K]) bool { return !slices.Contains(s.driver.Lifecycles(), l) })
	switch {
	case finders[l] != nil:
	case s.alias != nil:
		finders[l] = l.DesireByAlias(s.alias)
	default:
		finders[l] = func(key K) (K, lifecycle.Desire) { return key, l.Desire(key) }
	}
	s.finders.Store(&finders)
}

// A finder turns a watched key into the Lifecycle's key for it.
type finder[K comparable] func(K) (K, lifecycle.Desire)

func (s *Set[K]) watched(key K) K {
	if s.alias == nil {
		return key
	}
	return s.alias(key)
}

// desired returns the keys that should be watched.
func (s *Set[K]) desired() []K {
	keys, pinned := s.gather((*lifecycle.Lifecycle[K]).Desired), s.pinnedKeys()
	if len(pinned) == 0 {
		return keys
	}
	return distinct(slices.Concat(pinned, keys))
}

// unready returns those of them that may have no run.
func (s *Set[K]) unready() []K { return s.gather((*lifecycle.Lifecycle[K]).Unready) }

// gather asks each Lifecycle for keys, and returns those that are watched for them.
func (s *Set[K]) gather(keysOf func(*lifecycle.Lifecycle[K]) []K) (all []K) {
	owners := s.driver.Lifecycles()
	if s.alias == nil && len(owners) == 1 {
		return keysOf(owners[0])
	}
	for _, l := range owners {
		for _, key := range keysOf(l) {
			all = append(all, s.watched(key))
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

// wants reports whether key is among those of desired.
func (s *Set[K]) wants(key K) bool {
	for _, find := range *s.finders.Load() {
		if _, desire := find(key); desire == lifecycle.Desired {
			return true
		}
	}
	return slices.Contains(s.pinnedKeys(), key)
}

// whyUnread explains why key has no cache: ErrNotWatched, or ErrNotSynced with
// the reason if there is one.
func (s *Set[K]) whyUnread(key K) error {
	if r := s.run(key); r != nil && r.pinned {
		return ErrNotSynced
	}
	finders, why := *s.finders.Load(), ErrNotWatched
	if len(finders) == 0 {
		return notSynced(errNoOwner)
	}
	for l, find := range finders {
		switch key, desire := find(key); desire {
		case lifecycle.Desired:
			return notSynced(s.ownFailure(l, key))
		case lifecycle.HeldElsewhere:
			why = unread.Elsewhere()
		case lifecycle.Unknown:
			if health := l.Health(); !health.ShutDown || !health.Synced {
				return notSynced(health.SourceErr)
			}
		}
	}
	return why
}

func (s *Set[K]) ownFailure(l *lifecycle.Lifecycle[K], key K) error {
	status, _ := l.Status(key)
	own := reasonOf[K]{startError[K]{set: s}}
	for _, sub := range status.Subscribers {
		if sub.Phase != lifecycle.Degraded && errors.As(sub.Err, &own) {
			break
		}
	}
	return own.reason
}

// knowsItsKeys fails while the desired set is unknown or partial. That includes
// shutdown, when no key is desired although none was removed.
func (s *Set[K]) knowsItsKeys() error {
	owners := s.driver.Lifecycles()
	if len(owners) == 0 && len(s.pinnedKeys()) == 0 {
		return notSynced(errNoOwner)
	}
	for _, l := range owners {
		switch health := l.Health(); {
		case !health.Synced || health.Incomplete:
			return notSynced(health.SourceErr)
		case !health.Running:
			return notSynced(lifecycle.ErrShutdown)
		case health.Elsewhere > 0:
			return notSynced(fmt.Errorf("%d keys are %w", health.Elsewhere, ErrHeldElsewhere))
		}
	}
	return nil
}
