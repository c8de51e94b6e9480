// Package scoped gives this module's packages two operations of a lifecycle.Scope that users do
// not need, and that the Scope therefore does not export.
package scoped

import "context"

// A Context is what Scope.Context returns.
type Context interface {
	context.Context
	// Attach returns ctx marked as the scope's, for a callback that the stop waits for but
	// that runs under another context. CauseOf then answers for the scope, and a Remove of
	// the scope's own key returns ErrSelfWait instead of hanging.
	Attach(ctx context.Context) context.Context
	// DeferFirst adds a cleanup that runs before all those of Scope.Defer, such as one that
	// detaches a handler from state that those release.
	DeferFirst(f func(ctx context.Context) error)
}

// Of returns the Context of a lifecycle.Scope.
func Of(scope interface{ Context() context.Context }) Context {
	return scope.Context().(Context)
}
