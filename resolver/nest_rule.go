package resolver

import (
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
)

// claim is the rule of a Nest: the inner source's claim, limited by the outer one's.
func (n *nest[O, I]) claim(key Nested[O, I], about claims.Identity) claims.Claim {
	c := claims.Claim{Desire: claims.Unknown, Outer: claims.OuterClosed}
	p := n.parts[key.Outer]
	isOpen := p != nil && p.inner != nil
	if isOpen {
		c = p.inner.Claim(key.Inner, about)
		if c.Outer == claims.NotNested {
			c.Outer = claims.OuterOpen
		}
	}

	outer := n.outer.Claim(key.Outer, claims.Identity{})
	if outer.Desire != claims.Undesired && !isOpen {
		c.Evidence = claims.Awaited
	}
	switch {
	case outer.Desire == claims.Undesired:
		c = c.Without(claims.Undesired)
		// If the part is not open, the key may be another Nest's, which still follows it.
		c.Final = isOpen
		c.Behind = outer.Behind
	case outer.Desire != claims.Desired && c.Desire != claims.Undesired:
		// The outer key is unknown or held elsewhere, so the nested key must not start.
		innerStays := c.Desire == claims.Desired || c.Stays
		c = c.Without(claims.Unknown)
		c.Stays = outer.Stays && innerStays
	}
	c.Elsewhere = c.Elsewhere || outer.Elsewhere
	c.Stale = c.Stale || outer.Stale
	return c
}

// notice is the hook that tells each part which of its nested keys the user's Lifecycle uses.
func (n *nest[O, I]) notice(key Nested[O, I]) {
	use := n.node.Space().Use(key)
	if use != claims.Unused || n.parts[key.Outer] != nil {
		n.part(key.Outer).setUse(key.Inner, use)
	}
}

// Keys implements claims.Parts.
func (n *nest[O, I]) Keys(yield func(Nested[O, I]) bool) {
	for outer, p := range n.parts {
		for key := range p.allKeys() {
			if !yield(Nested[O, I]{Outer: outer, Inner: key}) {
				return
			}
		}
	}
}

// IsComplete implements claims.Parts.
func (n *nest[O, I]) IsComplete() bool {
	return n.incompleteParts == 0 && n.outer.Root().IsComplete()
}

// Statuses implements claims.Parts.
func (n *nest[O, I]) Statuses(yield func(claims.Status) bool) {
	for status := range n.outer.Root().Statuses {
		if !yield(status) {
			return
		}
	}
	for _, p := range n.parts {
		status := claims.Status{Name: p.name, Outer: true, Synced: p.isSynced(), Err: n.errOf(p.name)}
		if !p.opened && status.Err == nil {
			continue
		}
		if !yield(status) {
			return
		}
	}
}

// Each outer key can have two errors at once, under these topics.
const (
	openTopic   = "open "   // from opening or closing it
	sourceTopic = "source " // from its inner source
)

func topicOf(name, topic string) string { return problems.Hidden(topic + name) }

// report replaces one of an outer key's errors, or clears it for nil. It tells of a recovery only
// once the key's inner source has synced, because the errors are also cleared when the key closes.
// The lock is held.
func (n *nest[O, I]) report(key O, name, topic string, err error) {
	err = problems.About(name, err)
	n.node.ReportLocked(topicOf(name, topic), err)
	hasRecovered := err == nil && n.parts[key].isSynced() && n.errOf(name) == nil
	if err != nil || hasRecovered {
		n.node.Tell(claims.News{Source: name, Err: err})
	}
}

// errOf joins the errors of the outer key with that name.
func (n *nest[O, I]) errOf(name string) error {
	return problems.Join(n.node.Problem(topicOf(name, openTopic)), n.node.Problem(topicOf(name, sourceTopic)))
}
