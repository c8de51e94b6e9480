package inner

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/lifecycle"
)

// SourceHealth is the half of a listwatch.Sink that passes a watch's health on to a
// Lifecycle, for a source that is synced when its watch is.
type SourceHealth[K comparable] struct {
	Sink     lifecycle.Sink[K]
	Resource string
}

// Keep implements Sink.
func (SourceHealth[K]) Keep(obj runtime.Object) runtime.Object { return obj }

// Watching implements Sink.
func (h SourceHealth[K]) Watching() {
	h.Sink.Report(nil)
	h.Sink.Synced()
}

// Trouble implements Sink.
func (h SourceHealth[K]) Trouble(err error) { h.Sink.Report(fmt.Errorf("%s: %w", h.Resource, err)) }
