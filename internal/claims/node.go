package claims

import (
	"errors"
	"slices"
	"strconv"

	"github.com/tenure/tenure/internal/problems"
)

// A Node is one source in the tree. By default its claim is the union of its own facts
// and its children's claims.
//
// A slot is a Node that is given to a source as its Sink. A user's source writes facts
// into it, and a source of this module attaches a child to it. So a user's source that
// runs one of ours on its own Sink changes nothing about that one.
type Node[K comparable] struct {
	space *Space[K]
	name  string // the source's name in status
	// position is the node's path in the tree, such as "0.1". It counts only the places where a
	// source has siblings, so wrapping a source leaves it as it is.
	position string
	issuer   Issuer        // of the versions that the node is given
	check    func(K) error // refuses invalid keys
	hooks    Hooks[K]
	parent   *Node[K] // nil for the root of a Space
	children []*Node[K]

	isSlot    bool
	trust     trust    // in what a user's source says in this slot
	sharded   bool     // the node is a shard source, or within one
	ended     bool     // its source has failed or was cancelled
	successor *Node[K] // the source that was run in the same slot after that
	// awaitsRecords says that the slot's source is not run until the records have been listed.
	awaitsRecords bool

	facts    map[K]fact
	registry *Registry[K] // nil for most sources
	removal  *removal[K]  // set only while the removal is being announced
	synced   bool
	unsure   func(K) bool // accepts the keys that the source cannot tell about; may be nil
	problems problems.Set // the problems of the source as a whole
	input    problems.Set // the problems of single objects or keys
}

// Hooks make a Node a rule. Any may be nil. The functions are called with the lock held.
type Hooks[K comparable] struct {
	// Claim answers for the node, in place of the union of its facts and its children.
	Claim func(key K, about Identity) Claim
	// Notice is called when key's claim or Use may have changed, before the Host is told.
	Notice func(key K)
	// Refreshed is called when any source in the Space may have synced.
	Refreshed func()
	// OwnSync says that the node has synced only once Synced has been called on it,
	// whatever its children have.
	OwnSync bool
	// Exclusion is the slot, if any, whose source names the keys to leave out.
	Exclusion *Node[K]
	// Parts is set by a Nest, whose sources are not its children.
	Parts Parts[K]
}

// Parts are the sources within a Nest.
type Parts[K comparable] interface {
	// Keys yields the keys that they desire.
	Keys(yield func(K) bool)
	// IsComplete reports whether they can name all of their keys.
	IsComplete() bool
	// Statuses yields the state of the outer source, and then of each outer key.
	Statuses(yield func(Status) bool)
}

// A Sink is the underlying type of lifecycle.Sink, which converts to it.
type Sink[K comparable] struct{ node *Node[K] }

// Node returns the Sink's slot.
func (s Sink[K]) Node() *Node[K] { return s.node }

// Sink returns what a source that runs in the slot is given.
func (n *Node[K]) Sink() Sink[K] { return Sink[K]{n} }

// Space returns the Space that the node is in.
func (n *Node[K]) Space() *Space[K] { return n.space }

// newSlot returns a slot that has no parent yet.
func (s *Space[K]) newSlot(position string, check func(K) error) *Node[K] {
	name := "source " + position
	return &Node[K]{space: s, name: name, position: position, issuer: IssuerNamed(name), check: check, isSlot: true}
}

// Attach adds a node for a source of this module to the Sink's slot. name is the source's in
// status. check refuses invalid keys, from that source and from every source within it.
func (s Sink[K]) Attach(name string, shape Shape, check func(K) error) (*Node[K], error) {
	slot := s.node
	if slot == nil {
		return nil, errors.New("the Sink is not a Lifecycle's; give the source to Lifecycle.Run")
	}
	slot.space.Lock()
	defer slot.space.Unlock()
	slot.space.expect(shape)
	n := &Node[K]{
		space:    slot.space,
		name:     name,
		parent:   slot,
		position: slot.position,
		check:    check,
		sharded:  slot.sharded,
	}
	for _, earlier := range slot.children {
		if earlier.ended {
			earlier.successor = n
		}
	}
	slot.children = append(slot.children, n)
	// The slot may have been taken for that of a user's source that has yet to sync.
	slot.space.updateTrust()
	return n, nil
}

// Wrap makes n a rule over count sources, and returns a slot for each of them. It calls rule with
// those slots and with the lock held, and n takes the Hooks that rule returns.
func (n *Node[K]) Wrap(count int, rule func(slots []*Node[K]) Hooks[K]) []*Node[K] {
	n.space.Lock()
	defer n.space.Unlock()
	for i := range count {
		position := n.position
		if count > 1 {
			position += "." + strconv.Itoa(i)
		}
		slot := n.space.newSlot(position, n.check)
		slot.parent = n
		slot.sharded = n.sharded
		n.children = append(n.children, slot)
	}
	n.hooks = rule(n.children)
	if n.hooks.Notice != nil {
		// The Host may have keys already, such as those of records, which are listed first.
		for key := range n.space.Keys {
			n.hooks.Notice(key)
		}
	}
	return n.children
}

// End says that n's source has failed or was cancelled. Its claims stand until a source
// that is run in the same slot afterwards has synced.
func (n *Node[K]) End() {
	n.space.Lock()
	defer n.space.Unlock()
	n.ended = true
}

// dropSuperseded removes each node within n that has ended, and whose successor has synced.
func (n *Node[K]) dropSuperseded() {
	n.children = slices.DeleteFunc(n.children, func(child *Node[K]) bool {
		return child.successor != nil && child.successor.IsSynced()
	})
	for _, child := range n.children {
		child.dropSuperseded()
	}
}

// Claim returns the node's answer about key, with the evidence about one of its holders. The lock
// is held.
func (n *Node[K]) Claim(key K, about Identity) Claim {
	if n.hooks.Claim != nil {
		return n.hooks.Claim(key, about)
	}
	c := n.ownClaim(key, about)
	for _, child := range n.children {
		c = c.union(child.Claim(key, about), about)
	}
	return c
}

// notice calls the Notice hooks of n and the nodes within it, children first. It also drops their
// facts about key, where nothing needs those any more.
func (n *Node[K]) notice(key K) {
	for _, child := range n.children {
		child.notice(key)
	}
	n.forgetIfUnused(key)
	if n.hooks.Notice != nil {
		n.hooks.Notice(key)
	}
}

// all yields n and every node within it.
func (n *Node[K]) all(yield func(*Node[K]) bool) { n.walk(yield) }

// walk is the recursion of all. It reports false once yield has.
func (n *Node[K]) walk(yield func(*Node[K]) bool) bool {
	if !yield(n) {
		return false
	}
	for _, child := range n.children {
		if !child.walk(yield) {
			return false
		}
	}
	return true
}
