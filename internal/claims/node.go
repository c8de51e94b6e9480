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
	space    *Space[K]
	name     string // in status
	position string // in the tree; it counts only the places where a source has siblings
	issuer   Issuer
	check    func(K) error
	hooks    Hooks[K]
	parent   *Node[K] // nil for the root of a Space
	children []*Node[K]

	isSlot    bool
	belief    belief   // in what a user's source says in the slot
	sharded   bool     // it is within a shard source
	ended     bool     // its source has failed or was cancelled
	successor *Node[K] // the source that was run in its place after that

	facts    map[K]fact
	registry *Registry[K] // nil for most sources
	removal  *removal[K]  // set only while the removal is being announced
	synced   bool
	unsure   func(K) bool
	problems problems.Set
	input    problems.Set // the problems of single objects or keys
}

// Hooks make a Node a rule. Any may be nil.
type Hooks[K comparable] struct {
	// Claim takes the place of the union.
	Claim func(key K, about Identity) Claim
	// Notice is called when key's claim or Use may have changed, before the Host is.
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
	IsComplete() bool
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

func (s *Space[K]) newSlot(position string, check func(K) error) *Node[K] {
	return &Node[K]{space: s, name: "source " + position, position: position, issuer: IssuerNamed("source " + position), check: check, isSlot: true}
}

// Attach adds a node for a source of this module. check refuses invalid keys, from it
// and from every source within it.
func (s Sink[K]) Attach(name string, shape Shape, check func(K) error) (*Node[K], error) {
	slot := s.node
	if slot == nil {
		return nil, errors.New("the Sink is not a Lifecycle's; give the source to Lifecycle.Run")
	}
	slot.space.Lock()
	defer slot.space.Unlock()
	slot.space.expect(shape)
	n := &Node[K]{space: slot.space, name: name, parent: slot, position: slot.position, check: check, sharded: slot.sharded}
	for _, earlier := range slot.children {
		if earlier.ended {
			earlier.successor = n
		}
	}
	slot.children = append(slot.children, n)
	slot.space.reviewBeliefs() // the slot has turned out not to be that of a user's source
	return n, nil
}

// Wrap gives n a slot for each of count sources, and the hooks that rule returns.
func (n *Node[K]) Wrap(count int, rule func(slots []*Node[K]) Hooks[K]) []*Node[K] {
	n.space.Lock()
	defer n.space.Unlock()
	for i := range count {
		position := n.position
		if count > 1 {
			position += "." + strconv.Itoa(i)
		}
		slot := n.space.newSlot(position, n.check)
		slot.parent, slot.sharded = n, n.sharded
		n.children = append(n.children, slot)
	}
	n.hooks = rule(n.children)
	if n.hooks.Notice != nil {
		for key := range n.space.Keys { // such as those of records, which are listed first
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

func (n *Node[K]) dropSuperseded() {
	n.children = slices.DeleteFunc(n.children, func(child *Node[K]) bool {
		return child.successor != nil && child.successor.IsSynced()
	})
	for _, child := range n.children {
		child.dropSuperseded()
	}
}

// Claim returns the node's answer about key, with the evidence about one of its holders.
func (n *Node[K]) Claim(key K, about Identity) Claim {
	if n.hooks.Claim != nil {
		return n.hooks.Claim(key, about)
	}
	c := n.ownClaim(key, about)
	for _, child := range n.children {
		c = c.or(child.Claim(key, about), about)
	}
	return c
}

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
