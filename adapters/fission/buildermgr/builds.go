package buildermgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const byAwaitedEnvironment = "tenure/awaited-environment"

func awaitedEnvironment(pkg *fission.Package) []string {
	if !isRequested(pkg) {
		return nil
	}
	return []string{pkg.Spec.Environment.Name}
}

// builds are those of one run of one namespace. A package that waits has no goroutine.
type builds struct {
	watcher   *PackageWatcher
	scope     *lifecycle.Scope[string]
	namespace string
	queue     *kit.Queue[string, string]
	attempts  adapter.Map[*attempt] // It is by package name.
	line      line
	// reminder has one item, which is due while a package waits for its turn.
	reminder *kit.Queue[string, string]
}

const reminderTask = "turn"

func newBuilds(w *PackageWatcher, scope *lifecycle.Scope[string]) *builds {
	b := &builds{watcher: w, scope: scope, namespace: scope.Key()}
	// The builds hold workers, and writes of a status must not wait behind them.
	b.queue = kit.NewQueue(scope, "package", w.opts.MaxBuildsPerNamespace+adapter.Workers, b.sync)
	b.reminder = kit.NewQueue(scope, "wait for a", 1, b.askForTurn)
	scope.Defer(func(context.Context) error {
		w.turns.close(&b.line)
		return nil
	})
	return b
}

func (b *builds) onPackage(e informerset.Event[string, *fission.Package]) {
	if a := b.attempts.Get(e.Object.Name); a != nil && callsOff(e, a) {
		b.queue.Interrupt(e.Object.Name)
	}
	b.queue.Add(e.Object.Name)
}

// callsOff reports whether e makes a's build pointless. A request for another build of the
// same spec does not, because that follows it.
func callsOff(e informerset.Event[string, *fission.Package], a *attempt) bool {
	pkg := e.Object
	if e.Type == informerset.Deleted || pkg.Status.BuildStatus == fission.BuildNone {
		return true
	}
	if e.Old == nil || pkg.Status.BuildStatus == fission.BuildSucceeded {
		return false
	}
	hasNewArchive := e.Old.Spec.Deployment != pkg.Spec.Deployment && a.hasUsersArchive(pkg)
	return hasNewArchive || inputOf(e.Old) != inputOf(pkg)
}

func (b *builds) onEnvironment(e informerset.Event[string, *fission.Environment]) {
	b.wake(e.Object.Name)
}

func (b *builds) onPod(e informerset.Event[string, *corev1.Pod]) {
	wasReady := e.Old != nil && adapter.IsReady(e.Old) && maps.Equal(e.Old.Labels, e.Object.Labels)
	if e.Type != informerset.Deleted && adapter.IsReady(e.Object) && !wasReady {
		b.wake(e.Object.Labels[labelName])
	}
}

func (b *builds) wake(environment string) {
	// The lookup fails only once the watch has stopped.
	packages, _ := b.watcher.packages.ByIndex(b.namespace, byAwaitedEnvironment, environment)
	for _, pkg := range packages {
		b.queue.Add(pkg.Name)
	}
}

func (b *builds) sync(ctx context.Context, name string) error {
	pkg, err := adapter.NilIfAbsent(b.watcher.packages.Get(b.namespace, name))
	isOurs := pkg != nil && !isForeign(pkg)
	if isOurs && isRequested(pkg) {
		return b.advance(ctx, pkg, b.attemptFor(pkg))
	}
	b.forget(name)
	if isOurs && pkg.Status.BuildStatus == "" {
		return b.setStatus(ctx, pkg, firstStatus(pkg))
	}
	return lifecycle.Permanent(err) // A malformed package stays so until its next event.
}

func (b *builds) forget(name string) {
	if a := b.attempts.Get(name); a != nil {
		b.giveUpTurn(a)
		b.attempts.Delete(name)
	}
}

func (b *builds) giveUpTurn(a *attempt) (wasRevoked bool) {
	if a.ticket != nil {
		wasRevoked = b.watcher.turns.release(a.ticket)
		a.ticket = nil
	}
	return wasRevoked
}

// attemptFor returns the attempt that pkg stands for. "running" without one was left by an
// earlier run.
func (b *builds) attemptFor(pkg *fission.Package) *attempt {
	a := b.attempts.Get(pkg.Name)
	if a == nil || a.uid != pkg.UID {
		a = newAttempt(pkg)
		if mayHaveNewerArchive(pkg) {
			a.outcome = keptArchive()
		}
		return b.replaceAttempt(pkg.Name, a)
	}
	a.noteArchive(pkg)
	switch {
	case a.isAskedAgain(pkg):
		return b.replaceAttempt(pkg.Name, a.succeed(pkg))
	case a.hasUsersArchive(pkg) && !a.isWritten:
		b.giveUpTurn(a)
		a.outcome = keptArchive()
	case a.input != inputOf(pkg):
		return b.replaceAttempt(pkg.Name, a.succeed(pkg))
	}
	return a
}

func (b *builds) replaceAttempt(name string, next *attempt) *attempt {
	b.forget(name)
	b.attempts.Set(name, next)
	return next
}

