package claims

import (
	"iter"
	"maps"
	"sync"
)

// A Use says what a Lifecycle holds for a key. Each includes the ones before it.
type Use uint8

const (
	// Unused means that the Lifecycle holds nothing for the key.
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
	// Told receives the news of one source, for the log.
	Told(news News)
	// Keys yields the keys whose claims matter to the Host.
	Keys(yield func(K) bool)
	// Use says what the Host holds for key.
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
	// offboard turns on the Lifecycle's departure steps. It is nil in the Spaces of a Nest.
	offboard func(Steps[K]) Ledger[K]
}

// A tree is what all Spaces of one Lifecycle share.
type tree struct {
	sync.Locker
	// running is the Shape of the sources that have begun to run.
	running Shape
	// expectedShards is the number of shard sources that the tree is known to have, whether or not
	// they have begun to run.
	expectedShards int
	// recordsListed is closed once the records have been listed. It is nil unless a source
	// offboards.
	recordsListed chan struct{}
	// HoldsDepartures is set by the Lifecycle while it doubts that some keys have left.
	HoldsDepartures bool
}

// NewSpace returns the Space of a Lifecycle. check refuses invalid keys, and offboard
// is called if a source offboards.
func NewSpace[K comparable](
	lock sync.Locker, host Host[K], check func(K) error, offboard func(Steps[K]) Ledger[K],
) *Space[K] {
	s := &Space[K]{tree: &tree{Locker: lock}, Host: host, offboard: offboard}
	s.root = s.newSlot("0", check)
	return s
}

// expect notes the Shape of a source that begins to run. If an offboard or shard source is within
// it, the sources beside that one must wait for it, even if they begin to run first.
func (s *Space[K]) expect(shape Shape) {
	s.expectedShards = max(s.expectedShards, shape.shards)
	if shape.offboards > 0 && s.offboard != nil && s.recordsListed == nil {
		s.recordsListed = make(chan struct{})
	}
}

// hasOffboarding reports whether the tree has an offboard source.
func (t *tree) hasOffboarding() bool { return t.recordsListed != nil }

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
	if s.hasOffboarding() && s.running.shards < s.expectedShards {
		// No departure is this replica's before the shard source has said so.
		c.Elsewhere = true
	}
	switch {
	case s.graves.has(key, about.ID):
		c.Finding = Finding{Evidence: Gone, AskHolder: c.AskHolder}
	case about.ID == "" && c.IsDesired():
		// Without an identity, one source's deletion says nothing of what another desires.
		c.Finding = Finding{}
	case about.ID == "" && c.Desire == Unknown && c.Evidence == Gone:
		// Nor does that deletion say anything of what another source may yet desire.
		c.Finding = Finding{Evidence: Awaited}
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
	return maps.Keys(keys)
}

// refresh has every key looked at again, after a change that may concern any number of them.
func (s *Space[K]) refresh() {
	// The keys are collected first, to include those that only a superseded source desires.
	keys := s.AllKeys()
	s.root.dropSuperseded()
	for key := range keys {
		s.Touch(key)
	}
	s.notifySync()
}

// notifySync tells the rules, and then the Host, that a source may have synced.
func (s *Space[K]) notifySync() {
	for n := range s.root.all {
		if n.hooks.Refreshed != nil {
			n.hooks.Refreshed()
		}
	}
	s.HealthChanged()
}
