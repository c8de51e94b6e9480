package buildermgr

import (
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
)

// An attempt is one request to build a package. It lasts until the watch shows its end,
// so that the echoes of its own writes start no second build.
type attempt struct {
	uid   types.UID
	input fission.PackageSpec
	// archive is the deployment archive that the build may replace.
	archive atomic.Pointer[fission.Archive]
	// ownsArchive says that a change of the archive is the build's own.
	ownsArchive atomic.Bool

	// Only the package's task touches the rest, and Commit while that waits for Build.

	// answered is the version on which a status was written or the build began. It is empty
	// before that, and a "pending" with any other version is a new request.
	answered string
	// resetOn is the "running" version on which "pending" was written.
	resetOn        string
	noBuilderSince time.Time
	ticket         *ticket
	quantum        time.Duration
	outcome        *fission.PackageStatus
	isWritten      bool
}

func newAttempt(pkg *fission.Package) *attempt {
	a := &attempt{uid: pkg.UID, input: inputOf(pkg), quantum: firstQuantum}
	a.archive.Store(&pkg.Spec.Deployment)
	return a
}

// succeed returns the attempt that takes a's place for the same package.
func (a *attempt) succeed(pkg *fission.Package) *attempt {
	next := newAttempt(pkg)
	isOwnArchiveUnseen := a.ownsArchive.Load() && !a.isWritten && pkg.Spec.Deployment == *a.archive.Load()
	next.ownsArchive.Store(isOwnArchiveUnseen)
	return next
}

// noteArchive lets an attempt that waits take one new archive for that of the build before it.
func (a *attempt) noteArchive(pkg *fission.Package) {
	if a.outcome == nil && a.ownsArchive.Load() && pkg.Spec.Deployment != *a.archive.Load() {
		a.archive.Store(&pkg.Spec.Deployment)
		a.ownsArchive.Store(false)
	}
}

// isAskedAgain reports whether pkg is a new request, whatever its spec.
func (a *attempt) isAskedAgain(pkg *fission.Package) bool {
	isPending := pkg.Status.BuildStatus == fission.BuildPending
	return a.uid != pkg.UID || isPending && a.answered != "" && a.answered != pkg.ResourceVersion
}

// hasUsersArchive reports whether the user has set a deployment archive since the request.
func (a *attempt) hasUsersArchive(pkg *fission.Package) bool {
	isNew := pkg.Spec.Deployment != *a.archive.Load() && isPresent(pkg.Spec.Deployment)
	return isNew && !a.ownsArchive.Load() && !hasBuildsArchive(pkg)
}

// stillBuilds reports whether pkg asks for nothing but the result of this attempt.
func (a *attempt) stillBuilds(pkg *fission.Package) bool {
	return isRequested(pkg) && !a.isAskedAgain(pkg) && a.input == inputOf(pkg) && !a.hasUsersArchive(pkg)
}

func isRequested(pkg *fission.Package) bool {
	return pkg.Status.BuildStatus == fission.BuildPending || pkg.Status.BuildStatus == fission.BuildRunning
}

func keptArchive() *fission.PackageStatus {
	return &fission.PackageStatus{BuildStatus: fission.BuildNone, BuildLog: "The build was cancelled, so as not to overwrite a deployment archive that may be newer."}
}

func failed(log string) *fission.PackageStatus {
	return &fission.PackageStatus{BuildStatus: fission.BuildFailed, BuildLog: log}
}
