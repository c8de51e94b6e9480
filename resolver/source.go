package resolver

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// shape is embedded under this name, so that it stays out of the API.
type shape = claims.Shape

// A source is a lifecycle.Source that has no methods but Run. Every source of this package is one,
// except Resolver and Manual.
type source[K comparable] struct {
	shape
	name string
	run  func(context.Context, *claims.Node[K]) error
}

// newSource returns a source that calls run with its node in the tree of claims. name is the
// source's name in status, and within is the shape of the sources that it wraps.
func newSource[K comparable](
	name string, within shape, run func(context.Context, *claims.Node[K]) error,
) lifecycle.Source[K] {
	return &source[K]{shape: within, name: name, run: run}
}

// Run implements lifecycle.Source.
func (s *source[K]) Run(ctx context.Context, sink lifecycle.Sink[K]) error {
	err := inner.Serve(ctx, sink, s.name, s.shape, func(node *claims.Node[K]) error { return s.run(ctx, node) })
	if err != nil {
		return fmt.Errorf("resolver: %w", err)
	}
	return nil
}
