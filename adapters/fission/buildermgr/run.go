package buildermgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
)

// tryBuild builds pkg if it has a ready builder and a slot. Otherwise it arranges for pkg to be
// queued again when it may have them.
func (b *builds) tryBuild(ctx context.Context, pkg *fission.Package, a *attempt) error {
	job, blocker := b.prepare(pkg, a)
	if blocker != nil || job.Pod == nil {
		b.releaseSlot(a)
		if a.outcome != nil {
			return b.advance(ctx, pkg, a)
		}
		if err := b.resetToPending(ctx, pkg, a); err != nil {
			return err
		}
		// No retry is needed, because the event that ends the wait queues pkg again.
		return lifecycle.Permanent(blocker)
	}
	if a.reservation == nil {
		a.reservation = b.watcher.slots.reserve(&b.slotQueue, a.timeSlice, func() { b.queue.Add(pkg.Name) })
	}
	buildCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	hasSlot := b.watcher.slots.begin(a.reservation, cancel)
	if !hasSlot {
		b.slotCheck.AddAfter(slotCheckTask, preemptAfter)
		return b.resetToPending(ctx, pkg, a)
	}
	return b.build(buildCtx, job, a)
}

// resetToPending takes back a "running" that an earlier run or a preempted build has left, because
// the package has to wait.
func (b *builds) resetToPending(ctx context.Context, pkg *fission.Package, a *attempt) error {
	if pkg.Status.BuildStatus != fission.BuildRunning || a.resetVersion == pkg.ResourceVersion {
		return nil
	}
	a.handledVersion = ""
	if err := b.setStatus(ctx, pkg, fission.PackageStatus{BuildStatus: fission.BuildPending}); err != nil {
		return err
	}
	a.resetVersion = pkg.ResourceVersion
	return nil
}

// prepare returns the Build for pkg, whose Pod is nil if no builder is ready. If none ever will be,
// or the wait for one has timed out, prepare sets a's outcome. blocker says what the user must
// change before the build can begin, if anything.
func (b *builds) prepare(pkg *fission.Package, a *attempt) (job Build, blocker error) {
	w := b.watcher
	ref := pkg.Spec.Environment
	if !adapter.IsLocal(ref, b.namespace) {
		a.outcome = failed(fmt.Sprintf("environment %s/%s is in another namespace", ref.Namespace, ref.Name))
		return job, nil
	}
	if ref.Name == "" {
		a.outcome = failed("the package names no environment")
		return job, nil
	}
	env, err := w.environments.environments.Get(b.namespace, ref.Name)
	if err != nil {
		a.noBuilderSince = time.Time{}
		return job, fmt.Errorf("its build waits: %w", err)
	}
	if !desiresBuilder(env) {
		why := fmt.Sprintf("environment %s has no builder", env.Name)
		b.waitForBuilder(pkg.Name, a, why)
		return job, errors.New("its build waits: " + why)
	}
	builder := w.environments.builderFor(env)
	pod := b.readyPodOf(builder)
	if pod == nil {
		why := fmt.Sprintf("builder %s was not ready within %v", builder.Name, w.opts.BuilderTimeout)
		b.waitForBuilder(pkg.Name, a, why)
		return job, nil
	}
	a.noBuilderSince = time.Time{}
	return Build{Package: pkg, Builder: builder, Pod: pod, builds: b, attempt: a}, nil
}

// readyPodOf returns one of builder's pods that is ready, or nil.
func (b *builds) readyPodOf(builder Builder) *corev1.Pod {
	selector := labels.SelectorFromSet(builder.Labels())
	// The lookup fails only once the watch has stopped.
	pods, _ := b.watcher.pods.ByIndex(builder.Namespace, labelName, builder.Environment.Name)
	for _, pod := range pods {
		if selector.Matches(labels.Set(pod.Labels)) && adapter.IsReady(pod) {
			return pod
		}
	}
	return nil
}

// waitForBuilder queues the named package again for the end of its BuilderTimeout. Once that has
// passed, it fails the attempt with log.
func (b *builds) waitForBuilder(name string, a *attempt, log string) {
	if a.noBuilderSince.IsZero() {
		a.noBuilderSince = time.Now()
	}
	if left := b.watcher.opts.BuilderTimeout - time.Since(a.noBuilderSince); left > 0 {
		b.queue.AddAfter(name, left)
		return
	}
	a.outcome = failed(log)
}

// build calls the host's Build in a's slot, and then frees the slot. It only records the outcome
// and queues the package, because the latest version may ask for something else by then.
func (b *builds) build(ctx context.Context, job Build, a *attempt) error {
	pkg := job.Package
	defer func() {
		wasPreempted := b.releaseSlot(a)
		if wasPreempted {
			a.timeSlice *= 2
			b.queue.Add(pkg.Name)
		}
	}()
	// A check now clears the report of a long wait from status.
	b.slotCheck.Add(slotCheckTask)
	// The watch may have yet to show the "pending" that resetToPending wrote.
	isPending := pkg.Status.BuildStatus == fission.BuildPending || a.resetVersion == pkg.ResourceVersion
	if isPending {
		running := fission.PackageStatus{BuildStatus: fission.BuildRunning}
		if err := b.setStatusOfAttempt(ctx, pkg, a, running); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	// A build that resumes an earlier run's "running" has written no status, so it has no version yet.
	a.handledVersion = cmp.Or(a.handledVersion, pkg.ResourceVersion)
	a.archive.Store(&pkg.Spec.Deployment)
	a.ownsArchive.Store(false)
	var log string
	err := panics.Catch(func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, b.watcher.opts.BuildTimeout)
		defer cancel()
		log, err = b.watcher.host.Build(ctx, job)
		return err
	})
	// A build that fails because it was cancelled or superseded has no outcome. The next sync decides
	// what follows.
	switch {
	case err == nil:
		a.ownsArchive.Store(true)
		a.outcome = &fission.PackageStatus{BuildStatus: fission.BuildSucceeded, BuildLog: log}
	case ctx.Err() == nil && !errors.Is(err, ErrSuperseded):
		a.outcome = failed(strings.TrimSpace(strings.TrimSpace(log) + "\n" + err.Error()))
	}
	b.queue.Add(pkg.Name)
	return nil
}

// commit calls write once for Build.Commit, if the package's latest version still asks for a's
// build.
func (b *builds) commit(
	ctx context.Context, name string, a *attempt, write func(context.Context, *fission.Package) error,
) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	latest, err := b.watcher.packages.Get(b.namespace, name)
	if err != nil || !a.stillBuilds(latest) {
		return ErrSuperseded
	}
	// The watch may show the new archive before write returns, so it is marked as the build's first.
	a.ownsArchive.Store(true)
	err = write(ctx, latest)
	a.ownsArchive.Store(err == nil)
	return err
}

// checkSlotWait is the handler of slotCheck. It may preempt another namespace's build, and reports
// in status if this namespace has waited for long with no build running.
func (b *builds) checkSlotWait(context.Context, string) error {
	isWaiting, isStarved := b.watcher.slots.preemptFor(&b.slotQueue)
	if isWaiting {
		b.slotCheck.AddAfter(slotCheckTask, preemptAfter)
	}
	if isStarved {
		return lifecycle.Permanent(errors.New("a build has waited for over a minute, because as many run as may"))
	}
	return nil
}
