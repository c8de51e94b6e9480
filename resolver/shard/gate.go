package shard

import (
	"fmt"
	"maps"
	"sync"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// A gate is the inner source's Sink. It remembers every key, and passes on those
// of open shards.
type gate[K comparable] struct {
	sink        lifecycle.Sink[K]
	innerSynced chan struct{}
	markSynced  func()

	mu       sync.Mutex // also keeps the sink's calls in order
	shards   []shardKeys[K]
	troubles problems.Set
}

type shardKeys[K comparable] struct {
	held, open bool
	versions   map[K]string
	elsewhere  map[K]bool // the inner source has said so
	// lingering holds the keys that were taken from the sink, and whose run may
	// not have ended: they are stopping, or TrackOnly keeps them.
	lingering map[K]<-chan struct{}
}

func newGate[K comparable](shards int) *gate[K] {
	g := &gate[K]{innerSynced: make(chan struct{}), shards: make([]shardKeys[K], shards)}
	g.markSynced = sync.OnceFunc(func() { close(g.innerSynced) })
	for i := range g.shards {
		g.shards[i] = shardKeys[K]{versions: map[K]string{}, elsewhere: map[K]bool{}, lingering: map[K]<-chan struct{}{}}
	}
	return g
}

func (g *gate[K]) shardOf(key K) int { return shardOf(fmt.Sprint(key), len(g.shards)) }

func (g *gate[K]) Add(key K, version string) {
	s := &g.shards[g.shardOf(key)]
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(s.elsewhere, key)
	if _, known := s.versions[key]; !known || version != "" {
		s.versions[key] = version
	}
	if s.open {
		g.sink.Add(key, version)
	} else {
		inner.Elsewhere(g.sink, key, false)
	}
}

// Divert implements inner.Splitter.
func (g *gate[K]) Divert(to lifecycle.Sink[K]) (from lifecycle.Sink[K]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	from, g.sink = g.sink, to
	return from
}

// Elsewhere is for an inner source that is itself a part.
func (g *gate[K]) Elsewhere(key K) <-chan struct{} {
	return g.drop(key, lifecycle.HandedOver, true)
}

func (g *gate[K]) Remove(key K, why lifecycle.Departure) <-chan struct{} {
	return g.drop(key, why, false)
}

func (g *gate[K]) drop(key K, why lifecycle.Departure, elsewhere bool) <-chan struct{} {
	s := &g.shards[g.shardOf(key)]
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(s.versions, key)
	delete(s.elsewhere, key)
	var ended <-chan struct{}
	if _, partial := g.sink.(lifecycle.PartialSink[K]); elsewhere {
		s.elsewhere[key], ended = true, inner.Elsewhere(g.sink, key, s.open)
	} else if s.open || partial { // a plain sink has not been told of key
		ended = inner.Remove(g.sink, key, why)
	}
	if s.open {
		s.lingering[key] = ended
	}
	if ended := s.lingering[key]; ended != nil {
		return ended
	}
	return signals.Closed()
}

func (g *gate[K]) Unsure(which func(K) bool) { inner.Unsure(g.sink, which) }
func (g *gate[K]) Synced()                   { g.markSynced() }
func (g *gate[K]) Report(err error)          { g.report("", err) }

// report keeps one error for each topic, and tells the sink when one changes.
func (g *gate[K]) report(topic string, err error) {
	if err != nil {
		err = fmt.Errorf("%w", err) // formatted here, outside the lock
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if fmt.Sprint(g.troubles.Get(topic)) != fmt.Sprint(err) {
		g.troubles.Put(topic, err)
		g.sink.Report(g.troubles.Err())
	}
}

// open starts the shard's keys, but for those in except.
func (g *gate[K]) open(shard int, except map[K]<-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := &g.shards[shard]
	s.held, s.open = true, true
	for key, version := range s.versions {
		if except[key] == nil {
			g.sink.Add(key, version)
		}
	}
}

// shut hands over all of the shard's keys. It does not wait.
func (g *gate[K]) shut(shard int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := &g.shards[shard]
	if !s.open {
		return
	}
	s.open = false
	for key := range s.versions {
		s.lingering[key] = nil
	}
	for key := range s.lingering {
		if _, wanted := s.versions[key]; wanted || s.elsewhere[key] {
			s.lingering[key] = inner.Elsewhere(g.sink, key, true)
		} else {
			s.lingering[key] = g.sink.Remove(key, lifecycle.HandedOver)
		}
	}
}

// unfinished forgets the shard's runs that have ended, and returns the rest.
func (g *gate[K]) unfinished(shard int) map[K]<-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := &g.shards[shard]
	for key, ended := range s.lingering {
		if !signals.IsClosed(ended) {
			continue
		}
		if _, wanted := s.versions[key]; s.open && !wanted && !s.elsewhere[key] {
			// Under TrackOnly, a key that was deselected while it restarted has a new run.
			ended = g.sink.Remove(key, lifecycle.Deselected)
			s.lingering[key] = ended
		}
		if signals.IsClosed(ended) {
			delete(s.lingering, key)
		}
	}
	return maps.Clone(s.lingering)
}

func (g *gate[K]) letGo(shard int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shards[shard].held = false
}

func (g *gate[K]) held() (held []int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i := range g.shards {
		if g.shards[i].held {
			held = append(held, i)
		}
	}
	return held
}
