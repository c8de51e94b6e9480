package buildermgr

import (
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
)

// An attempt is one request to build a package. It lasts until the watch shows its final status,
// so that the events for its own writes start no second build.
type attempt struct {
	uid   types.UID
	input fission.PackageSpec
	// archive is the deployment archive that the build may replace.
	archive atomic.Pointer[fission.Archive]
	// ownsArchive says that a change of the archive is the build's own.
	ownsArchive atomic.Bool

	// The other fields need no lock. builds.sync changes them, and never runs twice at once for a
	// package. Build.Commit reads them while builds.sync waits for the host's Build.

	// handledVersion is the resource version on which a status was written or the build began. It
	// is empty before that. A "pending" with any other version is a new request.
	handledVersion string
	// resetVersion is the "running" version on which resetToPending wrote "pending".
	resetVersion string
	// noBuilderSince is when the wait for a builder began, and is zero if there is no such wait.
	noBuilderSince time.Time
	// reservation is nil unless the attempt has a slot or waits for one.
	reservation *reservation
	// timeSlice is that of the next reservation. It doubles each time the build is preempted.
	timeSlice time.Duration
	// outcome is the final status, once that is known. isWritten says that the host has stored it.
	outcome   *fission.PackageStatus
	isWritten bool
}

func newAttempt(pkg *fission.Package) *attempt {
	a := &attempt{uid: pkg.UID, input: inputOf(pkg), timeSlice: firstTimeSlice}
	a.archive.Store(&pkg.Spec.Deployment)
	return a
}

// successor returns the attempt that takes a's place for the same package. If a's build has written
// an archive that the watch has yet to show, the successor expects that change.
func (a *attempt) successor(pkg *fission.Package) *attempt {
	next := newAttempt(pkg)
	isOwnArchiveUnseen := a.ownsArchive.Load() && !a.isWritten && pkg.Spec.Deployment == *a.archive.Load()
	next.ownsArchive.Store(isOwnArchiveUnseen)
	return next
}

// noteArchive accepts the one change of the archive that successor has told a to expect, so that
// the previous build's archive is not taken for a user's.
func (a *attempt) noteArchive(pkg *fission.Package) {
	expectsChange := a.outcome == nil && a.ownsArchive.Load()
	if expectsChange && pkg.Spec.Deployment != *a.archive.Load() {
		a.archive.Store(&pkg.Spec.Deployment)
		a.ownsArchive.Store(false)
	}
}

// isNewRequest reports whether pkg asks for another build than a, whatever its spec: it is another
// object, or has been set to "pending" again.
func (a *attempt) isNewRequest(pkg *fission.Package) bool {
	if a.uid != pkg.UID {
		return true
	}
	isOtherVersion := a.handledVersion != "" && a.handledVersion != pkg.ResourceVersion
	return isOtherVersion && pkg.Status.BuildStatus == fission.BuildPending
}

// hasUsersArchive reports whether the user has set a deployment archive since the request.
func (a *attempt) hasUsersArchive(pkg *fission.Package) bool {
	isNew := pkg.Spec.Deployment != *a.archive.Load() && isPresent(pkg.Spec.Deployment)
	return isNew && !a.ownsArchive.Load() && !hasBuildsArchive(pkg)
}

// stillBuilds reports whether pkg asks for nothing but the result of this attempt.
func (a *attempt) stillBuilds(pkg *fission.Package) bool {
	return isRequested(pkg) && !a.isNewRequest(pkg) && a.input == inputOf(pkg) && !a.hasUsersArchive(pkg)
}

// isRequested reports whether pkg's status asks for a build.
func isRequested(pkg *fission.Package) bool {
	return pkg.Status.BuildStatus == fission.BuildPending || pkg.Status.BuildStatus == fission.BuildRunning
}

// cancelledForArchive returns the status of a package whose user has set a deployment archive.
func cancelledForArchive() *fission.PackageStatus {
	return &fission.PackageStatus{
		BuildStatus: fission.BuildNone,
		BuildLog:    "The build was cancelled, so as not to overwrite a deployment archive that may be newer.",
	}
}

func failed(log string) *fission.PackageStatus {
	return &fission.PackageStatus{BuildStatus: fission.BuildFailed, BuildLog: log}
}
