package lifecycle

import (
	"context"

	"github.com/tenure/tenure/internal/rank"
)

// scopeContext marks a context as handed out by a scope.
type scopeContext[K comparable] struct {
	context.Context
	scope *Scope[K]
}

// The keys that a scopeContext answers to. scopeKey names a Lifecycle, because
// one may run inside a scope of another.
type (
	scopeKey[K comparable] struct{ of *Lifecycle[K] }
	stopKey                struct{}
	drainingKey            struct{}
)

func (c *scopeContext[K]) Value(key any) any {
	switch key {
	case scopeKey[K]{c.scope.lifecycle}:
		return c
	case stopKey{}:
		return c.scope.stopped()
	case rank.Key{}:
		return rank.Rank{Failures: int(c.scope.failures), Added: c.scope.added}
	case drainingKey{}:
		return c.scope.entry.staging.Load().isDraining()
	}
	return c.Context.Value(key)
}

// scopeBehind returns the innermost of l's scopeContexts in ctx, or nil.
func (l *Lifecycle[K]) scopeBehind(ctx context.Context) *scopeContext[K] {
	c, _ := ctx.Value(scopeKey[K]{l}).(*scopeContext[K])
	return c
}

// isOwnKey looks at every scope behind ctx, because calls to Do can nest.
func (l *Lifecycle[K]) isOwnKey(ctx context.Context, key K) bool {
	c := l.scopeBehind(ctx)
	return c != nil && (c.scope.Key() == key || l.isOwnKey(c.Context, key))
}

// Awaits reports whether ctx belongs to a Start, a cleanup or a Scope.Do, whose
// return l may be waiting for. Such code must not wait for l to be ready.
func (l *Lifecycle[K]) Awaits(ctx context.Context) bool {
	c := l.scopeBehind(ctx)
	return c != nil && c != &c.scope.ctx
}

// Attach marks ctx as the scope's, for a callback that the stop waits for but
// that runs under another context. [CauseOf] then answers for the scope, and a
// Remove of the scope's own key returns ErrSelfWait instead of hanging.
func (s *Scope[K]) Attach(ctx context.Context) context.Context {
	return &scopeContext[K]{ctx, s}
}

// A stop is why a run or a scope ends. Its zero value means that it does not.
type stop struct {
	cause     Cause
	departure Departure
}

// CauseOf returns why the scope behind ctx stopped, or zero. It works on every
// context that a scope hands out, including the live one given to a cleanup.
func CauseOf(ctx context.Context) Cause {
	why, _ := ctx.Value(stopKey{}).(stop)
	return why.cause
}

// DepartureOf returns why the key of the scope behind ctx left. With
// CauseRemoved it is Deleted if the source saw the key go, and otherwise
// Deselected: the tenant and its data may well still exist. With CauseHandedOver
// it is HandedOver. Otherwise it is zero.
func DepartureOf(ctx context.Context) Departure {
	why, _ := ctx.Value(stopKey{}).(stop)
	return why.departure
}
