package lifecycle

import (
	"context"

	"github.com/tenure/tenure/internal/scoped"
)

// scopeContext marks a context as handed out by a scope.
type scopeContext[K comparable] struct {
	context.Context
	scope *Scope[K]
}

var _ scoped.Context = (*scopeContext[string])(nil)

// Attach implements [scoped.Context].
func (c *scopeContext[K]) Attach(ctx context.Context) context.Context { return c.scope.attach(ctx) }

// DeferFirst implements [scoped.Context].
func (c *scopeContext[K]) DeferFirst(f func(ctx context.Context) error) {
	c.scope.addCleanup(cleanup{run: f, first: true})
}

// The keys that our contexts answer to. Those that name a Lifecycle do so because
// one may run inside a scope of another.
type (
	scopeKey[K comparable] struct{ of *Lifecycle[K] }
	stopKey                struct{}
	drainingKey            struct{}
	stepKey[K comparable]  struct{ of *Lifecycle[K] }
)

func (c *scopeContext[K]) Value(key any) any {
	switch key {
	case scopeKey[K]{c.scope.lifecycle}:
		return c
	case stopKey{}:
		return c.scope.stopped()
	case drainingKey{}:
		return c.scope.entry.draining.Load()
	}
	return c.Context.Value(key)
}

// scopeBehind returns the innermost of l's scopeContexts in ctx, or nil.
func (l *Lifecycle[K]) scopeBehind(ctx context.Context) *scopeContext[K] {
	c, _ := ctx.Value(scopeKey[K]{l}).(*scopeContext[K])
	return c
}

// A stepContext is that of a departure step, which has no scope.
type stepContext[K comparable] struct {
	context.Context
	lifecycle *Lifecycle[K]
	entry     *entry[K]
	why       stop
	draining  bool
}

func (c *stepContext[K]) Value(key any) any {
	switch key {
	case stepKey[K]{c.lifecycle}:
		return c.entry
	case stopKey{}:
		return c.why
	case drainingKey{}:
		return c.draining
	}
	return c.Context.Value(key)
}

// isOwnKey looks at every scope behind ctx, because calls to Do can nest.
func (l *Lifecycle[K]) isOwnKey(ctx context.Context, key K) bool {
	if e, ok := ctx.Value(stepKey[K]{l}).(*entry[K]); ok && e.key == key {
		return true
	}
	c := l.scopeBehind(ctx)
	return c != nil && (c.scope.Key() == key && !c.scope.isRoot() || l.isOwnKey(c.Context, key))
}

// isWaitingFor reports whether ctx belongs to a Start, a cleanup, a Scope.Do or a departure
// step, whose return l may be waiting for. Such code must not wait for l to be ready.
func (l *Lifecycle[K]) isWaitingFor(ctx context.Context) bool {
	c := l.scopeBehind(ctx)
	return c != nil && c != &c.scope.ctx || ctx.Value(stepKey[K]{l}) != nil
}

// attach returns ctx marked as the scope's.
func (s *Scope[K]) attach(ctx context.Context) context.Context {
	return &scopeContext[K]{ctx, s}
}

// CauseOf returns why the scope behind ctx stopped, or zero. It works on every
// context that a scope hands out, including the live one given to a cleanup.
func CauseOf(ctx context.Context) Cause {
	why, _ := ctx.Value(stopKey{}).(stop)
	return why.cause
}

// DepartureOf returns what became of the tenant of the scope behind ctx. It is zero
// while the scope runs, and after a failure, a restart or a shutdown.
func DepartureOf(ctx context.Context) Departure {
	why, _ := ctx.Value(stopKey{}).(stop)
	return why.departure
}

// Gone reports whether the tenant behind ctx is proven to have been deleted, even if
// another now has its key. Ask it before you destroy anything. It works in a cleanup,
// and in the Departed function of package offboard.
func Gone(ctx context.Context) bool { return DepartureOf(ctx).isGone() }

// IsDraining reports whether the key behind ctx has been deselected, and runs on only
// to finish its work. It can turn false again, if the key is selected.
func IsDraining(ctx context.Context) bool {
	draining, _ := ctx.Value(drainingKey{}).(bool)
	return draining
}
