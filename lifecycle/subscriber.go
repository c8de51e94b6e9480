package lifecycle

import "context"

// A Subscriber is a component that runs once for each key.
type Subscriber[K comparable] interface {
	// Start readies the component for s.Key() and returns. ctx ends with the
	// call; work that outlives it belongs in s.Go, and its undo in s.Defer.
	// An error or a panic rolls the scope back, and Start is tried again.
	Start(ctx context.Context, s *Scope[K]) error
}

// A Binder is a Subscriber that needs to know its Lifecycle before any key starts,
// as a cache does to tell a key that is desired from one that is not. Until it is
// bound, or has learned its Lifecycle from a Scope, it must answer "not synced".
type Binder[K comparable] interface {
	// Bind is called by Register, under no lock, once the subscriber is registered.
	Bind(l *Lifecycle[K])
}

// StartFunc makes a function a Subscriber.
type StartFunc[K comparable] func(ctx context.Context, s *Scope[K]) error

// Start calls f.
func (f StartFunc[K]) Start(ctx context.Context, s *Scope[K]) error { return f(ctx, s) }

// Funcs makes a Subscriber of code that already has an add and remove pair.
// Either may be nil.
type Funcs[K comparable] struct {
	// Add is called at every start of the key. Its context ends when it returns.
	Add func(ctx context.Context, key K) error
	// Remove is called at every stop, also after Add failed and at shutdown. Ask
	// Gone(ctx) before destroying a tenant's data.
	Remove func(ctx context.Context, key K) error
}

// Start defers Remove, then calls Add.
func (f Funcs[K]) Start(ctx context.Context, s *Scope[K]) error {
	if f.Remove != nil {
		s.Defer(func(ctx context.Context) error { return f.Remove(ctx, s.Key()) })
	}
	if f.Add == nil {
		return nil
	}
	return f.Add(ctx, s.Key())
}