func (b *builds) advance(ctx context.Context, pkg *fission.Package, a *attempt) error {
	if a.outcome == nil {
		return b.try(ctx, pkg, a)
	}
	if a.isWritten {
		return nil
	}
	err := b.answer(ctx, pkg, a, *a.outcome)
	a.isWritten = err == nil
	return err
}

func (b *builds) setStatus(ctx context.Context, pkg *fission.Package, status fission.PackageStatus) error {
	defer adapter.ReportIfLong(b.scope, "package "+pkg.Name)()
	return b.watcher.host.SetBuildStatus(ctx, pkg, status)
}

func (b *builds) answer(ctx context.Context, pkg *fission.Package, a *attempt, status fission.PackageStatus) error {
	if err := b.setStatus(ctx, pkg, status); err != nil {
		return err
	}
	a.answered = cmp.Or(a.answered, pkg.ResourceVersion)
	return nil
}

// try builds pkg if it can, and otherwise arranges to be called again.
func (b *builds) try(ctx context.Context, pkg *fission.Package, a *attempt) error {
	job, obstacle := b.prepare(pkg, a)
	if obstacle != nil || job.Pod == nil {
		b.giveUpTurn(a)
		if a.outcome != nil {
			return b.advance(ctx, pkg, a)
		}
		if err := b.showPending(ctx, pkg, a); err != nil {
			return err
		}
		return lifecycle.Permanent(obstacle) // The event that ends the wait queues pkg again.
	}
	if a.ticket == nil {
		a.ticket = b.watcher.turns.take(&b.line, a.quantum, func() { b.queue.Add(pkg.Name) })
	}
	turn, cancel := context.WithCancel(ctx)
	defer cancel()
	if !b.watcher.turns.begin(a.ticket, cancel) {
		b.reminder.AddAfter(reminderTask, patience)
		return b.showPending(ctx, pkg, a)
	}
	return b.build(turn, job, a)
}

// showPending takes back a "running" that was left by an earlier run, or by a lost turn.
func (b *builds) showPending(ctx context.Context, pkg *fission.Package, a *attempt) error {
	if pkg.Status.BuildStatus != fission.BuildRunning || a.resetOn == pkg.ResourceVersion {
		return nil
	}
	a.answered = ""
	if err := b.setStatus(ctx, pkg, fission.PackageStatus{BuildStatus: fission.BuildPending}); err != nil {
		return err
	}
	a.resetOn = pkg.ResourceVersion
	return nil
}

// prepare finds pkg's builder pod. If it finds none, it sets a's outcome if that will not
// change, and returns an obstacle if only the user can remove that.
func (b *builds) prepare(pkg *fission.Package, a *attempt) (job Build, obstacle error) {
	w, ref := b.watcher, pkg.Spec.Environment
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
		b.waitForBuilder(pkg.Name, a, fmt.Sprintf("builder %s was not ready within %v", builder.Name, w.opts.BuilderTimeout))
		return job, nil
	}
	a.noBuilderSince = time.Time{}
	return Build{Package: pkg, Builder: builder, Pod: pod, builds: b, attempt: a}, nil
}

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

// waitForBuilder fails the attempt with log once it has waited for BuilderTimeout.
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

// build uses a's turn, and gives it up. It leaves the outcome to be written on the
// package's latest version, because that may ask for something else by then.
func (b *builds) build(ctx context.Context, job Build, a *attempt) error {
	pkg := job.Package
	defer func() {
		if b.giveUpTurn(a) {
			a.quantum *= 2
			b.queue.Add(pkg.Name)
		}
	}()
	b.reminder.Add(reminderTask) // This ends a report of the wait.
	// The watch may have yet to show that "running" was taken back.
	if pkg.Status.BuildStatus == fission.BuildPending || a.resetOn == pkg.ResourceVersion {
		if err := b.answer(ctx, pkg, a, fission.PackageStatus{BuildStatus: fission.BuildRunning}); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	a.answered = cmp.Or(a.answered, pkg.ResourceVersion) // A build that resumes has written nothing.
	a.archive.Store(&pkg.Spec.Deployment)
	a.ownsArchive.Store(false)
	var log string
	err := panics.Catch(func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, b.watcher.opts.BuildTimeout)
		defer cancel()
		log, err = b.watcher.host.Build(ctx, job)
		return err
	})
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

// commit is one try of Build.Commit.
func (b *builds) commit(ctx context.Context, name string, a *attempt, write func(context.Context, *fission.Package) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	latest, err := b.watcher.packages.Get(b.namespace, name)
	if err != nil || !a.stillBuilds(latest) {
		return ErrSuperseded
	}
	a.ownsArchive.Store(true)
	err = write(ctx, latest)
	a.ownsArchive.Store(err == nil)
	return err
}

func (b *builds) askForTurn(context.Context, string) error {
	isWaiting, isStarved := b.watcher.turns.makeRoom(&b.line)
	if isWaiting {
		b.reminder.AddAfter(reminderTask, patience)
	}
	if isStarved {
		return lifecycle.Permanent(errors.New("a build has waited for over a minute, because as many run as may"))
	}
	return nil
}
