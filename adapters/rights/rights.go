// Package rights keeps a program's RoleBinding in each tenant, and the Role that it
// names, until the program has removed its finalizers there. Without that, deleting a
// namespace can delete the binding first, and the namespace then never goes.
//
// A Holder puts a finalizer on both objects. It removes it when the namespace leaves,
// when a terminating namespace is finished with, and at once when either object is
// deleted in a namespace that is not terminating, because a revocation must win.
// Shutdown and handover remove nothing.
//
// It needs list, watch and patch on the two objects from a ClusterRole, as rights that
// came through them would end halfway, and list on namespaces.
package rights

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
)

// Options configure a Holder. All are required.
type Options struct {
	// Binding is the name of the program's RoleBinding in each tenant.
	Binding string
	// Finalizer is the name to put on it, such as "example.com/rights".
	Finalizer string
	// Finished is called for a terminating namespace, and returns nil once none of the
	// program's finalizers is left there. It may block until ctx ends. An error is retried.
	Finished func(ctx context.Context, namespace string) error
}

// A Holder is a lifecycle.Subscriber. Register it first, and what needs the rights after it.
type Holder struct {
	preparer
	client dynamic.Interface
	opts   Options
}

// preparer is embedded under this name, so that it stays out of the API.
type preparer = claims.Preparer[lifecycle.Subscriber[string]]

// New returns a Holder.
func New(client dynamic.Interface, opts Options) (*Holder, error) {
	switch {
	case client == nil || opts.Finished == nil:
		return nil, errors.New("rights: the client or Options.Finished is nil")
	case opts.Binding == "" || strings.ContainsAny(opts.Binding, "/% \t\r\n"):
		return nil, fmt.Errorf("rights: Options.Binding %q is not a RoleBinding's name", opts.Binding)
	case !strings.Contains(opts.Finalizer, "/") || len(validation.IsQualifiedName(opts.Finalizer)) > 0:
		return nil, fmt.Errorf("rights: Options.Finalizer %q is not like example.com/rights", opts.Finalizer)
	}
	h := &Holder{client: client, opts: opts}
	h.preparer = claims.NewPreparer[lifecycle.Subscriber[string]](h)
	return h, nil
}

// Release removes the finalizer in namespace. A Holder does that when a namespace that it
// serves leaves. Call it from offboard.Options.Departed too, for one that left while the
// process was down.
func (h *Holder) Release(ctx context.Context, namespace string) error {
	binding, role, err := h.read(ctx, namespace, gate.Request{Class: gate.Repair})
	if apierrors.IsForbidden(err) && binding != nil { // a Role that it may not read was never held
		err = nil
	}
	if err == nil {
		err = h.mark(ctx, role, false)
	}
	if err != nil { // without the binding, the Role could not be found again
		return err
	}
	return h.mark(ctx, binding, false)
}

func (h *Holder) resource(kind, namespace string) dynamic.ResourceInterface {
	group := "rbac.authorization.k8s.io"
	if kind == "Namespace" {
		group = ""
	}
	return h.client.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: strings.ToLower(kind) + "s"}).Namespace(namespace)
}

func named(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

// find returns nil for an object that does not exist. It lists, which spares a right.
func (h *Holder) find(ctx context.Context, turn gate.Request, kind, namespace, name string) (found *unstructured.Unstructured, err error) {
	client := h.resource(kind, namespace)
	err = listwatch.Do(ctx, client, turn, func(ctx context.Context) error {
		list, err := client.List(ctx, metav1.ListOptions{FieldSelector: named(name)})
		if err == nil && len(list.Items) > 0 {
			found = &list.Items[0]
		}
		return err
	})
	return found, err
}

// read returns nil for what does not exist. Each piece of work begins with it, and waits for
// its turn at the server's gate there. Its later requests then go first.
func (h *Holder) read(ctx context.Context, namespace string, turn gate.Request) (binding, role *unstructured.Unstructured, err error) {
	binding, err = h.find(ctx, turn, "RoleBinding", namespace, h.opts.Binding)
	if roleOf(binding) != "" {
		role, err = h.find(ctx, gate.Request{Class: gate.Urgent}, "Role", namespace, roleOf(binding))
	}
	return binding, role, err
}

// roleOf returns "" if there is no binding, or it names a ClusterRole.
func roleOf(binding *unstructured.Unstructured) string {
	if binding == nil {
		return ""
	}
	ref, _, _ := unstructured.NestedStringMap(binding.Object, "roleRef")
	if ref["kind"] != "Role" {
		return ""
	}
	return ref["name"]
}

// mark adds or removes the finalizer. obj may be nil.
func (h *Holder) mark(ctx context.Context, obj *unstructured.Unstructured, held bool) error {
	if obj == nil || h.holds(obj) == held || held && isGoing(obj) {
		return nil
	}
	finalizers := slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == h.opts.Finalizer })
	if held {
		finalizers = append(finalizers, h.opts.Finalizer)
	}
	type metadata struct {
		ResourceVersion string   `json:"resourceVersion"`
		Finalizers      []string `json:"finalizers"`
	}
	patch, err := json.Marshal(map[string]metadata{"metadata": {obj.GetResourceVersion(), finalizers}})
	if err != nil {
		return err
	}
	client := h.resource(obj.GetKind(), obj.GetNamespace())
	err = listwatch.Do(ctx, client, gate.Request{Class: gate.Urgent}, func(ctx context.Context) error {
		_, err := client.Patch(ctx, obj.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (h *Holder) holds(obj *unstructured.Unstructured) bool {
	return obj != nil && slices.Contains(obj.GetFinalizers(), h.opts.Finalizer)
}

func isGoing(obj *unstructured.Unstructured) bool {
	return obj != nil && obj.GetDeletionTimestamp() != nil
}
