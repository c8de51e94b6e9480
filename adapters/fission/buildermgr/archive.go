package buildermgr

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/adapters/fission"
)

// inputOf is what a build depends on. The build itself writes the rest.
func inputOf(pkg *fission.Package) fission.PackageSpec {
	input := pkg.Spec
	input.Deployment = fission.Archive{}
	return input
}

func isPresent(a fission.Archive) bool { return a.Literal != "" || a.URL != "" }

// writerOf returns the entry of managedFields that owns one of the fields below path, or nil.
func writerOf(pkg *fission.Package, path []string, fields ...string) *metav1.ManagedFieldsEntry {
	for i, entry := range pkg.ManagedFields {
		owned := fieldsOf(entry)
		for _, field := range fields {
			if _, isOwned, _ := unstructured.NestedFieldNoCopy(owned.Object, append(path, field)...); isOwned && entry.Time != nil {
				return &pkg.ManagedFields[i]
			}
		}
	}
	return nil
}

// fieldsOf returns none for an entry that cannot be read.
func fieldsOf(entry metav1.ManagedFieldsEntry) (owned unstructured.Unstructured) {
	if text, err := json.Marshal(entry.FieldsV1); err == nil {
		_ = json.Unmarshal(text, &owned.Object)
	}
	return owned
}

// writersOf returns who last wrote pkg's deployment archive and its build status. Both
// are nil unless the server says so of both.
func writersOf(pkg *fission.Package) (archive, status *metav1.ManagedFieldsEntry) {
	archive = writerOf(pkg, []string{"f:spec", "f:deployment"}, "f:url", "f:literal")
	status = writerOf(pkg, []string{"f:status"}, "f:buildstatus")
	if archive == nil || status == nil {
		return nil, nil
	}
	return archive, status
}

// hasBuildsArchive reports whether whoever runs pkg's build has written its deployment archive.
func hasBuildsArchive(pkg *fission.Package) bool {
	archive, status := writersOf(pkg)
	return pkg.Status.BuildStatus == fission.BuildRunning && archive != nil && archive.Manager == status.Manager
}

// gotArchiveSinceRunning reports whether someone else has written pkg's deployment archive
// since an earlier run began its build.
func gotArchiveSinceRunning(pkg *fission.Package) bool {
	archive, status := writersOf(pkg)
	if pkg.Status.BuildStatus != fission.BuildRunning || archive == nil {
		return false
	}
	return archive.Manager != status.Manager && !archive.Time.Before(status.Time)
}

func firstStatus(pkg *fission.Package) fission.PackageStatus {
	switch {
	case isPresent(pkg.Spec.Deployment):
		return fission.PackageStatus{BuildStatus: fission.BuildNone}
	case isPresent(pkg.Spec.Source):
		return fission.PackageStatus{BuildStatus: fission.BuildPending}
	}
	return *failed("the package has neither a source nor a deployment archive")
}

// isForeign reports whether pkg's status hangs on a sort of archive that a later
// Fission has added, such as an OCI image.
func isForeign(pkg *fission.Package) bool {
	askedToBuild := isPresent(pkg.Spec.Source) && pkg.Status.BuildStatus != ""
	if isUnknown(pkg, "source", pkg.Spec.Source) {
		return true
	}
	return !askedToBuild && isUnknown(pkg, "deployment", pkg.Spec.Deployment)
}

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
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(pkg.Original) // It has been converted before.
	archive, _, _ := unstructured.NestedMap(content, "spec", field)
	for name, value := range archive {
		if value != nil && !slices.Contains([]string{"type", "literal", "url", "checksum"}, name) {
			return true
		}
	}
	return false
}
