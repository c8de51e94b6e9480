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

// News is a change in the state of one source, which the Lifecycle logs.
type News struct {
	// Source is the name in its Status, and Position is its place in the tree.
	Source, Position string
	// Err is the problem that has appeared or changed. It is nil once none is left.
	Err error
	// IsOfInput says that Err is about one object or key, and not about the source as a whole.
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

// TellIfIdle tells the Host if the node desires no key at its first sync, which often means a
// mistake in a selector. A source that has a selector calls it just before Synced.
func (n *Node[K]) TellIfIdle() {
	n.space.Lock()
	defer n.space.Unlock()
	if n.synced || n.unsure != nil || n.isExclusion() {
		return
	}
	if n.desiresNone() {
		n.Tell(News{Source: n.name, IsIdle: true})
	}
}

// isExclusion reports whether n is within a source that names the keys to leave out. Such a source
// may well have none.
func (n *Node[K]) isExclusion() bool {
	if n.parent == nil {
		return false
	}
	return n.parent.hooks.Exclusion == n || n.parent.isExclusion()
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
	n.space.updateTrust()
	if wasSynced {
		return
	}
	if n.othersKeysStayUnknown() {
		n.space.notifySync()
	} else {
		n.space.refresh()
	}
}

// othersKeysStayUnknown reports whether another source of the same union has yet to sync, so that
// n's sync makes no key undesired. Thus every key is looked at again only when the last of them
// syncs. It reports false while a source has a successor, because only a refresh drops such a
// source.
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

// isUnsureOfAll reports whether n is a union in which some source has not synced. Every key that it
// does not desire is then Unknown.
func (n *Node[K]) isUnsureOfAll() bool {
	if n.hooks.Claim != nil {
		return false
	}
	return !n.isOwnSynced() || slices.ContainsFunc(n.children, (*Node[K]).isUnsureOfAll)
}

// Unsure says that the keys for which the function returns true are unknown, unless the node
// desires them. Nil says that there are none.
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
	// A Nest tells the news of its sources by itself.
	if changed && n.hooks.Parts == nil {
		n.tellProblem(&n.problems, topic, err)
	}
	// Every claim is Behind from when the first Registry's watch fails until the last one is back.
	// Only offboarding acts on that.
	watchChanged := n.registry != nil && wasStale != n.isStale()
	switch {
	case watchChanged && n.space.hasOffboarding() && !n.isAnotherWatchDown():
		n.space.refresh()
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
		n.tellProblem(&n.input, topic, err)
		n.space.HealthChanged()
	}
}

// tellProblem tells the Host of a change to set: a problem that is new or has changed, or that the
// last one has been cleared.
func (n *Node[K]) tellProblem(set *problems.Set, topic string, err error) {
	if err != nil || set.Len() == 0 {
		n.Tell(News{Source: n.name, Err: problems.Shown(topic, err), IsOfInput: set == &n.input})
	}
}

func (n *Node[K]) ownErr() error { return problems.Join(n.problems.Err(), n.input.Err()) }

func (n *Node[K]) status() Status {
	name := n.name
	if n.awaitsRecords {
		// A source gives its own name only when it runs. The wait is not an error of this source, because
		// the records report what is wrong with them.
		name += " (waits for the records)"
	}
	return Status{
		Name:      name,
		Synced:    n.isOwnSynced(),
		Err:       n.ownErr(),
		OnlyInput: n.problems.Len() == 0 && n.input.Len() > 0,
	}
}

// isStale reports whether the node has an error for the empty topic.
func (n *Node[K]) isStale() bool { return n.problems.Get("") != nil }

// isAnotherWatchDown reports whether a Registry other than n, in the same Space, is stale.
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

// isOwnSynced reports whether n itself has synced, whatever its children have. A node that only
// passes on what its children say has nothing of its own to wait for.
func (n *Node[K]) isOwnSynced() bool { return n.synced || n.onlyPassesOn() }

// onlyPassesOn reports whether n has children, and no sync state of its own.
func (n *Node[K]) onlyPassesOn() bool { return len(n.children) > 0 && !n.hooks.OwnSync }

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
		if node.unsure != nil {
			return false
		}
		if parts := node.hooks.Parts; parts != nil && !parts.IsComplete() {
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

// Statuses yields a Status for each source within the node that has a state of its own. The
// lock is held.
func (n *Node[K]) Statuses(yield func(Status) bool) {
	for node := range n.all {
		if node.hooks.Parts != nil {
			for status := range node.hooks.Parts.Statuses {
				if !yield(status) {
					return
				}
			}
			continue
		}
		if node.onlyPassesOn() && node.ownErr() == nil {
			continue
		}
		if !yield(node.status()) {
			return
		}
	}
}
