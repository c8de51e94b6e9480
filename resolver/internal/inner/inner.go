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

type rememberedKey[K comparable] struct{}

// Remember tells the sources that run under ctx which keys and versions an earlier
// process wanted, so that they can say which of them have been deleted.
func Remember[K comparable](ctx context.Context, versions map[K]string) context.Context {
	return context.WithValue(ctx, rememberedKey[K]{}, versions)
}

// Remembered returns what Remember was given, which must not be changed.
func Remembered[K comparable](ctx context.Context) map[K]string {
	versions, _ := ctx.Value(rememberedKey[K]{}).(map[K]string)
	return versions
}
