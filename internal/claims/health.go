package claims

import (
	"slices"

	"github.com/tenure/tenure/internal/problems"
)

// A Status has the fields of lifecycle.SourceStatus.
type Status struct {
	Name   string
	Outer  bool
	Synced bool
	Err    error
}

// News is a change in the trouble of what one Status stands for.
type News struct {
	Source string
	// Err is the problem that has appeared or changed. It is nil once none is left.
	Err error
	// IsOfInput says that it is about one object or key, and not about the source's watch.
	IsOfInput bool
}

// Synced says that the node has named its initial keys.
func (n *Node[K]) Synced() {
	n.space.Lock()
	defer n.space.Unlock()
	if n.synced {
		return
	}
	wasSynced := n.isOwnSynced()
	n.synced = true
	n.space.reviewBeliefs()
	switch {
	case wasSynced:
	case n.othersKeysStayUnknown():
		n.space.noteSync()
	default:
		n.space.refresh()
	}
}

// othersKeysStayUnknown reports whether another source of the same union has yet to sync. So
// only the last one to do so costs every key a look.
func (n *Node[K]) othersKeysStayUnknown() bool {
	for node := range n.space.root.all {
		if node.successor != nil {
			return false
		}
	}
	union := n
	for union.parent != nil && union.parent.hooks.Claim == nil {
		union = union.parent
	}
	return union.isUnsureOfAll()
}

func (n *Node[K]) isUnsureOfAll() bool {
	isUnion := n.hooks.Claim == nil
	return isUnion && (!n.isOwnSynced() || slices.ContainsFunc(n.children, (*Node[K]).isUnsureOfAll))
}

// Unsure says that the keys which which accepts are unknown, unless the node desires
// them. Nil says that there are none.
func (n *Node[K]) Unsure(which func(K) bool) {
	n.space.Lock()
	defer n.space.Unlock()
	if which != nil || n.unsure != nil {
		n.unsure = which
		n.space.refresh()
	}
}

// Report replaces the node's error for a topic, or clears it for nil. The empty topic
// says that the node's answer may be stale.
func (n *Node[K]) Report(topic string, err error) {
	err = problems.Bound(err)
	n.space.Lock()
	defer n.space.Unlock()
	n.ReportLocked(topic, err)
}

// ReportLocked is Report for a caller that holds the lock.
func (n *Node[K]) ReportLocked(topic string, err error) {
	wasStale := n.isStale()
	changed := n.problems.Put(topic, err)
	if changed && n.hooks.Parts == nil {
		n.tellOf(topic, err)
	}
	switch {
	case n.registry != nil && n.space.recordsListed != nil && wasStale != n.isStale() && !n.isAnotherWatchDown():
		n.space.refresh() // every claim is Behind from when the first watch fails until the last is back
	case changed:
		n.space.HealthChanged()
	}
}

// tellOf keeps the news of the watch apart, so that no tenant's input can drown it.
func (n *Node[K]) tellOf(topic string, err error) {
	isOfInput := topic != ""
	hasOtherInput := n.problems.Len() > 1 || n.problems.Len() == 1 && !n.isStale()
	if err != nil || !isOfInput || !hasOtherInput {
		n.space.Tell(News{Source: n.name, Err: problems.Shown(topic, err), IsOfInput: isOfInput})
	}
}

func (n *Node[K]) isStale() bool { return n.problems.Get("") != nil }

func (n *Node[K]) isAnotherWatchDown() bool {
	for other := range n.space.root.all {
		if other != n && other.registry != nil && other.isStale() {
			return true
		}
	}
	return false
}

// Problem returns the node's error for a topic. The lock is held.
func (n *Node[K]) Problem(topic string) error { return n.problems.Get(topic) }

// isOwnSynced is true of a node that only passes on what its children say.
func (n *Node[K]) isOwnSynced() bool {
	return n.synced || len(n.children) > 0 && !n.hooks.OwnSync
}

// IsSynced reports whether the node and all within it have synced. The lock is held.
func (n *Node[K]) IsSynced() bool {
	for node := range n.all {
		if !node.isOwnSynced() {
			return false
		}
	}
	return true
}

// IsComplete reports whether no source within the node is unsure of any key. The lock
// is held.
func (n *Node[K]) IsComplete() bool {
	for node := range n.all {
		if node.unsure != nil || node.hooks.Parts != nil && !node.hooks.Parts.IsComplete() {
			return false
		}
	}
	return true
}

// Err joins the errors of the node and all within it. The lock is held.
func (n *Node[K]) Err() error {
	var errs []error
	for node := range n.all {
		if err := node.problems.Err(); err != nil {
			errs = append(errs, err)
		}
	}
	return problems.Join(errs...)
}

// Idle yields the name of each source of this module within the node that has synced, is sure of
// all keys and desires none. The lock is held.
func (n *Node[K]) Idle(yield func(string) bool) {
	for node := range n.all {
		isIdle := len(node.children) == 0 && !node.isSlot && node.synced && node.unsure == nil && node.desiresNone()
		if isIdle && !yield(node.name) {
			return
		}
	}
}

func (n *Node[K]) desiresNone() bool {
	for range n.ownKeys {
		return false
	}
	return true
}

// Statuses yields one for each source within the node that has a state of its own. The
// lock is held.
func (n *Node[K]) Statuses(yield func(Status) bool) {
	for node := range n.all {
		onlyPassesOn := len(node.children) > 0 && !node.hooks.OwnSync && node.problems.Len() == 0
		switch {
		case node.hooks.Parts != nil:
			for status := range node.hooks.Parts.Statuses {
				if !yield(status) {
					return
				}
			}
		case onlyPassesOn:
		case !yield(Status{Name: node.name, Synced: node.isOwnSynced(), Err: node.problems.Err()}):
			return
		}
	}
}
