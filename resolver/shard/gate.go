package shard

import (
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/signals"
)

// A gate is the rule of a Source. It passes on the inner source's claims for the shards that are
// open. It leaves the keys of the other shards to other replicas, and with them their departures,
// whether they are desired or not.
type gate[K comparable] struct {
	node        *claims.Node[K] // the Source's own
	inner       *claims.Node[K] // the slot of the inner source
	innerSynced chan struct{}   // closed when that source has synced
	held        []atomic.Bool   // whether this replica holds each shard's Lease, even if the shard is shut

	// The Lifecycle's lock guards shards.
	shards []shardKeys[K]

	// mu guards reported, and keeps the reports in order. It is taken before the Lifecycle's lock.
	mu       sync.Mutex
	reported map[string]string // the text of each topic's error
}

// endings has a channel for each of some keys, which closes when this replica has finished with it.
type endings[K comparable] map[K]<-chan struct{}

// shardKeys is the state of one shard in a gate.
type shardKeys[K comparable] struct {
	open bool
	// stuck are the keys that stay shut although the shard is open.
	stuck endings[K]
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

// attach makes the gate the rule of node, with a slot for the inner source. It fails if the tree
// cannot have a shard source there.
func (g *gate[K]) attach(node *claims.Node[K]) error {
	node.Wrap(1, func(slots []*claims.Node[K]) claims.Hooks[K] {
		g.node = node
		g.inner = slots[0]
		return claims.Hooks[K]{Claim: g.claim, Notice: g.notice, Refreshed: g.noteSync, OwnSync: true}
	})
	return node.Shard()
}

// noteSync is the hook that closes innerSynced. The Lifecycle's lock is held.
func (g *gate[K]) noteSync() {
	if g.inner.IsSynced() && !signals.IsClosed(g.innerSynced) {
		close(g.innerSynced)
	}
}

func (g *gate[K]) shardOf(key K) int { return shardOf(fmt.Sprint(key), len(g.shards)) }

// claim returns the inner source's claim, which it leaves to another replica if key's shard is shut
// or key is stuck. The Lifecycle's lock is held.
func (g *gate[K]) claim(key K, about claims.Identity) claims.Claim {
	c := g.inner.Claim(key, about)
	s := &g.shards[g.shardOf(key)]
	if !s.open || s.stuck[key] != nil {
		c.Desire = min(c.Desire, claims.HeldElsewhere)
		c.Elsewhere = true
		c.Stays = false
	}
	return c
}

// notice is the hook that keeps each shard's keys up to date. The Lifecycle's lock is held.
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

// open marks the shard as held, and starts its keys, except those that are stuck. It does not wait.
func (g *gate[K]) open(shard int, stuck endings[K]) {
	g.held[shard].Store(true)
	g.set(shard, true, maps.Clone(stuck))
}

// shut hands over all of the shard's keys. It does not wait.
func (g *gate[K]) shut(shard int) { g.set(shard, false, nil) }

// set opens or shuts a shard, and has the Lifecycle look at each of its keys again.
func (g *gate[K]) set(shard int, open bool, stuck endings[K]) {
	space := g.node.Space()
	space.Lock()
	defer space.Unlock()
	s := &g.shards[shard]
	if !open && !s.open {
		return
	}
	s.open = open
	s.stuck = stuck
	// Touch calls notice, which changes s.keys.
	for key := range maps.Clone(s.keys) {
		space.Touch(key)
	}
}

// unfinished returns the keys that this replica still works on, in a shard that has been shut.
func (g *gate[K]) unfinished(shard int) endings[K] {
	space := g.node.Space()
	space.Lock()
	defer space.Unlock()
	working := endings[K]{}
	for key := range g.shards[shard].keys {
		if ended := space.Ended(key); ended != nil {
			working[key] = ended
		}
	}
	return working
}

// markReleased takes the shard out of heldShards.
func (g *gate[K]) markReleased(shard int) { g.held[shard].Store(false) }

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
