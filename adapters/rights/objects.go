package rights

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
)

// An object is a RoleBinding, a Role or a Namespace. Nil stands for one that does not exist.
type object = *unstructured.Unstructured

const (
	bindingKind   = "RoleBinding"
	roleKind      = "Role"
	namespaceKind = "Namespace"
)

func (h *Holder) resource(kind, namespace string) dynamic.ResourceInterface {
	resource := schema.GroupVersionResource{Version: "v1", Resource: strings.ToLower(kind) + "s"}
	if kind != namespaceKind {
		resource.Group = "rbac.authorization.k8s.io"
	}
	return h.client.Resource(resource).Namespace(namespace)
}

// byName returns the field selector for one name.
func byName(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

// find returns the named object, or nil if there is none. It blocks until the request's turn at the server's
// gate. It lists, so that the Holder needs no right to get. It checks the name, so that no other object gets
// the finalizer if a proxy or client-go's fake ignores the field selector.
func (h *Holder) find(ctx context.Context, turn gate.Request, kind, namespace, name string) (found object, err error) {
	client := h.resource(kind, namespace)
	err = listwatch.Do(ctx, client, turn, func(ctx context.Context) error {
		list, err := client.List(ctx, metav1.ListOptions{FieldSelector: byName(name)})
		if err != nil {
			return err
		}
		for i := range list.Items {
			if list.Items[i].GetName() == name {
				found = &list.Items[i]
			}
		}
		return nil
	})
	return found, err
}

// findUrgently is find for work that has already had its turn at the gate, and so goes ahead of new work.
func (h *Holder) findUrgently(ctx context.Context, kind, namespace, name string) (object, error) {
	return h.find(ctx, gate.Request{Class: gate.Urgent}, kind, namespace, name)
}

// addFinalizer does nothing to an object that is missing, is being deleted or has the finalizer already.
// stamped is as for setFinalizers.
func (h *Holder) addFinalizer(ctx context.Context, obj object) (stamped bool, err error) {
	if !h.lacksFinalizer(obj) || isBeingDeleted(obj) {
		return false, nil
	}
	return h.setFinalizers(ctx, obj, append(obj.GetFinalizers(), h.opts.Finalizer), metav1.PatchOptions{})
}

// removeFinalizer does nothing to an object that is missing or lacks the finalizer.
func (h *Holder) removeFinalizer(ctx context.Context, obj object) error {
	if !h.hasFinalizer(obj) {
		return nil
	}
	others := slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == h.opts.Finalizer })
	_, err := h.setFinalizers(ctx, obj, others, metav1.PatchOptions{})
	return err
}

// isStamped reports whether a webhook adds to each edit of obj. It finds out with the dry run of a patch
// that changes nothing.
func (h *Holder) isStamped(ctx context.Context, obj object) (bool, error) {
	return h.setFinalizers(ctx, obj, obj.GetFinalizers(), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
}

// setFinalizers replaces the finalizers of obj. It fails with a conflict if obj has changed since it was
// read, and succeeds if obj is gone. stamped says that the server changed something else as well, as a
// mutating webhook does.
func (h *Holder) setFinalizers(
	ctx context.Context, obj object, finalizers []string, opts metav1.PatchOptions,
) (stamped bool, err error) {
	type metadata struct {
		ResourceVersion string   `json:"resourceVersion"`
		Finalizers      []string `json:"finalizers"`
	}
	patch, err := json.Marshal(map[string]metadata{
		"metadata": {ResourceVersion: obj.GetResourceVersion(), Finalizers: finalizers},
	})
	if err != nil {
		return false, err
	}
	var patched object
	client := h.resource(obj.GetKind(), obj.GetNamespace())
	err = listwatch.Do(ctx, client, gate.Request{Class: gate.Urgent}, func(ctx context.Context) (err error) {
		patched, err = client.Patch(ctx, obj.GetName(), types.MergePatchType, patch, opts)
		return err
	})
	switch {
	case apierrors.IsNotFound(err):
		return false, h.confirmGone(ctx, obj, err)
	case err != nil:
		return false, err
	}
	return !equality.Semantic.DeepEqual(contentOf(obj), contentOf(patched)), nil
}

// confirmGone returns nil if a patch got its 404 because obj is gone. The server gives the same code when it
// checks the edit of a binding for escalation, and cannot find the Role.
func (h *Holder) confirmGone(ctx context.Context, obj object, notFound error) error {
	if isAboutNamespace(notFound) {
		// The namespace was deleted by force. What it left can neither be edited nor hold it up.
		return nil
	}
	found, err := h.findUrgently(ctx, obj.GetKind(), obj.GetNamespace(), obj.GetName())
	if err != nil || found == nil {
		return err
	}
	return fmt.Errorf("%s %s exists, but cannot be edited: %w", obj.GetKind(), obj.GetName(), notFound)
}

func isAboutNamespace(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Kind == "namespaces"
}

// contentOf returns a copy of obj without what a patch of its finalizers always changes.
func contentOf(obj object) object {
	obj = obj.DeepCopy()
	obj.SetFinalizers(nil)
	obj.SetManagedFields(nil)
	obj.SetResourceVersion("")
	return obj
}

func (h *Holder) hasFinalizer(obj object) bool {
	return obj != nil && slices.Contains(obj.GetFinalizers(), h.opts.Finalizer)
}

// lacksFinalizer reports whether obj exists without the finalizer.
func (h *Holder) lacksFinalizer(obj object) bool { return obj != nil && !h.hasFinalizer(obj) }

// isHeldDeletion reports whether obj has the binding's name and the finalizer, and is being deleted.
func (h *Holder) isHeldDeletion(obj object) bool {
	return h.hasFinalizer(obj) && isBeingDeleted(obj) && obj.GetName() == h.opts.Binding
}

func isBeingDeleted(obj object) bool { return obj != nil && obj.GetDeletionTimestamp() != nil }

// roleOf returns the name of the Role that binding names. That is "" if there is no binding, or it names a
// ClusterRole.
func roleOf(binding object) string {
	if binding == nil {
		return ""
	}
	ref, _, _ := unstructured.NestedStringMap(binding.Object, "roleRef")
	if ref["kind"] != roleKind {
		return ""
	}
	return ref["name"]
}

func hasSubjects(binding object) bool {
	subjects, _, _ := unstructured.NestedSlice(binding.Object, "subjects")
	return len(subjects) > 0
}
