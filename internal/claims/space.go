package claims

import (
	"iter"
	"sync"
)

// A Use says what a Lifecycle holds for a key. Each includes the ones before it.
type Use uint8

// The Uses.
const (
	Unused Use = iota
	// Recorded means that the key has a record, so a change to its claim matters.
	Recorded
	// Working means that this replica has the key in its status.
	Working
	// Running means that a subscriber or a drain runs, or is due to.
	Running
)

// A Host is what a Space reports to: the Lifecycle, or a Nest on its behalf.
type Host[K comparable] interface {
	// Changed says that key's claim may have changed.
	Changed(key K)
	// HealthChanged says that the root's sync state or error may have changed.
	HealthChanged()
	// Told takes the news of one source.
	Told(news News)
	// Keys yields the keys whose claims matter to the Host.
	Keys(yield func(K) bool)
	Use(key K) Use
	// Ended returns a channel that closes when this replica has finished with a key
	// that it no longer desires, or nil if there is nothing to wait for.
	Ended(key K) <-chan struct{}
}

// A Space is the nodes that share one type of key. A Lifecycle has one, and a Nest has
// one for its outer keys and one for each open outer key.
type Space[K comparable] struct {
	*tree
	Host[K]
	root   *Node[K]
	graves graves[K]
	// offboard is nil in a Nest.
	offboard func(Steps[K]) Ledger[K]
}

// A tree is what all Spaces of one Lifecycle share.
type tree struct {
	sync.Locker
	// running is the Shape of the sources that have begun to run.
	running        Shape
	expectedShards int
	// recordsListed is nil unless a source offboards.
	recordsListed chan struct{}
	// HoldsDepartures is set by the Lifecycle while it doubts that some keys have left.
	HoldsDepartures bool
}

// NewSpace returns the Space of a Lifecycle. check refuses invalid keys, and offboard
// is called if a source offboards.
func NewSpace[K comparable](lock sync.Locker, host Host[K], check func(K) error, offboard func(Steps[K]) Ledger[K]) *Space[K] {
	s := &Space[K]{tree: &tree{Locker: lock}, Host: host, offboard: offboard}
	s.root = s.newSlot("0", check)
	return s
}

// expect takes the Shape of a source that begins to run, so that no source beside the
// offboard or shard source within it can get ahead of that.
func (s *Space[K]) expect(shape Shape) {
	s.expectedShards = max(s.expectedShards, shape.shards)
	if shape.offboards > 0 && s.offboard != nil && s.recordsListed == nil {
		s.recordsListed = make(chan struct{})
	}
}

// NewInnerSpace returns a Space for the outer or the inner keys of nest.
func NewInnerSpace[K, N comparable](nest *Node[N], host Host[K], check func(K) error) *Space[K] {
	s := &Space[K]{tree: nest.space.tree, Host: host}
	s.root = s.newSlot(nest.position+"/", check)
	s.root.sharded = nest.sharded
	return s
}

// Root returns the node that the Space's source is given.
func (s *Space[K]) Root() *Node[K] { return s.root }

// Claim returns the answer about key, with the evidence about one of its holders.
func (s *Space[K]) Claim(key K, about Identity) Claim {
	c := s.root.Claim(key, about)
	if s.recordsListed != nil && s.running.shards < s.expectedShards {
		c.Elsewhere = true // no key is this replica's before the shard source has said so
	}
	switch {
	case s.graves.has(key, about.ID):
		c.Finding = Finding{Evidence: Gone, AskHolder: c.AskHolder}
	case about.ID == "" && c.IsDesired():
		// Without an identity, one source's deletion says nothing of what another desires.
		c.Finding = Finding{}
	case about.ID == "" && c.Desire == Unknown && c.Evidence == Gone:
		c.Finding = Finding{Evidence: Awaited} // nor of what another may yet desire
	}
	return c
}

// Touch tells the rules, and then the Host, that key's claim may have changed.
func (s *Space[K]) Touch(key K) {
	s.root.notice(key)
	s.Changed(key)
}

// UseChanged tells the rules that the Host's Use of key has changed.
func (s *Space[K]) UseChanged(key K) { s.root.notice(key) }

// AllKeys returns a snapshot of the keys that a source desires or the Host has.
func (s *Space[K]) AllKeys() iter.Seq[K] {
	keys := map[K]bool{}
	collect := func(key K) bool {
		keys[key] = true
		return true
	}
	s.Keys(collect)
	for n := range s.root.all {
		n.ownKeys(collect)
	}
	return func(yield func(K) bool) {
		for key := range keys {
			if !yield(key) {
				return
			}
		}
	}
}

// refresh follows a change that concerns any number of keys.
func (s *Space[K]) refresh() {
	keys := s.AllKeys()
	s.root.dropSuperseded()
	for key := range keys {
		s.Touch(key)
	}
	s.noteSync()
}

func (s *Space[K]) noteSync() {
	for n := range s.root.all {
		if n.hooks.Refreshed != nil {
			n.hooks.Refreshed()
		}
	}
	s.HealthChanged()
}
