package buildermgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/lifecycle"
)

// A PackageHost does the building and the writing.
type PackageHost interface {
	fission.StopListener
	// SetBuildStatus writes pkg's status. It should fail if pkg's resource
	// version is not the latest; the retry brings a newer pkg.
	SetBuildStatus(ctx context.Context, pkg *fission.Package, status fission.PackageStatus) error
	// Build builds and uploads the package, and then stores the result through b.Commit.
	// An error fails the build, and is not retried.
	//
	// ctx is cancelled if the package is deleted or edited, if the namespace stops, or if
	// the build must give its slot to another namespace. Unless the user has set a
	// deployment archive, the package is built again later, so Build must be safe to repeat.
	Build(ctx context.Context, b Build) (log string, err error)
}

// A Build is a package, and the ready builder pod to build it in.
type Build struct {
	// Package is the version to build. It may be older than the write of "running".
	Package *fission.Package
	Builder Builder
	Pod     *corev1.Pod

	builds  *builds
	attempt *attempt
}

// ErrSuperseded means that a package has been edited or deleted since its build began.
var ErrSuperseded = errors.New("the package has changed since its build began")

// Commit calls write with the package's latest version, unless that no longer asks for
// this build. It then returns ErrSuperseded. write should update the functions that use
// the package, and then a deep copy of latest.Original with the new deployment archive.
//
// That update fails with a conflict if the watch lags behind an edit. Commit then looks
// again after a pause, until ctx ends. So a build never overwrites a newer edit.
func (b Build) Commit(ctx context.Context, write func(ctx context.Context, latest *fission.Package) error) error {
	// A Build that a host's own test has made has no attempt.
	if b.attempt == nil {
		return write(ctx, b.Package)
	}
	var pause backoff.Backoff
	for {
		err := b.builds.commit(ctx, b.Package.Name, b.attempt, write)
		if !apierrors.IsConflict(err) {
			return err
		}
		hasSlept := backoff.Sleep(ctx, pause.Next())
		if !hasSlept {
			return err
		}
	}
}

// PackageOptions configure a PackageWatcher. The zero value works.
type PackageOptions struct {
	// MaxBuilds is the number of slots, and so bounds the calls of Build at one time. The default
	// is 8.
	//
	// The namespace with the fewest builds gets the next free slot. One that has waited for a
	// minute preempts a build of a namespace that has two builds more than it has. If it has no
	// build at all, it may also preempt any build that has run for 10 minutes. That time doubles
	// each time the same build is preempted. A preempted build is "pending" again.
	MaxBuilds int
	// MaxBuildsPerNamespace bounds them for one tenant. The default is 2.
	MaxBuildsPerNamespace int
	// BuilderTimeout fails a build whose Environment exists, but has had no ready builder
	// for this long. The default is 15 minutes.
	BuilderTimeout time.Duration
	// BuildTimeout bounds the context of Build. The default is 1 hour.
	BuildTimeout time.Duration
	// Lifecycle configures the adapter when it is driven alone.
	Lifecycle lifecycle.Options
}

// A PackageWatcher takes each Package from "pending" through "running" to
// "succeeded" or "failed", once. A Package stays "pending" while it waits for its
// Environment, its builder or a slot, and becomes "none" if the user sets a deployment
// archive meanwhile or during the build. The watcher gives a Package with no status its
// first, and leaves alone one whose archive is of a sort that it does not know.
type PackageWatcher struct {
	*fission.Driver
	environments *EnvironmentWatcher
	host         PackageHost
	opts         PackageOptions
	slots        *slots
	packageSet   *informerset.Set[string]
	podSet       *informerset.Set[string]
	packages     *informerset.View[string, *fission.Package]
	pods         *informerset.View[string, *corev1.Pod]
}

// NewPackageWatcher returns a PackageWatcher with no namespaces. It shares the
// watch, the Cluster and the Settings of environments, but runs apart from it.
func NewPackageWatcher(
	environments *EnvironmentWatcher, host PackageHost, opts PackageOptions,
) (*PackageWatcher, error) {
	if environments == nil || host == nil {
		return nil, errors.New("buildermgr: the EnvironmentWatcher or the PackageHost is nil")
	}
	if min(opts.MaxBuilds, opts.MaxBuildsPerNamespace) < 0 || min(opts.BuilderTimeout, opts.BuildTimeout) < 0 {
		return nil, errors.New("buildermgr: a limit or a timeout in PackageOptions is negative")
	}
	opts.MaxBuilds = cmp.Or(opts.MaxBuilds, 8)
	opts.MaxBuildsPerNamespace = cmp.Or(opts.MaxBuildsPerNamespace, 2)
	opts.BuilderTimeout = cmp.Or(opts.BuilderTimeout, 15*time.Minute)
	opts.BuildTimeout = cmp.Or(opts.BuildTimeout, time.Hour)

	own := adapter.NewWatches(environments.cluster, nil)
	mapped := adapter.NewWatches(environments.cluster, environments.settings.BuilderNamespaceOf)
	w := &PackageWatcher{
		environments: environments,
		host:         host,
		opts:         opts,
		slots:        newSlots(opts.MaxBuilds, opts.MaxBuildsPerNamespace),
		packageSet:   own.Set,
		packages:     own.Packages(),
		podSet:       mapped.Set,
		pods:         mapped.Pods(selector),
	}
	err := errors.Join(own.Err(), mapped.Err())
	if err == nil {
		err = errors.Join(
			w.packages.AddIndex(byAwaitedEnvironment, awaitedEnvironment),
			adapter.IndexByLabel(w.pods, labelName),
		)
	}
	if err != nil {
		return nil, fmt.Errorf("buildermgr: %w", err)
	}
	w.Driver = fission.NewDriver("packages", w, opts.Lifecycle, environments.set, w.packageSet, w.podSet)
	return w, nil
}

// Packages returns the watch on Packages.
func (w *PackageWatcher) Packages() *informerset.View[string, *fission.Package] { return w.packages }

// Start implements lifecycle.Subscriber. It does not wait for the host.
func (w *PackageWatcher) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := adapter.Begin(ctx, scope, w.host, w.environments.set, w.packageSet, w.podSet); err != nil {
		return err
	}
	if err := w.MarkRunning(ctx, scope); err != nil {
		return err
	}
	b := newBuilds(w, scope)
	return errors.Join(
		adapter.Follow(ctx, scope, w.pods, b.onPod),
		adapter.Follow(ctx, scope, w.environments.environments, b.onEnvironment),
		adapter.Follow(ctx, scope, w.packages, b.onPackage),
	)
}
