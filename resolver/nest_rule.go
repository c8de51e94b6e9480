package resolver

import (
	"path"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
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
		c.Final = isOpen // otherwise the key may be another Nest's
		c.Behind = outer.Behind
	case outer.Desire != claims.Desired && c.Desire != claims.Undesired:
		stays := outer.Stays && (c.Desire == claims.Desired || c.Stays)
		c = c.Without(claims.Unknown)
		c.Stays = stays
	}
	c.Elsewhere = c.Elsewhere || outer.Elsewhere
	c.Stale = c.Stale || outer.Stale
	return c
}

// notice keeps count of the nested keys that the Lifecycle uses.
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
			if !yield(Nested[O, I]{outer, key}) {
				return
			}
		}
	}
}

// IsComplete implements claims.Parts.
func (n *nest[O, I]) IsComplete() bool {
	return n.doubts == 0 && n.outer.Root().IsComplete()
}

// Statuses implements claims.Parts.
func (n *nest[O, I]) Statuses(yield func(claims.Status) bool) {
	for status := range n.outer.Root().Statuses {
		if !yield(status) {
			return
		}
	}
	for _, p := range n.parts {
		status := claims.Status{Name: p.name, Outer: true, Synced: p.isSynced(), Err: n.troubleOf(p.name)}
		if (p.opened || status.Err != nil) && !yield(status) {
			return
		}
	}
}

// Each outer key has an error from opening it, and one from its source.
const openTopic, sourceTopic = "open ", "source "

func topicOf(name, topic string) string { return problems.Hidden(topic + name) }

// report tells of a recovery only once the key's source has synced, since its errors are also
// cleared when it closes.
func (n *nest[O, I]) report(key O, name, topic string, err error) {
	err = problems.About(name, err)
	n.node.ReportLocked(topicOf(name, topic), err)
	if err != nil || n.parts[key].isSynced() && n.troubleOf(name) == nil {
		n.node.Tell(claims.News{Source: name, Err: err})
	}
}

func (n *nest[O, I]) troubleOf(name string) error {
	return problems.Join(n.node.Problem(topicOf(name, openTopic)), n.node.Problem(topicOf(name, sourceTopic)))
}

// An outerHost takes what the outer source says.
type outerHost[O, I comparable] struct{ *nest[O, I] }

func (h outerHost[O, I]) Changed(key O) {
	if h.parts[key] != nil || h.outer.Claim(key, claims.Identity{}).IsDesired() {
		h.part(key).follow()
	}
}

func (h outerHost[O, I]) HealthChanged() {
	root := h.outer.Root()
	h.node.ReportLocked("", root.Err())
	if root.IsSynced() && !signals.IsClosed(h.outerSynced) {
		close(h.outerSynced)
	}
}

func (h outerHost[O, I]) Told(news claims.News) { h.node.Tell(news) }

func (h outerHost[O, I]) Keys(yield func(O) bool) {
	for key := range h.parts {
		if !yield(key) {
			return
		}
	}
}

func (h outerHost[O, I]) Use(key O) claims.Use {
	if h.parts[key] == nil {
		return claims.Unused
	}
	return claims.Recorded
}

// Ended waits for the nested keys, which is what a shard of outer keys must outlast.
func (h outerHost[O, I]) Ended(key O) <-chan struct{} {
	p := h.parts[key]
	if p == nil || p.hasEnded() {
		return nil
	}
	if p.ended == nil {
		p.ended = make(chan struct{})
	}
	return p.ended
}

// An innerHost takes what one run of an inner source says.
type innerHost[O, I comparable] struct {
	part   *part[O, I]
	space  *claims.Space[I]
	onSync func()
}

func (h *innerHost[O, I]) Changed(key I) { h.part.node.Space().Touch(h.part.nested(key)) }

// Told leaves out trouble, which HealthChanged reports for the outer key as a whole.
func (h *innerHost[O, I]) Told(news claims.News) {
	if news.IsIdle {
		news.Within = path.Join(h.part.name, news.Within)
		h.part.node.Tell(news)
	}
}

func (h *innerHost[O, I]) HealthChanged() {
	p, root := h.part, h.space.Root()
	if p.inner != h.space {
		return
	}
	p.report(p.key, p.name, sourceTopic, root.Err())
	p.review()
	if root.IsSynced() {
		h.onSync()
	}
}

func (h *innerHost[O, I]) Keys(yield func(I) bool) {
	for key := range h.part.uses {
		if !yield(key) {
			return
		}
	}
}

func (h *innerHost[O, I]) Use(key I) claims.Use { return h.part.uses[key] }

func (h *innerHost[O, I]) Ended(key I) <-chan struct{} {
	return h.part.node.Space().Ended(h.part.nested(key))
}
