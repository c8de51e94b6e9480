package lifecycle

import (
	"context"

	"github.com/tenure/tenure/internal/scoped"
)

// CauseOf returns why the scope behind ctx stopped, or zero. It works on every
// context that a scope hands out, including the live one given to a cleanup.
func CauseOf(ctx context.Context) Cause { return stopOf(ctx).cause }

// DepartureOf returns what became of the tenant of the scope behind ctx. It is zero
// while the scope runs, and after a failure, a restart or a shutdown.
func DepartureOf(ctx context.Context) Departure { return stopOf(ctx).departure }

// Gone reports whether the tenant behind ctx is proven to have been deleted, even if
// another now has its key. Ask it before you destroy anything. It works in a cleanup,
// and in the Departed function of package offboard.
func Gone(ctx context.Context) bool { return DepartureOf(ctx).isGone() }

// IsDraining reports whether the key behind ctx has been deselected, and runs on only
// to finish its work. It can turn false again, if the key is selected.
func IsDraining(ctx context.Context) bool {
	c, ok := ctx.Value(scopeKey{}).(markedContext)
	return ok && c.isDraining()
}

// stopOf returns why the scope behind ctx stopped, or zero.
func stopOf(ctx context.Context) stop {
	c, ok := ctx.Value(scopeKey{}).(markedContext)
	if !ok {
		return stop{}
	}
	return c.whyStopped()
}

// A scopeKey is the package's only context key. Its value is the innermost markedContext of the
// Lifecycle that it names, or of any Lifecycle for the zero key. The two can differ, because one
// Lifecycle may run inside a scope of another.
type scopeKey struct{ of *lifecycleID }

// A lifecycleID tells Lifecycles apart by its address, whatever the type of their keys.
type lifecycleID byte

// isScopeKey reports whether a markedContext of l is the value for key. It needs no lock.
func (l *Lifecycle[K]) isScopeKey(key any) bool {
	k, ok := key.(scopeKey)
	if !ok {
		return false
	}
	return k.of == nil || k.of == &l.id
}

// A markedContext is a context that a Lifecycle gives to user code: a scopeContext or a stepContext.
// Its methods need no lock.
type markedContext interface {
	whyStopped() stop
	isDraining() bool
}

// A scopeContext marks a context as handed out by a scope.
type scopeContext[K comparable] struct {
	context.Context
	scope *Scope[K]
}

var _ scoped.Context = (*scopeContext[string])(nil)

// attach returns ctx marked as the scope's.
func (s *Scope[K]) attach(ctx context.Context) context.Context {
	return &scopeContext[K]{ctx, s}
}

// Attach implements [scoped.Context].
func (c *scopeContext[K]) Attach(ctx context.Context) context.Context { return c.scope.attach(ctx) }

// DeferFirst implements [scoped.Context].
func (c *scopeContext[K]) DeferFirst(f func(ctx context.Context) error) {
	c.scope.addCleanup(cleanup{run: f, first: true})
}

func (c *scopeContext[K]) Value(key any) any {
	if c.scope.lifecycle.isScopeKey(key) {
		return c
	}
	return c.Context.Value(key)
}

func (c *scopeContext[K]) whyStopped() stop { return c.scope.whyStopped() }
func (c *scopeContext[K]) isDraining() bool { return c.scope.entry.draining.Load() }

// A stepContext marks the context of a departure step, which has no scope.
type stepContext[K comparable] struct {
	context.Context
	lifecycle *Lifecycle[K]
	key       K
	why       stop // set for Departed
	draining  bool // set for Drain
}

func (c *stepContext[K]) Value(key any) any {
	if c.lifecycle.isScopeKey(key) {
		return c
	}
	return c.Context.Value(key)
}

func (c *stepContext[K]) whyStopped() stop { return c.why }
func (c *stepContext[K]) isDraining() bool { return c.draining }

// isOwnKey reports whether ctx belongs to a scope or a departure step of key. Such code must not wait
// for the key to start or stop. It is called without the lock.
func (l *Lifecycle[K]) isOwnKey(ctx context.Context, key K) bool {
	switch c := ctx.Value(scopeKey{of: &l.id}).(type) {
	case *stepContext[K]:
		return c.key == key
	case *scopeContext[K]:
		if c.scope.Key() == key && !c.scope.isRoot() {
			return true
		}
		// Calls of Scope.Do can nest, so a scope further out may be the key's.
		return l.isOwnKey(c.Context, key)
	}
	return false
}

// mayBeWaitingFor reports whether ctx belongs to a Start, a cleanup, a Scope.Do or a departure step,
// whose return l may be waiting for. Such code must not wait for l to be ready or settled. It is
// called without the lock.
func (l *Lifecycle[K]) mayBeWaitingFor(ctx context.Context) bool {
	switch c := ctx.Value(scopeKey{of: &l.id}).(type) {
	case *stepContext[K]:
		return true
	case *scopeContext[K]:
		// The goroutines of Scope.Go have the scope's own context, and may wait.
		return c != &c.scope.ctx
	}
	return false
}
