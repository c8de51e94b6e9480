package adapter

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset"
)

// The labels by which Fission says what an object was made for.
const (
	LabelEnvironmentName      = "environmentName"
	LabelEnvironmentNamespace = "environmentNamespace"
	LabelEnvironmentUID       = "environmentUid"
	LabelFunctionName         = "functionName"
	LabelFunctionNamespace    = "functionNamespace"
	LabelFunctionUID          = "functionUid"
)

const byUID = "tenure/uid"

// UIDTail returns the part of a UID with which Fission ends a workload's name. It is
// long enough to be unique, so it finds an owner by its UID or by such a name.
func UIDTail(uid string) string { return uid[max(0, len(uid)-17):] }

// IndexByUID prepares a View for ByUID and MayExist.
func IndexByUID[T metav1.Object](view *informerset.View[string, T]) error {
	return view.AddIndex(byUID, func(obj T) []string { return []string{UIDTail(string(obj.GetUID()))} })
}

// IndexByLabel adds an index that is named after the label.
func IndexByLabel[T metav1.Object](view *informerset.View[string, T], label string) error {
	return view.AddIndex(label, func(obj T) []string { return []string{obj.GetLabels()[label]} })
}

// ByUID finds the object of namespace whose UID ends as uid does. uid may also be the name of a
// workload, which ends in its function's UIDTail.
func ByUID[T metav1.Object](view *informerset.View[string, T], namespace, uid string) (obj T, isFound bool) {
	// The lookup fails only once the watch has stopped.
	objs, _ := view.ByIndex(namespace, byUID, UIDTail(uid))
	if uid == "" || len(objs) == 0 {
		return obj, false
	}
	return objs[0], true
}

// MayExist reports false only if view shows that namespace has no object with this UID. A malformed
// object is in no index, so MayExist also looks up name. If name is empty, any problem with the
// namespace's watch counts as a possible match.
func MayExist[T metav1.Object](view *informerset.View[string, T], namespace, name, uid string) bool {
	if _, isFound := ByUID(view, namespace, uid); isFound || uid == "" {
		return true
	}
	if name == "" {
		return view.Check(namespace) != nil
	}
	_, err := view.Get(namespace, name)
	return err != nil && !apierrors.IsNotFound(err)
}

// BelongsTo reports whether obj is provably tenant's. If obj has the given label, that names its
// tenant. Otherwise obj belongs to the tenant that sees it, unless it is in mapped, the namespace
// to which "default" is mapped, which two tenants may share.
func BelongsTo(obj metav1.Object, tenant, label, mapped string) bool {
	if owner, isLabelled := obj.GetLabels()[label]; isLabelled {
		return owner == tenant
	}
	isShared := obj.GetNamespace() == mapped && mapped != metav1.NamespaceDefault
	return !isShared
}
