package buildermgr

import (
	"slices"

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
	return isUnknown(pkg, "source", pkg.Spec.Source) || !askedToBuild && isUnknown(pkg, "deployment", pkg.Spec.Deployment)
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
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(pkg.Original) // it has been converted before
	archive, _, _ := unstructured.NestedMap(content, "spec", field)
	for name, value := range archive {
		if value != nil && !slices.Contains([]string{"type", "literal", "url", "checksum"}, name) {
			return true
		}
	}
	return false
}
