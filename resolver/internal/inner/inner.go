// Package inner joins the sources of this module to the tree of claims.
package inner

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
)

// Serve does the part of Run that all sources of this module share. It attaches a node to the
// Sink's slot, calls run with it, and blocks until run returns. name is the source's name in
// status.
func Serve[K comparable](
	ctx context.Context, sink lifecycle.Sink[K], name string, shape claims.Shape, run func(*claims.Node[K]) error,
) error {
	// The Lifecycle makes this check too, but cannot see what a user's source wraps.
	if err := claims.Refusal(shape); err != nil {
		return err
	}
	node, err := claims.Sink[K](sink).Attach(name, shape, keys.Check[K])
	if err != nil {
		return err
	}
	err = run(node)
	if err != nil || ctx.Err() != nil {
		node.End()
	}
	return err
}

// Run runs source in slot and blocks until it returns. It treats the result as a Lifecycle would: a
// panic is an error, the cancellation of ctx is not, and a source that returns nil early has
// synced.
func Run[K comparable](ctx context.Context, source lifecycle.Source[K], slot *claims.Node[K]) error {
	if !slot.AwaitRecords(ctx, claims.ShapeOf(source)) {
		return nil
	}
	err := panics.Catch(func() error { return source.Run(ctx, lifecycle.Sink[K](slot.Sink())) })
	switch {
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return nil
	case err == nil && ctx.Err() == nil:
		slot.Synced()
	case err != nil:
		// Show the error now, because the caller may be slow to return it, as while a key is stuck.
		slot.Report("", err)
	}
	return err
}

// Go runs each source in its slot, on a goroutine of group.
func Go[K comparable](
	ctx context.Context, group *errgroup.Group, sources []lifecycle.Source[K], slots []*claims.Node[K],
) {
	for i, source := range sources {
		group.Go(func() error { return Run(ctx, source, slots[i]) })
	}
}
