package resolver

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// outerSink notes which outer keys may have nested ones, here or on another replica.
type outerSink[O, I comparable] struct {
	lifecycle.PartialSink[O]
	nest   *nest[O, I]
	onSync func()
}

func (s outerSink[O, I]) Report(err error) { s.nest.report("", err) }

func (s outerSink[O, I]) Synced() {
	s.PartialSink.Synced()
	s.onSync()
}

func (s outerSink[O, I]) Add(key O, version string) {
	if err := keys.Check(key); err != nil {
		s.nest.report("ignored a key", err)
		return
	}
	s.nest.review(key, func() {
		if s.nest.wanted[key] = true; s.nest.leaving[key] != nil {
			s.nest.leaving[key]()
		}
	})
	s.PartialSink.Add(key, version)
}

func (s outerSink[O, I]) Elsewhere(key O) <-chan struct{} {
	s.nest.review(key, func() { s.nest.wanted[key] = true })
	return s.PartialSink.Elsewhere(key)
}

func (s outerSink[O, I]) Remove(key O, why lifecycle.Departure) <-chan struct{} {
	s.nest.review(key, func() { delete(s.nest.wanted, key) })
	return s.PartialSink.Remove(key, why)
}

func (s outerSink[O, I]) Unsure(which func(O) bool) {
	var anyKey O
	s.nest.review(anyKey, func() { s.nest.outer = which })
}

// An innerSink turns the keys of one run of an inner source into nested ones.
type innerSink[O, I comparable] struct {
	nest   *nest[O, I]
	scope  *lifecycle.Scope[O]
	onSync func()

	unsure func(I) bool // guarded by the nest's lock

	mu sync.Mutex // also keeps the sink's calls in order
	// keys may be running. One that was removed has the channel of that call, as
	// TrackOnly or a drain can keep it running.
	keys    map[I]<-chan struct{}
	sweepAt int
}

func (s *innerSink[O, I]) Report(err error) { s.scope.Report("", err) }

func (s *innerSink[O, I]) Add(key I, version string) {
	if err := keys.Check(key); err != nil {
		s.scope.Report("ignored a key", err)
		return
	}
	s.pass(key, func(key Nested[O, I]) <-chan struct{} {
		if remembered := s.nest.remembered[key.Outer]; remembered[key.Inner] != "" && version != "" {
			remembered[key.Inner] = version
		}
		s.nest.sink.Add(key, version)
		return nil
	})
}

func (s *innerSink[O, I]) Remove(key I, why lifecycle.Departure) <-chan struct{} {
	return s.pass(key, func(key Nested[O, I]) <-chan struct{} {
		if why == lifecycle.Deleted {
			delete(s.nest.remembered[key.Outer], key.Inner)
		}
		return inner.Remove(s.nest.sink, key, why)
	})
}

func (s *innerSink[O, I]) Elsewhere(key I) (ended <-chan struct{}) {
	s.pass(key, func(key Nested[O, I]) <-chan struct{} {
		ended = inner.Elsewhere(s.nest.sink, key, true)
		return nil
	})
	return ended
}

// pass calls tell, and now and then forgets the keys that have ended.
func (s *innerSink[O, I]) pass(key I, tell func(Nested[O, I]) <-chan struct{}) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := tell(Nested[O, I]{s.scope.Key(), key})
	if s.keys[key] = ended; len(s.keys) > s.sweepAt {
		maps.DeleteFunc(s.keys, func(_ I, ended <-chan struct{}) bool { return signals.IsClosed(ended) })
		s.sweepAt = 2 * len(s.keys)
	}
	return ended
}

func (s *innerSink[O, I]) Synced() {
	s.nest.review(s.scope.Key(), func() { s.nest.synced[s.scope.Key()] = s.unsure })
	s.onSync()
}

func (s *innerSink[O, I]) Unsure(which func(I) bool) {
	s.nest.review(s.scope.Key(), func() {
		s.unsure = which
		if _, synced := s.nest.synced[s.scope.Key()]; synced {
			s.nest.synced[s.scope.Key()] = which
		}
	})
}

// leave stops the nested keys, and waits for them. The inner source has returned.
func (s *innerSink[O, I]) leave(ctx context.Context) error {
	n, outer := s.nest, s.scope.Key()
	unwanted, wantedAgain := context.WithCancel(ctx)
	defer wantedAgain()
	n.review(outer, func() {
		delete(n.synced, outer)
		if n.leaving[outer] = wantedAgain; n.wanted[outer] {
			wantedAgain()
		}
	})
	defer n.review(outer, func() { delete(n.leaving, outer) })
	switch {
	case lifecycle.DepartureOf(ctx) == lifecycle.Deleted:
		return s.removeAll(ctx, lifecycle.Deleted)
	case lifecycle.CauseOf(ctx) == lifecycle.CauseRemoved:
		if err := s.removeAll(unwanted, inner.Withdrawn); err == nil || ctx.Err() != nil {
			return err
		}
	}
	// New credentials must never look like removal, and a key that is back must not drain on.
	return s.removeAll(ctx, lifecycle.HandedOver)
}

func (s *innerSink[O, I]) removeAll(ctx context.Context, why lifecycle.Departure) error {
	stopping := map[I]<-chan struct{}{}
	for key, ended := range s.keys {
		if !signals.IsClosed(ended) {
			stopping[key] = inner.Remove(s.nest.sink, Nested[O, I]{s.scope.Key(), key}, why)
		}
	}
	for key, stopped := range stopping {
		select {
		case <-stopped:
		case <-ctx.Done():
			if signals.IsClosed(s.nest.shutdown) { // there would be no retry
				<-stopped
			} else if !signals.IsClosed(stopped) {
				return fmt.Errorf("%v has not stopped: %w", key, ctx.Err())
			}
		}
	}
	return nil
}
