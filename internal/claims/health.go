package claims

import (
	"cmp"
	"slices"

	"github.com/tenure/tenure/internal/problems"
)

// A Status has the fields of lifecycle.SourceStatus.
type Status struct {
	Name      string
	Outer     bool
	Synced    bool
	Err       error
	OnlyInput bool
}

// News is a change in what one Status stands for.
type News struct {
	Source, Position string
	// Err is the problem that has appeared or changed. It is nil once none is left.
	Err error
	// IsOfInput says that it is about one object or key, and not about the source as a whole.
	IsOfInput bool
	// HasLeft says that an outer key has gone, and its trouble with it.
	HasLeft bool
	// IsIdle says that the source's selector matched nothing at its first sync. Within names the
	// outer key that the source is of, if any.
	IsIdle bool
	Within string
}

// Tell passes news on to the Host. The lock is held.
func (n *Node[K]) Tell(news News) {
	news.Position = cmp.Or(news.Position, n.position)
	n.space.Told(news)
}

// TellIfIdle comes before the Synced of a source that has a selector.
func (n *Node[K]) TellIfIdle() {
	n.space.Lock()
	defer n.space.Unlock()
	if !n.synced && n.unsure == nil && !n.isExclusion() && n.desiresNone() {
		n.Tell(News{Source: n.name, IsIdle: true})
	}
}

// isExclusion is true within a source that names the keys to leave out, which may well be none.
func (n *Node[K]) isExclusion() bool {
	return n.parent != nil && (n.parent.hooks.Exclusion == n || n.parent.isExclusion())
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
		n.tellOf(&n.problems, topic, err)
	}
	switch {
	case n.registry != nil && n.space.recordsListed != nil && wasStale != n.isStale() && !n.isAnotherWatchDown():
		n.space.refresh() // every claim is Behind from when the first watch fails until the last is back
	case changed:
		n.space.HealthChanged()
	}
}

// ReportInput is Report for one object or key that the source cannot use. That is kept apart, so
// that no tenant's mistake drowns the source's own trouble, or is taken for it.
func (n *Node[K]) ReportInput(topic string, err error) {
	err = problems.Bound(err)
	n.space.Lock()
	defer n.space.Unlock()
	if n.input.Put(topic, err) {
		n.tellOf(&n.input, topic, err)
		n.space.HealthChanged()
	}
}

func (n *Node[K]) tellOf(set *problems.Set, topic string, err error) {
	if err != nil || set.Len() == 0 {
		n.Tell(News{Source: n.name, Err: problems.Shown(topic, err), IsOfInput: set == &n.input})
	}
}

func (n *Node[K]) ownErr() error { return problems.Join(n.problems.Err(), n.input.Err()) }

func (n *Node[K]) status() Status {
	return Status{Name: n.name, Synced: n.isOwnSynced(), Err: n.ownErr(), OnlyInput: n.problems.Len() == 0 && n.input.Len() > 0}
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
		if err := node.ownErr(); err != nil {
			errs = append(errs, err)
		}
	}
	return problems.Join(errs...)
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
		onlyPassesOn := len(node.children) > 0 && !node.hooks.OwnSync && node.ownErr() == nil
		switch {
		case node.hooks.Parts != nil:
			for status := range node.hooks.Parts.Statuses {
				if !yield(status) {
					return
				}
			}
		case onlyPassesOn:
		case !yield(node.status()):
			return
		}
	}
}
