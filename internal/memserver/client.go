package memserver

import (
	"context"
	"errors"
	"reflect"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// A List is the list type of a kind.
type List interface {
	metav1.ListInterface
	runtime.Object
}

// A Client has the methods of a typed client, for one kind in one namespace. As in
// Kubernetes, the namespace "" stands for all.
type Client[T Object, L List] struct {
	conn                *Conn
	resource, namespace string
}

// NewClient returns a Client for any kind. resource names it in Requests and errors.
func NewClient[T Object, L List](c *Conn, resource, namespace string) Client[T, L] {
	return Client[T, L]{conn: c, resource: resource, namespace: namespace}
}

// Namespaces returns a Client for that kind.
func (c *Conn) Namespaces() Client[*corev1.Namespace, *corev1.NamespaceList] {
	return NewClient[*corev1.Namespace, *corev1.NamespaceList](c, "namespaces", "")
}

// ConfigMaps returns a Client for that kind.
func (c *Conn) ConfigMaps(namespace string) Client[*corev1.ConfigMap, *corev1.ConfigMapList] {
	return NewClient[*corev1.ConfigMap, *corev1.ConfigMapList](c, "configmaps", namespace)
}

// Secrets returns a Client for that kind.
func (c *Conn) Secrets(namespace string) Client[*corev1.Secret, *corev1.SecretList] {
	return NewClient[*corev1.Secret, *corev1.SecretList](c, "secrets", namespace)
}

// Leases returns a Client for that kind.
func (c *Conn) Leases(namespace string) Client[*coordinationv1.Lease, *coordinationv1.LeaseList] {
	return NewClient[*coordinationv1.Lease, *coordinationv1.LeaseList](c, "leases", namespace)
}

// Namespace returns the namespace that c reads and writes.
func (c Client[T, L]) Namespace() string { return c.namespace }

// newOf returns an empty object or list of the pointer type P.
func newOf[P runtime.Object]() P { return reflect.New(reflect.TypeFor[P]().Elem()).Interface().(P) }

// do takes a request through the Conn's faults, and calls serve with the kind's table, under the server's lock.
func (c Client[T, L]) do(ctx context.Context, verb, name string, serve func(*table) error) error {
	request := Request{Verb: verb, Resource: c.resource, Namespace: c.namespace, Name: name}
	return c.conn.do(ctx, request, func() error {
		return serve(c.conn.server.table(reflect.TypeFor[T]()))
	})
}

// stored returns the named object itself, not a copy. Unless version is empty, the object must be at that version.
// The server's lock is held.
func (c Client[T, L]) stored(t *table, name, version string) (Object, error) {
	obj := t.objects[types.NamespacedName{Namespace: c.namespace, Name: name}]
	resource := schema.GroupResource{Resource: c.resource}
	switch {
	case obj == nil:
		return nil, apierrors.NewNotFound(resource, name)
	case version != "" && version != obj.GetResourceVersion():
		return nil, apierrors.NewConflict(resource, name, errors.New("the object has been modified"))
	}
	return obj, nil
}

// Get is as a typed client's.
func (c Client[T, L]) Get(ctx context.Context, name string, _ metav1.GetOptions) (found T, err error) {
	err = c.do(ctx, "get", name, func(t *table) error {
		obj, err := c.stored(t, name, "")
		if err != nil {
			return err
		}
		found = clone(obj.(T))
		return nil
	})
	return found, err
}

// Create is as a typed client's.
func (c Client[T, L]) Create(ctx context.Context, obj T, _ metav1.CreateOptions) (created T, err error) {
	obj = clone(obj)
	obj.SetNamespace(c.namespace)
	obj.SetUID("")
	err = c.do(ctx, "create", obj.GetName(), func(t *table) error {
		if t.objects[nameOf(obj)] != nil {
			return apierrors.NewAlreadyExists(schema.GroupResource{Resource: c.resource}, obj.GetName())
		}
		c.conn.server.commit(nil, obj)
		created = clone(obj)
		return nil
	})
	return created, err
}

// Update is as a typed client's. Removing the last finalizer of a deleted object removes it.
func (c Client[T, L]) Update(ctx context.Context, obj T, _ metav1.UpdateOptions) (updated T, err error) {
	obj = clone(obj)
	obj.SetNamespace(c.namespace)
	err = c.do(ctx, "update", obj.GetName(), func(t *table) error {
		before, err := c.stored(t, obj.GetName(), obj.GetResourceVersion())
		if err != nil {
			return err
		}
		obj.SetDeletionTimestamp(before.GetDeletionTimestamp())
		if obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 {
			c.conn.server.commit(before, nil)
		} else {
			c.conn.server.commit(before, obj)
		}
		updated = clone(obj)
		return nil
	})
	return updated, err
}

// Delete is as a typed client's. An object with finalizers only gets a deletion timestamp.
func (c Client[T, L]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	var version string
	if opts.Preconditions != nil && opts.Preconditions.ResourceVersion != nil {
		version = *opts.Preconditions.ResourceVersion
	}
	return c.do(ctx, "delete", name, func(t *table) error {
		before, err := c.stored(t, name, version)
		if err != nil {
			return err
		}
		switch {
		case len(before.GetFinalizers()) == 0:
			c.conn.server.commit(before, nil)
		case before.GetDeletionTimestamp() == nil:
			after := clone(before)
			after.SetDeletionTimestamp(&metav1.Time{Time: time.Now()})
			c.conn.server.commit(before, after)
		}
		return nil
	})
}
