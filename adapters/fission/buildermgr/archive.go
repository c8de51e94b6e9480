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

// inputOf is what a build depends on. The build itself writes the rest.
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

// fieldsOf returns none for an entry that cannot be read.
func fieldsOf(entry metav1.ManagedFieldsEntry) (owned unstructured.Unstructured) {
	if text, err := json.Marshal(entry.FieldsV1); err == nil {
		_ = json.Unmarshal(text, &owned.Object)
	}
	return owned
}

// otherWritersOf returns who has written pkg's deployment archive, leaving out whoever wrote
// its build status, and when that was. isKnown is false unless the server says so of both.
func otherWritersOf(pkg *fission.Package) (others []metav1.ManagedFieldsEntry, statusTime time.Time, isKnown bool) {
	archive := writersOf(pkg, []string{"f:spec", "f:deployment"}, "f:url", "f:literal")
	status := writersOf(pkg, []string{"f:status"}, "f:buildstatus")
	if len(archive) == 0 || len(status) == 0 {
		return nil, statusTime, false
	}
	others = slices.DeleteFunc(archive, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == status[0].Manager })
	return others, status[0].Time.Time, true
}

// hasBuildsArchive reports whether whoever runs pkg's build has written all of its deployment archive.
func hasBuildsArchive(pkg *fission.Package) bool {
	others, _, isKnown := otherWritersOf(pkg)
	return pkg.Status.BuildStatus == fission.BuildRunning && isKnown && len(others) == 0
}

// mayHaveNewerArchive reports whether someone who has written pkg's deployment archive has
// changed pkg since its status was written. It is all that is known of an edit that no run saw.
//
// The times count whole seconds. An edit in the second of "running" counts as newer, because a
// build can be asked for again and an archive cannot. One in that of "pending" is part of the request.
func mayHaveNewerArchive(pkg *fission.Package) bool {
	others, statusTime, _ := otherWritersOf(pkg)
	isRunning := pkg.Status.BuildStatus == fission.BuildRunning
	return slices.ContainsFunc(others, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Time.After(statusTime) || isRunning && entry.Time.Time.Equal(statusTime)
	})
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
