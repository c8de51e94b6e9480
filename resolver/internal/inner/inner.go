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

// Serve is the Run method of a source of this module. It gives the source a node in the
// Sink's slot, and blocks until run returns. name is the source's in status.
func Serve[K comparable](ctx context.Context, sink lifecycle.Sink[K], name string, shape claims.Shape, run func(*claims.Node[K]) error) error {
	if err := claims.Refusal(shape); err != nil { // a user's source has hidden it from the Lifecycle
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

// Run runs source in slot and blocks until it returns. It treats that as a Lifecycle
// would: a panic is an error, obeying ctx is none, and a source that is done early has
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
		slot.Report("", err) // the wrapper may be slow to return it, as while a key is stuck
	}
	return err
}

// Go runs each source in its slot, on a goroutine of group.
func Go[K comparable](ctx context.Context, group *errgroup.Group, sources []lifecycle.Source[K], slots []*claims.Node[K]) {
	for i, source := range sources {
		group.Go(func() error { return Run(ctx, source, slots[i]) })
	}
}
