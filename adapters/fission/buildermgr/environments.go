// Package buildermgr is Fission's builder manager, as far as namespaces go: the
// environment watcher, which says what builders are desired, and the package
// watcher, which runs builds. Both keep the rules of package fission.
package buildermgr

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// These are Fission's labels on a builder.
const (
	selector  = "owner=buildermgr"
	labelName = "envName"
	// labelNamespace names the builder's namespace, which need not be the tenant's.
	labelNamespace = "envNamespace"
	labelVersion   = "envResourceVersion"
)

// An EnvironmentHost owns the builders' specs. Its methods must be idempotent,
// and take an object that is already gone for success.
type EnvironmentHost interface {
	fission.StopListener
	// EnsureBuilder finds or creates the Service and the Deployment b.Name. Both must
	// carry b.Labels and b.OwnerLabels.
	EnsureBuilder(ctx context.Context, b Builder) error
	// DeleteBuilder deletes the Service and the Deployment b.Name. Their Environment was
	// deleted, desires no builder any more or has a newer one, now or while the namespace
	// was not served.
	DeleteBuilder(ctx context.Context, b Builder) error
}

// A Builder is the Service and Deployment that build an Environment's packages.
type Builder struct {
	// Environment is the version that the builder was made for.
	Environment     *fission.Environment
	Namespace, Name string
}

// Labels returns Fission's labels, which the builder's pods must carry too.
func (b Builder) Labels() map[string]string {
	return map[string]string{
		"owner":        "buildermgr",
		labelName:      b.Environment.Name,
		labelNamespace: b.Namespace,
		labelVersion:   b.Environment.ResourceVersion,
	}
}

// OwnerLabels returns labels that say whose the builder is, which Fission's do not. In
// Settings.BuilderNamespace, which two tenants may share, only a builder that has them or
// an owner reference is ever removed as a leftover.
func (b Builder) OwnerLabels() map[string]string {
	return map[string]string{
		adapter.LabelEnvironmentNamespace: b.Environment.Namespace,
		adapter.LabelEnvironmentUID:       string(b.Environment.UID),
	}
}

// EnvironmentOptions configure an EnvironmentWatcher. The zero value works.
type EnvironmentOptions struct {
	// Settings say where builders run.
	Settings fission.Settings
	// Lifecycle configures the adapter when it is driven alone.
	Lifecycle lifecycle.Options
}

// An EnvironmentWatcher desires a builder for each Environment that has a builder
// image and is not of version 1.
type EnvironmentWatcher struct {
	*fission.Driver
	cluster      fission.Cluster
	settings     fission.Settings
	host         EnvironmentHost
	set          *informerset.Set[string]
	environments *informerset.View[string, *fission.Environment]
	builderSet   *informerset.Set[string]
	deployments  *informerset.View[string, *appsv1.Deployment]
	services     *informerset.View[string, *corev1.Service]
	tenants      kit.Values[string, *builders]
}

// NewEnvironmentWatcher returns an EnvironmentWatcher with no namespaces.
func NewEnvironmentWatcher(
	cluster fission.Cluster, host EnvironmentHost, opts EnvironmentOptions,
) (*EnvironmentWatcher, error) {
	if host == nil {
		return nil, errors.New("buildermgr: the EnvironmentHost is nil")
	}
	own := adapter.NewWatches(cluster, nil)
	mapped := adapter.NewWatches(cluster, opts.Settings.BuilderNamespaceOf)
	w := &EnvironmentWatcher{
		cluster:      cluster,
		settings:     opts.Settings,
		host:         host,
		set:          own.Set,
		environments: own.Environments(),
		builderSet:   mapped.Set,
		deployments:  mapped.Deployments(selector),
		services:     mapped.Services(selector),
	}
	err := errors.Join(adapter.CheckSettings(opts.Settings), own.Err(), mapped.Err())
	if err == nil {
		err = errors.Join(
			adapter.IndexByUID(w.environments),
			adapter.IndexByLabel(w.deployments, labelName),
			adapter.IndexByLabel(w.services, labelName),
		)
	}
	if err != nil {
		return nil, fmt.Errorf("buildermgr: %w", err)
	}
	w.Driver = fission.NewDriver("environments", w, opts.Lifecycle, w.set, w.builderSet)
	return w, nil
}

// Environments returns the watch on Environments.
func (w *EnvironmentWatcher) Environments() *informerset.View[string, *fission.Environment] {
	return w.environments
}

// Start implements lifecycle.Subscriber. It does not wait for the host.
func (w *EnvironmentWatcher) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := adapter.Begin(ctx, scope, w.host, w.set, w.builderSet); err != nil {
		return err
	}
	b := newBuilders(w, scope)
	w.tenants.Put(scope, b)
	if err := w.MarkRunning(ctx, scope); err != nil {
		return err
	}
	return b.start(ctx, scope)
}

func desiresBuilder(env *fission.Environment) bool {
	return env.Spec.Version != 1 && env.Spec.Builder.Image != ""
}

// newBuilder returns the builder that Fission would create for this version of env.
func (w *EnvironmentWatcher) newBuilder(env *fission.Environment) Builder {
	return Builder{
		Environment: env,
		Namespace:   w.settings.BuilderNamespaceOf(env.Namespace),
		Name:        env.Name + "-" + env.ResourceVersion,
	}
}

// builderFor returns the builder that serves env. A write that leaves the spec
// alone changes env's resource version, but not its builder's.
func (w *EnvironmentWatcher) builderFor(env *fission.Environment) Builder {
	if b, isServed := w.tenants.Get(env.Namespace); isServed {
		if state := b.current.Get(env.Name); state != nil && adapter.SameSpec(state.Environment, env) {
			return state.Builder
		}
	}
	return w.newBuilder(env)
}
