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
	group := "rbac.authorization.k8s.io"
	if kind == namespaceKind {
		group = ""
	}
	return h.client.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: strings.ToLower(kind) + "s"}).Namespace(namespace)
}

func named(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

// find lists, which spares a right. It checks the name, because a fake or a proxy may ignore
// the field selector.
func (h *Holder) find(ctx context.Context, turn gate.Request, kind, namespace, name string) (found object, err error) {
	client := h.resource(kind, namespace)
	err = listwatch.Do(ctx, client, turn, func(ctx context.Context) error {
		list, err := client.List(ctx, metav1.ListOptions{FieldSelector: named(name)})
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

// findNext is find within a piece of work that has had its turn at the gate, and so goes first.
func (h *Holder) findNext(ctx context.Context, kind, namespace, name string) (object, error) {
	return h.find(ctx, gate.Request{Class: gate.Urgent}, kind, namespace, name)
}

// mark adds or removes the finalizer. It reports whether the server made changes of its own.
func (h *Holder) mark(ctx context.Context, obj object, held bool) (stamped bool, err error) {
	if obj == nil || h.holds(obj) == held || held && isGoing(obj) {
		return false, nil
	}
	finalizers := slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == h.opts.Finalizer })
	if held {
		finalizers = append(finalizers, h.opts.Finalizer)
	}
	return h.setFinalizers(ctx, obj, finalizers, metav1.PatchOptions{})
}

// isStamped reports whether a webhook adds to each edit of obj. Its patch changes nothing,
// because fakes ignore a dry run.
func (h *Holder) isStamped(ctx context.Context, obj object) (bool, error) {
	return h.setFinalizers(ctx, obj, obj.GetFinalizers(), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
}

// setFinalizers fails with a conflict if obj has changed since it was read, and succeeds if
// it is gone.
func (h *Holder) setFinalizers(ctx context.Context, obj object, finalizers []string, opts metav1.PatchOptions) (stamped bool, err error) {
	type metadata struct {
		ResourceVersion string   `json:"resourceVersion"`
		Finalizers      []string `json:"finalizers"`
	}
	patch, err := json.Marshal(map[string]metadata{"metadata": {obj.GetResourceVersion(), finalizers}})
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

// confirmGone returns nil if a patch's 404 was about obj. The server gives the same code when it
// checks the edit of a binding for escalation, and cannot find the Role.
func (h *Holder) confirmGone(ctx context.Context, obj object, notFound error) error {
	if isAboutNamespace(notFound) {
		return nil // The namespace was deleted by force, and what it left can neither be edited nor hold it up.
	}
	found, err := h.findNext(ctx, obj.GetKind(), obj.GetNamespace(), obj.GetName())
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

func (h *Holder) holds(obj object) bool {
	return obj != nil && slices.Contains(obj.GetFinalizers(), h.opts.Finalizer)
}

func (h *Holder) isLoose(obj object) bool { return obj != nil && !h.holds(obj) }

func isGoing(obj object) bool { return obj != nil && obj.GetDeletionTimestamp() != nil }

// roleOf returns "" if there is no binding, or it names a ClusterRole.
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
