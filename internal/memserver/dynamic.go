package memserver

import (
	"context"
	"encoding/json"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// A Webhook may change an object that a patch is about to store. It is called for a dry run too, and
// under the Server's lock.
type Webhook func(resource string, obj Object)

// Dynamic returns a dynamic client for namespaces, Roles and RoleBindings. It can list, watch and apply
// a merge patch, whose Request has the verb "patch". Its other methods panic. webhook may be nil.
func (c *Conn) Dynamic(webhook Webhook) dynamic.Interface {
	return dynamicClient{conn: c, webhook: webhook}
}

type dynamicClient struct {
	conn    *Conn
	webhook Webhook
}

func (d dynamicClient) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	switch resource.Resource {
	case "namespaces":
		return dynamicResource[*corev1.Namespace, *corev1.NamespaceList]{dynamicClient: d, resource: resource}
	case "roles":
		return dynamicResource[*rbacv1.Role, *rbacv1.RoleList]{dynamicClient: d, resource: resource}
	case "rolebindings":
		return dynamicResource[*rbacv1.RoleBinding, *rbacv1.RoleBindingList]{dynamicClient: d, resource: resource}
	}
	panic("memserver: no dynamic client for " + resource.String())
}

// A dynamicResource converts the objects of a typed Client.
type dynamicResource[T Object, L List] struct {
	dynamic.ResourceInterface // nil, and stands for the methods that no test needs
	dynamicClient
	resource  schema.GroupVersionResource
	namespace string
}

func (r dynamicResource[T, L]) Namespace(namespace string) dynamic.ResourceInterface {
	r.namespace = namespace
	return r
}

func (r dynamicResource[T, L]) typed() Client[T, L] {
	return NewClient[T, L](r.conn, r.resource.Resource, r.namespace)
}

func (r dynamicResource[T, L]) convert(obj T) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		panic(err) // The built-in kinds always convert.
	}
	converted := &unstructured.Unstructured{Object: content}
	converted.SetGroupVersionKind(r.resource.GroupVersion().WithKind(reflect.TypeFor[T]().Elem().Name()))
	return converted
}

func (r dynamicResource[T, L]) List(ctx context.Context, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list, err := r.typed().List(ctx, opts)
	if err != nil {
		return nil, err
	}
	converted := &unstructured.UnstructuredList{}
	converted.SetResourceVersion(list.GetResourceVersion())
	err = meta.EachListItem(list, func(item runtime.Object) error {
		converted.Items = append(converted.Items, *r.convert(item.(T)))
		return nil
	})
	return converted, err
}

func (r dynamicResource[T, L]) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	typed, err := r.typed().Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	return convertWatch(typed, r.convert), nil
}

// Patch applies a merge patch that removes no entry of a map. A resource version in it is a precondition.
// Removing the last finalizer of a deleted object removes the object.
func (r dynamicResource[T, L]) Patch(
	ctx context.Context, name string, _ types.PatchType, patch []byte, opts metav1.PatchOptions, _ ...string,
) (patched *unstructured.Unstructured, err error) {
	var precondition metav1.PartialObjectMetadata
	if err := json.Unmarshal(patch, &precondition); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	client := r.typed()
	err = client.do(ctx, "patch", name, func(t *table) error {
		before, err := client.stored(t, name, precondition.ResourceVersion)
		if err != nil {
			return err
		}
		after := clone(before.(T))
		if err := json.Unmarshal(patch, after); err != nil {
			return apierrors.NewBadRequest(err.Error())
		}
		if r.webhook != nil {
			r.webhook(r.resource.Resource, after)
		}
		if len(opts.DryRun) == 0 {
			if after.GetDeletionTimestamp() != nil && len(after.GetFinalizers()) == 0 {
				r.conn.server.commit(before, nil)
			} else {
				r.conn.server.commit(before, after)
			}
		}
		patched = r.convert(after)
		return nil
	})
	return patched, err
}
