package resolver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// Except returns a source that wants those of source's keys that excluded does not. It
// admits no key until excluded has synced, and none that excluded is unsure of. A key
// that becomes excluded leaves as Deselected.
func Except[K comparable](source, excluded lifecycle.Source[K]) lifecycle.Source[K] {
	return sourceFunc[K](func(ctx context.Context, sink lifecycle.Sink[K]) error {
		if source == nil || excluded == nil {
			return errors.New("a nil source was given to Except")
		}
		d := &difference[K]{sink: sink, wanted: map[K]claim{}, excluded: map[K]bool{}, waiting: map[K]bool{}}
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return inner.Run(ctx, source, minuend[K]{d}) })
		group.Go(func() error { return inner.Run(ctx, excluded, subtrahend[K]{d}) })
		return group.Wait()
	})
}

// A difference is the state of Except. Its arrays have the source first.
type difference[K comparable] struct {
	sink lifecycle.Sink[K]

	mu       sync.Mutex // also keeps the sink's calls in order
	wanted   map[K]claim
	excluded map[K]bool
	waiting  map[K]bool // wanted, but perhaps excluded
	synced   [2]bool
	unsure   [2]func(K) bool
	troubles problems.Set
}

// offer passes on a wanted key that is not running, if it may.
func (d *difference[K]) offer(key K) {
	delete(d.waiting, key)
	switch c, wanted := d.wanted[key]; {
	case !wanted || d.excluded[key]:
	case !d.synced[1] || d.unsure[1] != nil && d.unsure[1](key):
		d.waiting[key] = true
	case c.elsewhere:
		inner.Elsewhere(d.sink, key, false)
	default:
		d.sink.Add(key, c.version)
	}
}

func (d *difference[K]) isPassedOn(key K) bool {
	_, wanted := d.wanted[key]
	return wanted && !d.excluded[key] && !d.waiting[key]
}

// learn calls change. With reoffer, it then offers the keys that were waiting.
func (d *difference[K]) learn(reoffer bool, change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if change(); reoffer && d.synced[1] {
		for _, key := range slices.Collect(maps.Keys(d.waiting)) {
			d.offer(key)
		}
	}
	if inner.Unsure(d.sink, inner.Either(d.unsure[:]...)); d.synced[0] && d.synced[1] {
		d.sink.Synced()
	}
}

func (d *difference[K]) report(topic string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.troubles.Put(topic, err) {
		d.sink.Report(d.troubles.Err())
	}
}

// minuend is the Sink of the source.
type minuend[K comparable] struct{ *difference[K] }

func (m minuend[K]) Synced()                   { m.learn(false, func() { m.synced[0] = true }) }
func (m minuend[K]) Unsure(which func(K) bool) { m.learn(false, func() { m.unsure[0] = which }) }
func (m minuend[K]) Report(err error)          { m.report("", err) }

func (m minuend[K]) Add(key K, version string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	passedOn := m.isPassedOn(key)
	if m.wanted[key] = (claim{version: cmp.Or(version, m.wanted[key].version)}); passedOn {
		m.sink.Add(key, version)
	} else {
		m.offer(key)
	}
}

func (m minuend[K]) Elsewhere(key K) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	passedOn := m.isPassedOn(key)
	if m.wanted[key] = (claim{elsewhere: true}); passedOn {
		return inner.Elsewhere(m.sink, key, true)
	}
	ended := m.sink.Remove(key, lifecycle.HandedOver) // TrackOnly may have retained it
	m.offer(key)
	return ended
}

func (m minuend[K]) Remove(key K, why lifecycle.Departure) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.wanted, key)
	delete(m.waiting, key)
	return inner.Remove(m.sink, key, why)
}

// subtrahend is the Sink of the excluded keys.
type subtrahend[K comparable] struct{ *difference[K] }

func (s subtrahend[K]) Synced()                   { s.learn(true, func() { s.synced[1] = true }) }
func (s subtrahend[K]) Unsure(which func(K) bool) { s.learn(true, func() { s.unsure[1] = which }) }
func (s subtrahend[K]) Report(err error)          { s.report("excluded keys", err) }

func (s subtrahend[K]) Add(key K, _ string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isPassedOn(key) {
		s.sink.Remove(key, lifecycle.Deselected)
	}
	s.excluded[key] = true
}

func (s subtrahend[K]) Elsewhere(key K) <-chan struct{} {
	s.Add(key, "")
	return signals.Closed()
}

func (s subtrahend[K]) Remove(key K, _ lifecycle.Departure) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.excluded[key] {
		delete(s.excluded, key)
		s.offer(key)
	}
	return signals.Closed()
}
