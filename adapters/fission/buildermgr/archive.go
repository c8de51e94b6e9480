package buildermgr

import (
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/adapters/fission"
)

// inputOf returns the part of pkg's spec that a build depends on. That is all but the deployment
// archive, which the build itself writes.
func inputOf(pkg *fission.Package) fission.PackageSpec {
	input := pkg.Spec
	input.Deployment = fission.Archive{}
	return input
}

func isPresent(a fission.Archive) bool { return a.Literal != "" || a.URL != "" }

// writersOf returns the entries of managedFields that own one of the fields below path.
func writersOf(pkg *fission.Package, path []string, fields ...string) (writers []metav1.ManagedFieldsEntry) {
	for _, entry := range pkg.ManagedFields {
		owned := fieldsOf(entry)
		isOwned := func(field string) bool {
			_, isFound, _ := unstructured.NestedFieldNoCopy(owned.Object, append(path, field)...)
			return isFound
		}
		if entry.Time != nil && slices.ContainsFunc(fields, isOwned) {
			writers = append(writers, entry)
		}
	}
	return writers
}

// fieldsOf returns the fields that entry owns, or none if they cannot be read.
func fieldsOf(entry metav1.ManagedFieldsEntry) (owned unstructured.Unstructured) {
	if text, err := json.Marshal(entry.FieldsV1); err == nil {
		_ = json.Unmarshal(text, &owned.Object)
	}
	return owned
}

// otherWritersOf returns the writers of pkg's deployment archive, except for the writer of its
// build status. It also returns when that status was written. isKnown is false unless managedFields
// names a writer for both the archive and the status.
func otherWritersOf(pkg *fission.Package) (others []metav1.ManagedFieldsEntry, statusTime time.Time, isKnown bool) {
	archive := writersOf(pkg, []string{"f:spec", "f:deployment"}, "f:url", "f:literal")
	status := writersOf(pkg, []string{"f:status"}, "f:buildstatus")
	if len(archive) == 0 || len(status) == 0 {
		return nil, statusTime, false
	}
	wroteStatus := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == status[0].Manager }
	return slices.DeleteFunc(archive, wroteStatus), status[0].Time.Time, true
}

// hasBuildsArchive reports whether pkg is "running", and only the writer of that status has written
// its deployment archive. The archive is then the build's, and not a user's.
func hasBuildsArchive(pkg *fission.Package) bool {
	others, _, isKnown := otherWritersOf(pkg)
	return pkg.Status.BuildStatus == fission.BuildRunning && isKnown && len(others) == 0
}

// mayHaveNewerArchive reports whether a writer of pkg's deployment archive has changed pkg since
// its status was written. For an edit that no run has seen, managedFields is the only evidence.
//
// Its times count whole seconds. An edit in the same second as the status "running" counts as
// newer, because a cancelled build can be requested again, and an overwritten archive is lost. An
// edit in the same second as "pending" counts as part of that request.
func mayHaveNewerArchive(pkg *fission.Package) bool {
	others, statusTime, _ := otherWritersOf(pkg)
	isRunning := pkg.Status.BuildStatus == fission.BuildRunning
	return slices.ContainsFunc(others, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Time.Time.Equal(statusTime) {
			return isRunning
		}
		return entry.Time.After(statusTime)
	})
}

// firstStatus returns the status that Fission gives a package that has none.
func firstStatus(pkg *fission.Package) fission.PackageStatus {
	switch {
	case isPresent(pkg.Spec.Deployment):
		return fission.PackageStatus{BuildStatus: fission.BuildNone}
	case isPresent(pkg.Spec.Source):
		return fission.PackageStatus{BuildStatus: fission.BuildPending}
	}
	return *failed("the package has neither a source nor a deployment archive")
}

// hasUnknownArchive reports whether pkg's status depends on a sort of archive that a later
// Fission has added, such as an OCI image. The watcher leaves such a package alone.
func hasUnknownArchive(pkg *fission.Package) bool {
	if isUnknown(pkg, "source", pkg.Spec.Source) {
		return true
	}
	// A package with a source and a status is built from that source, whatever its deployment archive.
	isBuiltFromSource := isPresent(pkg.Spec.Source) && pkg.Status.BuildStatus != ""
	return !isBuiltFromSource && isUnknown(pkg, "deployment", pkg.Spec.Deployment)
}

// isUnknown reports whether a, the archive in the named field of pkg's spec, has no literal and no
// URL, but has a type or a field that the adapter does not know.
func isUnknown(pkg *fission.Package, field string, a fission.Archive) bool {
	if isPresent(a) {
		return false
	}
	if !slices.Contains([]string{"", "literal", "url"}, a.Type) {
		return true
	}
	if pkg.Original == nil {
		return false
	}
	// The conversion has succeeded before, when the package was watched.
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(pkg.Original)
	archive, _, _ := unstructured.NestedMap(content, "spec", field)
	for name, value := range archive {
		if value != nil && !slices.Contains([]string{"type", "literal", "url", "checksum"}, name) {
			return true
		}
	}
	return false
}
