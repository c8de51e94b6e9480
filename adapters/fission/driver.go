package fission

import (
	"context"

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

// A Driver runs an adapter without a Lifecycle of yours. Every adapter embeds
// one. Its methods are safe for concurrent use.
type Driver struct {
	alone *kit.Driver[string]
	parts []lifecycle.Binder[string]
}

// NewDriver returns a Driver for an adapter of your own, which embeds it. parts
// are the informerset.Sets that the adapter's Start starts.
func NewDriver(name string, adapter lifecycle.Subscriber[string], opts lifecycle.Options, parts ...lifecycle.Binder[string]) *Driver {
	return &Driver{alone: kit.NewDriver(name, adapter, opts), parts: parts}
}

// AddNamespace starts the namespace and waits until it is served. After an
// error it stays wanted, and is retried until RemoveNamespace. AddNamespace is
// idempotent, and refused if the adapter is registered on a Lifecycle.
func (d *Driver) AddNamespace(ctx context.Context, namespace string) error {
	if err := keys.Check(namespace); err != nil {
		return err
	}
	return d.alone.Add(ctx, namespace)
}

// RemoveNamespace stops the namespace and waits until nothing of it is left. It
// is idempotent, and refused if the adapter is registered on a Lifecycle.
func (d *Driver) RemoveNamespace(ctx context.Context, namespace string) error {
	if err := keys.Check(namespace); err != nil {
		return err
	}
	return d.alone.Remove(ctx, namespace)
}

// Status reports on the namespace, as the Lifecycle that drives it sees it.
func (d *Driver) Status(namespace string) (lifecycle.Status[string], bool) {
	return d.alone.Status(namespace)
}

// Close stops what AddNamespace started, with lifecycle.CauseShutdown, and
// waits for it. An adapter that is registered on a Lifecycle needs no Close.
func (d *Driver) Close() error { return d.alone.Close() }

// Bind implements lifecycle.Binder.
func (d *Driver) Bind(l *lifecycle.Lifecycle[string]) {
	d.alone.Bind(l)
	for _, part := range d.parts {
		part.Bind(l)
	}
}
