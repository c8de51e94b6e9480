package buildermgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A PackageHost does the building and the writing.
type PackageHost interface {
	fission.StopListener
	// SetBuildStatus writes pkg's status. It should fail if pkg's resource
	// version is not the latest; the retry brings a newer pkg.
	SetBuildStatus(ctx context.Context, pkg *fission.Package, status fission.PackageStatus) error
	// Build builds and uploads the package, and updates its deployment archive
	// and the functions that use it. An error fails the build, and is not
	// retried. A build that the namespace's stop cancels stays "running", and is
	// made again when the namespace returns. An edit of the source, the Environment
	// or the build command cancels it too, and the new version is built.
	Build(ctx context.Context, b Build) (log string, err error)
}

// A Build is a package, and the ready builder pod to build it in.
type Build struct {
	// Package may be older than the write of "running", so read it anew before
	// updating it.
	Package *fission.Package
	Builder Builder
	Pod     *corev1.Pod
}

// PackageOptions configure a PackageWatcher. The zero value works.
type PackageOptions struct {
	// MaxBuilds bounds the calls of Build at one time. The default is 8.
	MaxBuilds int
	// MaxBuildsPerNamespace keeps one tenant from taking them all. The default is 2.
	MaxBuildsPerNamespace int
	// BuilderTimeout fails a build whose builder does not become ready. The
	// default is 15 minutes.
	BuilderTimeout time.Duration
	// BuildTimeout bounds the context of Build. The default is 1 hour.
	BuildTimeout time.Duration
	// Lifecycle configures the adapter when it is driven alone.
	Lifecycle lifecycle.Options
}

// A PackageWatcher takes each Package from "pending" through "running" to
// "succeeded" or "failed", once. It gives one with no status its first, and leaves
// alone one whose archive is of a sort that it does not know.
type PackageWatcher struct {
	*fission.Driver
	environments *EnvironmentWatcher
	host         PackageHost
	opts         PackageOptions
	slots        *semaphore.Weighted
	packageSet   *informerset.Set[string]
	podSet       *informerset.Set[string]
	packages     *informerset.View[string, *fission.Package]
	pods         *informerset.View[string, *corev1.Pod]
}

// NewPackageWatcher returns a PackageWatcher with no namespaces. It shares the
// watch, the Cluster and the Settings of environments, but runs apart from it.
func NewPackageWatcher(environments *EnvironmentWatcher, host PackageHost, opts PackageOptions) (*PackageWatcher, error) {
	if environments == nil || host == nil {
		return nil, errors.New("buildermgr: the EnvironmentWatcher or the PackageHost is nil")
	}
	if opts.MaxBuilds < 0 || opts.MaxBuildsPerNamespace < 0 || opts.BuilderTimeout < 0 || opts.BuildTimeout < 0 {
		return nil, errors.New("buildermgr: a limit or a timeout in PackageOptions is negative")
	}
	opts.MaxBuildsPerNamespace = cmp.Or(opts.MaxBuildsPerNamespace, 2)
	opts.BuilderTimeout = cmp.Or(opts.BuilderTimeout, 15*time.Minute)
	opts.BuildTimeout = cmp.Or(opts.BuildTimeout, time.Hour)

	own := adapter.NewWatches(environments.cluster, nil)
	mapped := adapter.NewWatches(environments.cluster, environments.settings.BuilderNamespaceOf)
	w := &PackageWatcher{
		environments: environments, host: host, opts: opts, slots: semaphore.NewWeighted(int64(cmp.Or(opts.MaxBuilds, 8))),
		packageSet: own.Set, packages: own.Packages(), podSet: mapped.Set, pods: mapped.Pods("owner=buildermgr"),
	}
	if err := errors.Join(own.Err(), mapped.Err()); err != nil {
		return nil, fmt.Errorf("buildermgr: %w", err)
	}
	w.Driver = fission.NewDriver("packages", w, opts.Lifecycle, environments.set, w.packageSet, w.podSet)
	return w, nil
}

// Start implements lifecycle.Subscriber. It does not wait for the host.
func (w *PackageWatcher) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := adapter.Begin(ctx, scope, w.host, w.environments.set, w.packageSet, w.podSet); err != nil {
		return err
	}
	b := newBuilds(w, scope)
	return errors.Join(
		adapter.Follow(ctx, scope, w.pods, func(informerset.Event[string, *corev1.Pod]) { b.wakeWaiting() }),
		adapter.Follow(ctx, scope, w.environments.environments, func(informerset.Event[string, *fission.Environment]) { b.wakeWaiting() }),
		adapter.Follow(ctx, scope, w.packages, b.onPackage),
	)
}
