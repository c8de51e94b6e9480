package informerset

import (
	"context"
	"fmt"
	"slices"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/lifecycle"
)

// Pin watches key until scope stops, although no source desires it, as for the program's own
// namespace. Pass it the Lifecycle's Root, once that runs. Each kind syncs by itself, as an
// Optional one does, and its trouble shows in scope's status.
//
// Pin never blocks, and does nothing for a key that is pinned already. It fails if key is invalid,
// is stopping, or runs in the Set without a pin. So give pinned keys a Set of their own if a source
// may desire them too.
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

// pin begins a pinned run of key. It returns no run and no error if there is one already.
func (s *Set[K]) pin(scope *lifecycle.Scope[K], key K) (*run[K], error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.run(key); r != nil {
		if r.isPinned && !r.isStopping() {
			return nil, nil
		}
		return nil, fmt.Errorf("informerset: key %v cannot be pinned, because it runs or is stopping", key)
	}
	r := newRun(s, key, scope)
	r.isPinned = true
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
