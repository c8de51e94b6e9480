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

// wanted returns the keys that should be watched.
func (s *Set[K]) wanted() []K {
	all := slices.Clone(s.pinnedKeys())
	pins := len(all)
	owners := s.driver.Lifecycles()
	for _, l := range owners {
		all = append(all, l.Wanted()...)
	}
	if s.alias == nil && len(owners) < 2 && pins == 0 {
		return all
	}
	seen := make(map[K]bool, len(all))
	unique := all[:0]
	for i, key := range all {
		if i >= pins {
			key = s.watched(key)
		}
		if !seen[key] {
			seen[key] = true
			unique = append(unique, key)
		}
	}
	return unique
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

// knowsItsKeys fails while the wanted set is unknown or partial. That includes
// shutdown, when no key is wanted although none was removed.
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
