package inner

import (
	"fmt"

	"github.com/tenure/tenure/internal/claims"
)

// Health implements the Watching and Trouble methods of a listwatch.Sink, by passing the watch's
// health on to a node. A source embeds it if it has synced when its watch has.
type Health[K comparable] struct {
	Node     *claims.Node[K]
	Resource string // begins the text of the watch's errors
}

// Watching implements listwatch.Sink.
func (h Health[K]) Watching() {
	h.Node.Report("", nil)
	h.Node.TellIfIdle()
	h.Node.Synced()
}

// Trouble implements listwatch.Sink.
func (h Health[K]) Trouble(err error) { h.Node.Report("", fmt.Errorf("%s: %w", h.Resource, err)) }
