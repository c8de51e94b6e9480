package informerset

import (
	"context"
	"fmt"
	"slices"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/lifecycle"
)

// Pin watches key until scope stops, although no source desires it. It is meant for a
// Lifecycle's Root, from when that runs. Each kind syncs by itself, as an Optional one does,
// and scope reports its trouble. Pin never blocks, and does nothing for a key that is
// pinned already. Give pinned keys a Set of their own if a source may desire them too.
func (s *Set[K]) Pin(scope *lifecycle.Scope[K], key K) error {
	if err := keys.Check(key); err != nil {
		return err
	}
	r, err := s.pin(scope, key)
	if r != nil {
		scope.Defer(func(ctx context.Context) error {
			defer s.unpin(key)
			return s.release(ctx, r, scope)
		})
	}
	return err
}

// pin returns nil unless it has begun a run.
func (s *Set[K]) pin(scope *lifecycle.Scope[K], key K) (*run[K], error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r := s.run(key); {
	case r == nil:
	case r.pinned && r.ended == nil:
		return nil, nil
	default:
		return nil, fmt.Errorf("informerset: key %v cannot be pinned, because it runs or is stopping", key)
	}
	r := newRun(s, key, scope)
	r.pinned = true
	s.begin(r)
	pinned := append(slices.Clone(s.pinnedKeys()), key)
	s.pinned.Store(&pinned)
	return r, nil
}

func (s *Set[K]) unpin(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pinned := slices.Clone(s.pinnedKeys())
	i := slices.Index(pinned, key)
	pinned = slices.Delete(pinned, i, i+1)
	s.pinned.Store(&pinned)
}

func (s *Set[K]) pinnedKeys() []K {
	if pinned := s.pinned.Load(); pinned != nil {
		return *pinned
	}
	return nil
}
