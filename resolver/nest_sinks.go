package resolver

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// outerSink notes which outer keys may have nested ones, here or on another replica.
type outerSink[O, I comparable] struct {
	lifecycle.PartialSink[O]
	nest *nest[O, I]
}

func (s outerSink[O, I]) Report(err error) { s.nest.report("", err) }

func (s outerSink[O, I]) Add(key O, version string) {
	s.nest.review(key, func() { s.nest.wanted[key] = true })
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

	// Guarded by the nest's lock.
	keys   map[I]bool // that may be running
	unsure func(I) bool
}

func (s *innerSink[O, I]) Report(err error) { s.scope.Report("", err) }

// nested notes whether key may run from now on.
func (s *innerSink[O, I]) nested(key I, mayRun bool) Nested[O, I] {
	s.nest.mu.Lock()
	defer s.nest.mu.Unlock()
	if delete(s.keys, key); mayRun {
		s.keys[key] = true
	}
	return Nested[O, I]{s.scope.Key(), key}
}

func (s *innerSink[O, I]) Add(key I, version string) {
	if err := keys.Check(key); err != nil {
		s.scope.Report("ignored a key", err)
		return
	}
	s.nest.sink.Add(s.nested(key, true), version)
}

func (s *innerSink[O, I]) Remove(key I, why lifecycle.Departure) <-chan struct{} {
	return inner.Remove(s.nest.sink, s.nested(key, why == lifecycle.Deselected), why)
}

func (s *innerSink[O, I]) Elsewhere(key I) <-chan struct{} {
	return inner.Elsewhere(s.nest.sink, s.nested(key, true), true)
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
	s.nest.review(s.scope.Key(), func() { delete(s.nest.synced, s.scope.Key()) })
	why := lifecycle.HandedOver // new credentials must never look like removal
	if lifecycle.DepartureOf(ctx) == lifecycle.Deleted {
		why = lifecycle.Deleted
	} else if lifecycle.CauseOf(ctx) == lifecycle.CauseRemoved {
		why = inner.Withdrawn
	}
	stopping := map[I]<-chan struct{}{}
	for key := range s.keys {
		stopping[key] = inner.Remove(s.nest.sink, Nested[O, I]{s.scope.Key(), key}, why)
	}
	for key, stopped := range stopping {
		select {
		case <-stopped:
		case <-ctx.Done():
			if !signals.IsClosed(stopped) {
				return fmt.Errorf("%v has not stopped: %w", key, ctx.Err())
			}
		}
	}
	return nil
}
