package buildermgr

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// environmentGrace allows for a Package that arrives before the Environment
// that was created with it.
const environmentGrace = 10 * time.Second

// builds are those of one run of one namespace. Its maps are by package name.
type builds struct {
	watcher   *PackageWatcher
	namespace string
	stopping  <-chan struct{} // the scope's
	queue     *kit.Queue[string, string]
	slots     *semaphore.Weighted
	// An attempt lasts until the cache shows its end, so that the echoes of its
	// own writes start no second build.
	attempts adapter.Map[*attempt]
	waiting  adapter.Map[bool] // for an Environment or a builder
}

// An attempt is touched only by its package's task.
type attempt struct {
	uid     types.UID
	request string // the resource version that asked for it
	input   fission.PackageSpec
	began   time.Time
	outcome *fission.PackageStatus
	written bool
}

// covers reports whether pkg still stands for this attempt, and asks for no other.
func (a *attempt) covers(pkg *fission.Package) bool {
	return a.uid == pkg.UID && a.input == inputOf(pkg) && (pkg.Status.BuildStatus == fission.BuildRunning || a.request == pkg.ResourceVersion)
}

func newBuilds(w *PackageWatcher, scope *lifecycle.Scope[string]) *builds {
	b := &builds{watcher: w, namespace: scope.Key(), stopping: scope.Context().Done(), slots: semaphore.NewWeighted(int64(w.opts.MaxBuildsPerNamespace))}
	// The slots bound the builds; a bound here would queue status writes behind them.
	b.queue = kit.NewQueue(scope, "package", math.MaxInt, b.sync)
	return b
}

func (b *builds) onPackage(e informerset.Event[string, *fission.Package]) {
	if e.Type == informerset.Deleted || e.Old != nil && inputOf(e.Old) != inputOf(e.Object) {
		b.queue.Interrupt(e.Object.Name)
	}
	b.queue.Add(e.Object.Name)
}

func (b *builds) wakeWaiting() {
	for _, name := range b.waiting.Names() {
		b.queue.Add(name)
	}
}

func (b *builds) sync(ctx context.Context, name string) error {
	b.waiting.Delete(name)
	pkg, err := adapter.NilIfAbsent(b.watcher.packages.Get(b.namespace, name))
	if err != nil {
		return lifecycle.Permanent(err) // malformed, until its next event
	}
	if pkg == nil || isForeign(pkg) {
		b.attempts.Delete(name)
		return nil
	}
	switch pkg.Status.BuildStatus {
	case fission.BuildPending, fission.BuildRunning:
		return b.advance(ctx, pkg)
	case "":
		b.attempts.Delete(name)
		return b.watcher.host.SetBuildStatus(ctx, pkg, firstStatus(pkg))
	default:
		b.attempts.Delete(name)
		return nil
	}
}

func (b *builds) advance(ctx context.Context, pkg *fission.Package) error {
	host, pending := b.watcher.host, pkg.Status.BuildStatus == fission.BuildPending
	a := b.attempts.Get(pkg.Name)
	// "running" with no attempt was left by an earlier run.
	if a == nil || !a.covers(pkg) {
		b.attempts.Delete(pkg.Name) // first, because a write that fails may still land
		if pending {
			if err := host.SetBuildStatus(ctx, pkg, fission.PackageStatus{BuildStatus: fission.BuildRunning}); err != nil {
				return err
			}
		}
		a = &attempt{uid: pkg.UID, request: pkg.ResourceVersion, input: inputOf(pkg), began: time.Now()}
		b.attempts.Set(pkg.Name, a)
	}
	if a.outcome == nil {
		a.outcome = b.build(ctx, pkg, a)
		if a.outcome != nil {
			b.queue.Add(pkg.Name) // to write it on the latest version, unless that asks for a new build
		}
		return nil
	}
	if a.written {
		return nil
	}
	err := host.SetBuildStatus(ctx, pkg, *a.outcome)
	a.written = err == nil
	return err
}

// build returns nil if it must wait for a builder, or was cancelled.
func (b *builds) build(ctx context.Context, pkg *fission.Package, a *attempt) *fission.PackageStatus {
	b.waiting.Set(pkg.Name, true) // before looking, so that no event falls between
	if _, obstacle, patience := b.prepare(pkg); obstacle != "" {
		if left := patience - time.Since(a.began); left > 0 {
			b.queue.AddAfter(pkg.Name, left)
			return nil
		}
		return failed(obstacle)
	}
	b.waiting.Delete(pkg.Name)
	for _, slots := range []*semaphore.Weighted{b.slots, b.watcher.slots} {
		if slots.Acquire(ctx, 1) != nil {
			return nil
		}
		defer slots.Release(1)
	}
	// A stop cancels the builds one by one, so another may free its slot before ctx ends.
	if signals.IsClosed(b.stopping) {
		return nil
	}
	// The wait for a slot may have been long.
	if latest, err := b.watcher.packages.Get(b.namespace, pkg.Name); err == nil && a.covers(latest) {
		if job, obstacle, _ := b.prepare(latest); obstacle == "" {
			return b.run(ctx, job)
		}
	}
	a.began = time.Now()
	b.queue.Add(pkg.Name)
	return nil
}

// prepare says what is in the way of a build, and how long that may last.
func (b *builds) prepare(pkg *fission.Package) (job Build, obstacle string, patience time.Duration) {
	w, ref := b.watcher, pkg.Spec.Environment
	if !adapter.IsLocal(ref, b.namespace) {
		return job, fmt.Sprintf("environment %s/%s is in another namespace", ref.Namespace, ref.Name), 0
	}
	env, err := w.environments.environments.Get(b.namespace, ref.Name)
	if err != nil {
		return job, err.Error(), environmentGrace
	}
	if !wantsBuilder(env) {
		return job, fmt.Sprintf("environment %s has no builder", env.Name), environmentGrace
	}
	job = Build{Package: pkg, Builder: w.environments.builderFor(env)}
	selector := labels.SelectorFromSet(job.Builder.Labels())
	pods, _ := w.pods.List(job.Builder.Namespace) // fails only once the watch has stopped
	for _, job.Pod = range pods {
		if selector.Matches(labels.Set(job.Pod.Labels)) && adapter.IsReady(job.Pod) {
			return job, "", 0
		}
	}
	return job, fmt.Sprintf("builder %s was not ready within %v", job.Builder.Name, w.opts.BuilderTimeout), w.opts.BuilderTimeout
}

func (b *builds) run(ctx context.Context, job Build) *fission.PackageStatus {
	var log string
	err := panics.Catch(func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, b.watcher.opts.BuildTimeout)
		defer cancel()
		log, err = b.watcher.host.Build(ctx, job)
		return err
	})
	switch {
	case ctx.Err() != nil:
		return nil
	case err != nil:
		return failed(strings.TrimSpace(strings.TrimSpace(log) + "\n" + err.Error()))
	}
	return &fission.PackageStatus{BuildStatus: fission.BuildSucceeded, BuildLog: log}
}

func failed(log string) *fission.PackageStatus {
	return &fission.PackageStatus{BuildStatus: fission.BuildFailed, BuildLog: log}
}
