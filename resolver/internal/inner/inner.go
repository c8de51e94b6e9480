// Package inner runs a source on behalf of one that wraps it.
package inner

import (
	"context"
	"errors"

	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
)

// Run blocks until source returns, and treats that as a Lifecycle would: a panic
// is an error, obeying ctx is none, and a source that is done early has synced.
func Run[K comparable](ctx context.Context, source lifecycle.Source[K], sink lifecycle.Sink[K]) error {
	err := panics.Catch(func() error { return source.Run(ctx, sink) })
	switch {
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return nil
	case err == nil && ctx.Err() == nil:
		sink.Synced()
	case err != nil:
		sink.Report(err) // the wrapper may be slow to return it, as while a key is stuck
	}
	return err
}
