package buildermgr

import (
	"cmp"
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// byAwaitedEnvironment indexes the packages that ask for a build by the name of their Environment.
const byAwaitedEnvironment = "tenure/awaited-environment"

func awaitedEnvironment(pkg *fission.Package) []string {
	if !isRequested(pkg) {
		return nil
	}
	return []string{pkg.Spec.Environment.Name}
}

// builds runs the builds of one run of one namespace. A package that waits has no goroutine.
type builds struct {
	watcher   *PackageWatcher
	scope     *lifecycle.Scope[string]
	namespace string
	// queue calls sync for each package that may have work.
	queue *kit.Queue[string, string]
	// attempts holds the attempt of each package that asks for a build, by the package's name.
	attempts  adapter.Map[*attempt]
	slotQueue slotQueue
	// slotCheck has one item, slotCheckTask, which is due each minute while a package waits for a slot.
	slotCheck *kit.Queue[string, string]
}

// Status joins these two into the topic "wait for a turn".
const (
	slotCheckKind = "wait for a"
	slotCheckTask = "turn"
)

func newBuilds(w *PackageWatcher, scope *lifecycle.Scope[string]) *builds {
	b := &builds{watcher: w, scope: scope, namespace: scope.Key()}
	// Each build holds a worker, so the queue has more workers than builds. Writes of a status then
	// never wait behind the builds.
	b.queue = kit.NewQueue(scope, "package", w.opts.MaxBuildsPerNamespace+adapter.Workers, b.sync)
	b.slotCheck = kit.NewQueue(scope, slotCheckKind, 1, b.checkSlotWait)
	scope.Defer(func(context.Context) error {
		w.slots.close(&b.slotQueue)
		return nil
	})
	return b
}

func (b *builds) onPackage(e informerset.Event[string, *fission.Package]) {
	if a := b.attempts.Get(e.Object.Name); a != nil && cancelsBuild(e, a) {
		b.queue.Interrupt(e.Object.Name)
	}
	b.queue.Add(e.Object.Name)
}

// cancelsBuild reports whether e makes a's build pointless. A request for another build of the same
// spec does not, because that build follows a's.
func cancelsBuild(e informerset.Event[string, *fission.Package], a *attempt) bool {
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
	b.queuePackagesOf(e.Object.Name)
}

// onPod queues the packages that wait for a builder when its pod becomes ready.
func (b *builds) onPod(e informerset.Event[string, *corev1.Pod]) {
	wasReady := e.Old != nil && adapter.IsReady(e.Old) && maps.Equal(e.Old.Labels, e.Object.Labels)
	if e.Type != informerset.Deleted && adapter.IsReady(e.Object) && !wasReady {
		b.queuePackagesOf(e.Object.Labels[labelName])
	}
}

// queuePackagesOf queues the packages that ask for a build in the named Environment.
func (b *builds) queuePackagesOf(environment string) {
	// The lookup fails only once the watch has stopped.
	packages, _ := b.watcher.packages.ByIndex(b.namespace, byAwaitedEnvironment, environment)
	for _, pkg := range packages {
		b.queue.Add(pkg.Name)
	}
}

// sync is the queue's handler. It takes the next step for one package, and blocks while that is built.
func (b *builds) sync(ctx context.Context, name string) error {
	pkg, err := adapter.NilIfAbsent(b.watcher.packages.Get(b.namespace, name))
	isManaged := pkg != nil && !hasUnknownArchive(pkg)
	if isManaged && isRequested(pkg) {
		return b.advance(ctx, pkg, b.attemptFor(pkg))
	}
	b.forget(name)
	if isManaged && pkg.Status.BuildStatus == "" {
		return b.setStatus(ctx, pkg, firstStatus(pkg))
	}
	// A malformed package stays so until its next event, so a retry would not help.
	return lifecycle.Permanent(err)
}

// forget drops the named package's attempt, if it has one, and frees its slot.
func (b *builds) forget(name string) {
	if a := b.attempts.Get(name); a != nil {
		b.releaseSlot(a)
		b.attempts.Delete(name)
	}
}

// releaseSlot gives up a's slot or its wait for one, and reports whether it had been preempted.
func (b *builds) releaseSlot(a *attempt) (wasPreempted bool) {
	if a.reservation != nil {
		wasPreempted = b.watcher.slots.release(a.reservation)
		a.reservation = nil
	}
	return wasPreempted
}

// attemptFor returns the attempt for pkg as it is now, which is a new one if the request or the
// input has changed. A package that is "running" without an attempt was left so by an earlier run.
func (b *builds) attemptFor(pkg *fission.Package) *attempt {
	a := b.attempts.Get(pkg.Name)
	if a == nil || a.uid != pkg.UID {
		a = newAttempt(pkg)
		if mayHaveNewerArchive(pkg) {
			a.outcome = cancelledForArchive()
		}
		return b.replaceAttempt(pkg.Name, a)
	}
	a.noteArchive(pkg)
	switch {
	case a.isNewRequest(pkg):
		return b.replaceAttempt(pkg.Name, a.successor(pkg))
	case a.hasUsersArchive(pkg) && !a.isWritten:
		b.releaseSlot(a)
		a.outcome = cancelledForArchive()
	case a.input != inputOf(pkg):
		return b.replaceAttempt(pkg.Name, a.successor(pkg))
	}
	return a
}

func (b *builds) replaceAttempt(name string, next *attempt) *attempt {
	b.forget(name)
	b.attempts.Set(name, next)
	return next
}

// advance builds pkg if a has no outcome yet, and otherwise writes that outcome, once.
func (b *builds) advance(ctx context.Context, pkg *fission.Package, a *attempt) error {
	if a.outcome == nil {
		return b.tryBuild(ctx, pkg, a)
	}
	if a.isWritten {
		return nil
	}
	err := b.setStatusOfAttempt(ctx, pkg, a, *a.outcome)
	a.isWritten = err == nil
	return err
}

// setStatus has the host write pkg's status.
func (b *builds) setStatus(ctx context.Context, pkg *fission.Package, status fission.PackageStatus) error {
	returned := adapter.ReportIfLong(b.scope, "package "+pkg.Name)
	defer returned()
	return b.watcher.host.SetBuildStatus(ctx, pkg, status)
}

// setStatusOfAttempt is setStatus, and also records which version of pkg a has handled.
func (b *builds) setStatusOfAttempt(
	ctx context.Context, pkg *fission.Package, a *attempt, status fission.PackageStatus,
) error {
	if err := b.setStatus(ctx, pkg, status); err != nil {
		return err
	}
	a.handledVersion = cmp.Or(a.handledVersion, pkg.ResourceVersion)
	return nil
}
