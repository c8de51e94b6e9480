package resolver

import (
	"path"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/signals"
)

// An outerHost is the claims.Host of the outer source. It passes each change on to the outer key's
// part.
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

// Ended returns a channel that closes once the nested keys have stopped and the outer key has
// closed, or is desired again. It returns nil if that is so already. A shard of outer keys waits for
// the channel before it gives up its Lease.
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

// An innerHost is the claims.Host of one run of an inner source. It passes each change on to the
// user's Lifecycle, as a change to a nested key.
type innerHost[O, I comparable] struct {
	part   *part[O, I]
	space  *claims.Space[I]
	onSync func()
}

func (h *innerHost[O, I]) Changed(key I) { h.part.node.Space().Touch(h.part.nested(key)) }

// Told passes on only that a selector has matched nothing. HealthChanged reports errors, for the
// outer key as a whole.
func (h *innerHost[O, I]) Told(news claims.News) {
	if news.IsIdle {
		news.Within = path.Join(h.part.name, news.Within)
		h.part.node.Tell(news)
	}
}

func (h *innerHost[O, I]) HealthChanged() {
	p := h.part
	if p.inner != h.space {
		// The part has closed since this run, and may have been opened again.
		return
	}
	root := h.space.Root()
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
