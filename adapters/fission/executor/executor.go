// Package executor has what Fission's executor types share: the watches on
// Functions and Environments. The types themselves are in the packages poolmgr,
// newdeploy and container.
//
// [Cache] and [Reap] are a layer on top, for a host that has no address cache and
// reapers of its own. They hold no entry and run no goroutine until they are called.
package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A Type is Fission's ExecutorType interface, as far as namespaces go. Name lets a
// fork's implementations keep their own string type for it.
type Type[Name ~string] interface {
	GetTypeName(ctx context.Context) Name
	AddNamespace(ctx context.Context, namespace string) error
	RemoveNamespace(ctx context.Context, namespace string) error
}

// ExecutorType is the Type that poolmgr, newdeploy and container satisfy.
type ExecutorType = Type[fission.ExecutorType]

// Register subscribes an executor type to l under its type name.
//
// An implementation of yours is run like lifecycle.Funcs: the context of
// AddNamespace ends with the call, and RemoveNamespace runs at every stop. One
// that is a lifecycle.Subscriber, as is any that embeds one of the three types,
// is run through its Start instead.
func Register[Name ~string](ctx context.Context, l *lifecycle.Lifecycle[string], t Type[Name], after ...string) error {
	if l == nil || t == nil {
		return errors.New("executor: the Lifecycle or the executor type is nil")
	}
	subscriber, ok := t.(lifecycle.Subscriber[string])
	if !ok {
		subscriber = lifecycle.Funcs[string]{Add: t.AddNamespace, Remove: t.RemoveNamespace}
	}
	return l.Register(string(t.GetTypeName(ctx)), subscriber, after...)
}

// Shared holds one watch on Functions and one on Environments per namespace, for
// all executor types that are made from it. They last until the last of those
// types has let go of the namespace.
//
// The types start it themselves. Register it on a Lifecycle only if a subscriber of your
// own must start after it.
type Shared struct {
	sharedPrivate
	settings     fission.Settings
	set          *informerset.Set[string]
	functions    *informerset.View[string, *fission.Function]
	environments *informerset.View[string, *fission.Environment]
}

type sharedPrivate = adapter.Private[sharedInternals]

// sharedInternals are the parts of a Shared that only the executor types of this module use.
type sharedInternals struct {
	// Cluster is the one that NewShared was given.
	Cluster fission.Cluster
}

// NewShared returns the shared watches.
func NewShared(cluster fission.Cluster, settings fission.Settings) (*Shared, error) {
	watches := adapter.NewWatches(cluster, nil)
	s := &Shared{
		settings:     settings,
		set:          watches.Set,
		functions:    watches.Functions(),
		environments: watches.Environments(),
	}
	adapter.PrivateOf(&s.sharedPrivate).Cluster = cluster
	if err := errors.Join(adapter.CheckSettings(settings), watches.Err()); err != nil {
		return nil, fmt.Errorf("executor: %w", err)
	}
	environmentOf := func(fn *fission.Function) []string { return []string{fn.Spec.Environment.Name} }
	return s, errors.Join(
		s.functions.AddIndex(adapter.ByEnvironment, environmentOf),
		adapter.IndexByUID(s.functions),
		adapter.IndexByUID(s.environments),
	)
}

// Settings returns what NewShared was given.
func (s *Shared) Settings() fission.Settings { return s.settings }

// Functions returns the watch on Functions.
func (s *Shared) Functions() *informerset.View[string, *fission.Function] { return s.functions }

// Environments returns the watch on Environments.
func (s *Shared) Environments() *informerset.View[string, *fission.Environment] {
	return s.environments
}

// Start implements lifecycle.Subscriber.
func (s *Shared) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	return s.set.Start(ctx, scope)
}

// Bind implements lifecycle.Binder.
func (s *Shared) Bind(l *lifecycle.Lifecycle[string]) { s.set.Bind(l) }
