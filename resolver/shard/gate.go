package shard

import (
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/signals"
)

// A gate is the rule of a Source. It leaves the keys of the shards that are not open to
// other replicas, and with them their departures, whether they are desired or not.
type gate[K comparable] struct {
	node, inner *claims.Node[K]
	innerSynced chan struct{}
	held        []atomic.Bool

	// The lock of the tree of claims guards shards.
	shards []shardKeys[K]

	mu       sync.Mutex // keeps the reports in order
	reported map[string]string
}

type shardKeys[K comparable] struct {
	open bool
	// stuck are the keys that stay shut although the shard is open.
	stuck map[K]<-chan struct{}
	// keys are those that the inner source desires or the Lifecycle uses, so that opening
	// a shard costs the others nothing.
	keys map[K]bool
}

func newGate[K comparable](shards int) *gate[K] {
	g := &gate[K]{
		innerSynced: make(chan struct{}),
		held:        make([]atomic.Bool, shards),
		shards:      make([]shardKeys[K], shards),
		reported:    map[string]string{},
	}
	for i := range g.shards {
		g.shards[i].keys = map[K]bool{}
	}
	return g
}

// attach makes the gate node's rule, and gives it a slot for the inner source.
func (g *gate[K]) attach(node *claims.Node[K]) error {
	node.Wrap(1, func(slots []*claims.Node[K]) claims.Hooks[K] {
		g.node, g.inner = node, slots[0]
		return claims.Hooks[K]{Claim: g.claim, Notice: g.notice, Refreshed: g.noteSync, OwnSync: true}
	})
	return node.Shard()
}

func (g *gate[K]) noteSync() {
	if g.inner.IsSynced() && !signals.IsClosed(g.innerSynced) {
		close(g.innerSynced)
	}
}

func (g *gate[K]) shardOf(key K) int { return shardOf(fmt.Sprint(key), len(g.shards)) }

func (g *gate[K]) claim(key K, about claims.Identity) claims.Claim {
	c := g.inner.Claim(key, about)
	if s := &g.shards[g.shardOf(key)]; !s.open || s.stuck[key] != nil {
		c.Desire = min(c.Desire, claims.HeldElsewhere)
		c.Elsewhere, c.Stays = true, false
	}
	return c
}

func (g *gate[K]) notice(key K) {
	s := &g.shards[g.shardOf(key)]
	if g.node.Space().Use(key) != claims.Unused || g.inner.Claim(key, claims.Identity{}).IsDesired() {
		s.keys[key] = true
	} else {
		delete(s.keys, key)
	}
}

// report keeps one error for each topic, and passes it on when its text changes.
func (g *gate[K]) report(topic string, err error) {
	var text string
	if err != nil {
		text = fmt.Sprint(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reported[topic] == text {
		return
	}
	if err == nil {
		delete(g.reported, topic)
	} else {
		g.reported[topic] = text
	}
	g.node.Report(topic, err)
}

// open starts the shard's keys, but for those that are stuck.
func (g *gate[K]) open(shard int, stuck map[K]<-chan struct{}) {
	g.held[shard].Store(true)
	g.set(shard, true, maps.Clone(stuck))
}

// shut hands over all of the shard's keys. It does not wait.
func (g *gate[K]) shut(shard int) { g.set(shard, false, nil) }

func (g *gate[K]) set(shard int, open bool, stuck map[K]<-chan struct{}) {
	space, s := g.node.Space(), &g.shards[shard]
	space.Lock()
	defer space.Unlock()
	if !open && !s.open {
		return
	}
	s.open, s.stuck = open, stuck
	for key := range maps.Clone(s.keys) {
		space.Touch(key)
	}
}

// unfinished returns the keys of a shard that is shut which this replica still works on.
func (g *gate[K]) unfinished(shard int) map[K]<-chan struct{} {
	space := g.node.Space()
	space.Lock()
	defer space.Unlock()
	working := map[K]<-chan struct{}{}
	for key := range g.shards[shard].keys {
		if ended := space.Ended(key); ended != nil {
			working[key] = ended
		}
	}
	return working
}

func (g *gate[K]) letGo(shard int) { g.held[shard].Store(false) }

func (g *gate[K]) heldShards() (held []int) {
	for shard := range g.held {
		if g.held[shard].Load() {
			held = append(held, shard)
		}
	}
	return held
}

// hasKeys reports whether the inner source desires any key.
func (g *gate[K]) hasKeys() bool {
	space := g.node.Space()
	space.Lock()
	defer space.Unlock()
	for i := range g.shards {
		for key := range g.shards[i].keys {
			if g.inner.Claim(key, claims.Identity{}).IsDesired() {
				return true
			}
		}
	}
	return false
}
