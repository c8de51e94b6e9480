package fission

import (
	"context"
	"sync"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A StopListener is the part of a host that every adapter has.
type StopListener interface {
	// NamespaceStopped is called last at every stop, when the adapter has let
	// go of the namespace: also after a failed start, at a handover and at
	// shutdown. lifecycle.CauseRemoved also stands for a label that was removed,
	// when the tenant and its data live on. Ask lifecycle.Gone(ctx) before
	// destroying anything.
	NamespaceStopped(ctx context.Context, namespace string, cause lifecycle.Cause) error
}

// A ScopeListener is a host that has goroutines or state of its own for a namespace.
// Every adapter looks for it.
type ScopeListener interface {
	// NamespaceStarted is called once the adapter's watches have synced, before any
	// other call for the namespace, and before the adapter's lookups work. What the
	// host gives to scope.Go and scope.Defer ends before NamespaceStopped. An error
	// fails the start, which is retried.
	NamespaceStarted(ctx context.Context, scope *lifecycle.Scope[string]) error
}

// A Component is an adapter, a Watcher, or a subscriber of your own that embeds a Driver.
type Component interface {
	lifecycle.Subscriber[string]
	driver() *Driver
}

// A Driver knows which namespaces a component runs in, and runs the host's work in
// them. It can also drive the component without a Process or a Lifecycle of yours.
// Every component embeds one. Its methods are safe for concurrent use.
type Driver struct {
	name string
	// standalone runs the component when no Lifecycle of the host's does.
	standalone *kit.Driver[string]
	parts      []lifecycle.Binder[string]
	// scopes holds the scope of each namespace that is running.
	scopes kit.Values[string, *lifecycle.Scope[string]]

	mu sync.Mutex
	// hasStarted is set once any namespace has run. Handle fails from then on.
	hasStarted bool
	// handlers has a function for each call of Handle, which attaches its handler to a scope.
	handlers []lifecycle.StartFunc[string]
}

// NewDriver returns a Driver for a component of your own, which embeds it. parts
// are the informerset.Sets that the component's Start starts.
// That Start must call [Driver.MarkRunning].
func NewDriver(
	name string, component lifecycle.Subscriber[string], opts lifecycle.Options, parts ...lifecycle.Binder[string],
) *Driver {
	return &Driver{name: name, standalone: kit.NewDriver(name, component, opts), parts: parts}
}

func (d *Driver) driver() *Driver { return d }

// MarkRunning is for the Start of a component of your own, which calls it once its lookups work.
// From then until scope stops, Do, Go and Every run in that namespace. MarkRunning blocks until
// the handlers of [Handle] have received the namespace's objects.
func (d *Driver) MarkRunning(ctx context.Context, scope *lifecycle.Scope[string]) error {
	d.scopes.Put(scope, scope)
	d.mu.Lock()
	d.hasStarted = true
	handlers := d.handlers
	d.mu.Unlock()
	for _, attach := range handlers {
		if err := attach(ctx, scope); err != nil {
			return err
		}
	}
	return nil
}

// AddNamespace starts the namespace and waits until it is served. After an
// error it stays desired, and is retried until RemoveNamespace. AddNamespace is
// idempotent, and refused if the adapter is registered on a Lifecycle.
func (d *Driver) AddNamespace(ctx context.Context, namespace string) error {
	if err := keys.Check(namespace); err != nil {
		return err
	}
	return d.standalone.Add(ctx, namespace)
}

// RemoveNamespace stops the namespace and waits until nothing of it is left. It
// is idempotent, and refused if the adapter is registered on a Lifecycle.
func (d *Driver) RemoveNamespace(ctx context.Context, namespace string) error {
	if err := keys.Check(namespace); err != nil {
		return err
	}
	return d.standalone.Remove(ctx, namespace)
}

// Status reports on the namespace, as the Lifecycle that drives it sees it.
func (d *Driver) Status(namespace string) (lifecycle.Status[string], bool) {
	return d.standalone.Status(namespace)
}

// Close stops what AddNamespace started, with lifecycle.CauseShutdown, and
// waits for it. An adapter that is registered on a Lifecycle needs no Close.
func (d *Driver) Close() error { return d.standalone.Close() }

// Bind implements lifecycle.Binder.
func (d *Driver) Bind(l *lifecycle.Lifecycle[string]) {
	d.standalone.Bind(l)
	d.scopes.Bind(l)
	for _, part := range d.parts {
		part.Bind(l)
	}
}
