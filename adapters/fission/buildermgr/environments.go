// Package buildermgr is Fission's builder manager, as far as namespaces go: the
// environment watcher, which says what builders are wanted, and the package
// watcher, which runs builds. Both keep the rules of package fission.
package buildermgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// An EnvironmentHost owns the builders' specs. Its methods must be idempotent,
// and take an object that is already gone for success.
type EnvironmentHost interface {
	fission.StopListener
	// EnsureBuilder finds or creates the builder's Service and Deployment. An
	// earlier run may have left the Environment another one, under an older
	// resource version, which EnsureBuilder should delete. Find it by a label of
	// your own with the Environment's UID: Labels does not tell apart namesakes of
	// two tenants that share a builder namespace.
	EnsureBuilder(ctx context.Context, b Builder) error
	// DeleteBuilder is called when the Environment is deleted, wants no builder
	// any more, or has a new spec.
	DeleteBuilder(ctx context.Context, b Builder) error
}

// A Builder is the Service and Deployment that build an Environment's packages.
type Builder struct {
	// Environment is the version that the builder was made for.
	Environment     *fission.Environment
	Namespace, Name string
}

// Labels returns those that the builder's pods must carry.
func (b Builder) Labels() map[string]string {
	return map[string]string{
		"owner": "buildermgr", "envName": b.Environment.Name,
		"envNamespace": b.Namespace, "envResourceVersion": b.Environment.ResourceVersion,
	}
}

// EnvironmentOptions configure an EnvironmentWatcher. The zero value works.
type EnvironmentOptions struct {
	// Settings say where builders run.
	Settings fission.Settings
	// Lifecycle configures the adapter when it is driven alone.
	Lifecycle lifecycle.Options
}

// An EnvironmentWatcher wants a builder for each Environment that has a builder
// image and is not of version 1.
type EnvironmentWatcher struct {
	*fission.Driver
	cluster      fission.Cluster
	settings     fission.Settings
	host         EnvironmentHost
	set          *informerset.Set[string]
	environments *informerset.View[string, *fission.Environment]
	// The builders that the host was last asked for, by Environment name.
	builders kit.Values[string, *adapter.Map[*builderState]]
}

type builderState struct {
	Builder
	ensured bool // only its Environment's task touches this
}

// NewEnvironmentWatcher returns an EnvironmentWatcher with no namespaces.
func NewEnvironmentWatcher(cluster fission.Cluster, host EnvironmentHost, opts EnvironmentOptions) (*EnvironmentWatcher, error) {
	if host == nil {
		return nil, errors.New("buildermgr: the EnvironmentHost is nil")
	}
	watches := adapter.NewWatches(cluster, nil)
	w := &EnvironmentWatcher{cluster: cluster, settings: opts.Settings, host: host, set: watches.Set, environments: watches.Environments()}
	if err := errors.Join(adapter.CheckSettings(opts.Settings), watches.Err()); err != nil {
		return nil, fmt.Errorf("buildermgr: %w", err)
	}
	w.Driver = fission.NewDriver("environments", w, opts.Lifecycle, w.set)
	return w, nil
}

// Start implements lifecycle.Subscriber. It does not wait for the host.
func (w *EnvironmentWatcher) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := adapter.Begin(ctx, scope, w.host, w.set); err != nil {
		return err
	}
	builders := &adapter.Map[*builderState]{}
	w.builders.Put(scope, builders)
	mirror := &adapter.Mirror[*fission.Environment]{
		Kind:   "environment",
		Wanted: wantsBuilder,
		Ensure: func(ctx context.Context, env *fission.Environment) error { return w.ensure(ctx, builders, env) },
		Remove: func(ctx context.Context, env *fission.Environment) error { return w.remove(ctx, builders, env) },
	}
	return mirror.Start(ctx, scope, w.environments)
}

func wantsBuilder(env *fission.Environment) bool {
	return env.Spec.Version != 1 && env.Spec.Builder.Image != ""
}

func (w *EnvironmentWatcher) ensure(ctx context.Context, builders *adapter.Map[*builderState], env *fission.Environment) error {
	state := builders.Get(env.Name)
	var abandoned error
	if state != nil && !adapter.SameSpec(state.Environment, env) {
		if abandoned = w.remove(ctx, builders, env); abandoned != nil && !lifecycle.IsPermanent(abandoned) {
			return abandoned
		}
		state = nil
	}
	if state == nil {
		state = &builderState{Builder: w.newBuilder(env)}
		builders.Set(env.Name, state)
	}
	if state.ensured {
		return nil
	}
	err := w.host.EnsureBuilder(ctx, state.Builder)
	state.ensured = err == nil
	return cmp.Or(err, abandoned)
}

func (w *EnvironmentWatcher) remove(ctx context.Context, builders *adapter.Map[*builderState], env *fission.Environment) error {
	builder := w.newBuilder(env)
	if state := builders.Get(env.Name); state != nil {
		builder, state.ensured = state.Builder, false
	}
	err := w.host.DeleteBuilder(ctx, builder)
	if err == nil || lifecycle.IsPermanent(err) {
		builders.Delete(env.Name)
	}
	return err
}

func (w *EnvironmentWatcher) newBuilder(env *fission.Environment) Builder {
	return Builder{Environment: env, Namespace: w.settings.BuilderNamespaceOf(env.Namespace), Name: env.Name + "-" + env.ResourceVersion}
}

// builderFor returns the builder that serves env. A write that leaves the spec
// alone changes env's resource version, but not its builder's.
func (w *EnvironmentWatcher) builderFor(env *fission.Environment) Builder {
	if builders, ok := w.builders.Get(env.Namespace); ok {
		if state := builders.Get(env.Name); state != nil && adapter.SameSpec(state.Environment, env) {
			return state.Builder
		}
	}
	return w.newBuilder(env)
}
