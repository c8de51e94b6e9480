package controllerruntime

import (
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Strict is a client.ListOption. It makes a List over all namespaces fail with
// informerset.ErrNotSynced unless every tenant has synced, even one that has never been served,
// and no object is missing because a transform refused it. The latter also holds for a
// cluster-scoped kind. A List in one namespace is never strict: it leaves out an
// object that the transform has never accepted.
//
// If the List would have succeeded without it, the error does not cancel the reconcile, and
// is the caller's to handle.
type Strict struct{}

// ApplyToList changes nothing: the cache looks for the option itself.
func (Strict) ApplyToList(*client.ListOptions) {}

// Skipped is a client.ListOption, to be passed as a pointer. It makes a List over all namespaces
// return the tenants that have synced on this replica, as a map function's does, and fail only if none
// has. The List fills in Namespaces, so each call in flight needs a Skipped of its own.
type Skipped struct {
	// Namespaces are this replica's tenants that had not synced, in no order. With read-your-writes
	// consistency, they include those whose objects are in the List but lack a write.
	Namespaces []string
}

// ApplyToList changes nothing: the cache looks for the option itself.
func (*Skipped) ApplyToList(*client.ListOptions) {}
