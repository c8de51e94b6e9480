package inner

import (
	"fmt"

	"github.com/tenure/tenure/internal/claims"
)

// Health is the half of a listwatch.Sink that gives a watch's health to a node, for a
// source that has synced when its watch has.
type Health[K comparable] struct {
	Node     *claims.Node[K]
	Resource string
}

// Watching implements listwatch.Sink.
func (h Health[K]) Watching() {
	h.Node.Report("", nil)
	h.Node.TellIfIdle()
	h.Node.Synced()
}

// Trouble implements listwatch.Sink.
func (h Health[K]) Trouble(err error) { h.Node.Report("", fmt.Errorf("%s: %w", h.Resource, err)) }
