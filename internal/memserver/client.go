package memserver

import (
	"cmp"
	"context"
	"errors"
	"net/http/httptrace"
	"reflect"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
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
	return Client[T, L]{c, resource, namespace}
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

func (c Client[T, L]) do(ctx context.Context, verb, name string, serve func(*table) error) error {
	return c.conn.do(ctx, Request{verb, c.resource, c.namespace, name}, func() error {
		return serve(c.conn.server.table(reflect.TypeFor[T]()))
	})
}

// stored returns the named object, if it is at version or that is empty.
func (c Client[T, L]) stored(t *table, name, version string) (Object, error) {
	obj := t.objects[types.NamespacedName{Namespace: c.namespace, Name: name}]
	switch resource := (schema.GroupResource{Resource: c.resource}); {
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
		if err == nil {
			found = clone(obj.(T))
		}
		return err
	})
	return found, err
}

// List is as a typed client's. It is always consistent, and has one page.
func (c Client[T, L]) List(ctx context.Context, opts metav1.ListOptions) (L, error) {
	list := reflect.New(reflect.TypeFor[L]().Elem()).Interface().(L)
	objects, version, err := c.snapshot(ctx, opts)
	if err != nil {
		return list, err
	}
	// The answer is traced as a transport's is, because only then do its versions count.
	if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	var items []runtime.Object
	for _, obj := range objects {
		items = append(items, clone(obj))
	}
	list.SetResourceVersion(version)
	return list, meta.SetList(list, items)
}

// snapshot is List without copies, and in the order of the names.
func (c Client[T, L]) snapshot(ctx context.Context, opts metav1.ListOptions) (objects []Object, version string, err error) {
	matches, err := c.matcher(opts)
	if err != nil {
		return nil, "", err
	}
	err = c.do(ctx, "list", "", func(t *table) error {
		for _, obj := range t.objects {
			if matches(obj) {
				objects = append(objects, obj)
			}
		}
		version = strconv.Itoa(c.conn.server.revision)
		return nil
	})
	slices.SortFunc(objects, func(a, b Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, version, err
}

// matcher returns a function that is false for nil.
func (c Client[T, L]) matcher(opts metav1.ListOptions) (func(Object) bool, error) {
	byLabel, labelErr := labels.Parse(opts.LabelSelector)
	byField, fieldErr := fields.ParseSelector(opts.FieldSelector)
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return func(obj Object) bool {
		if obj == nil || c.namespace != "" && obj.GetNamespace() != c.namespace {
			return false
		}
		if !byField.Empty() && !byField.Matches(fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}) {
			return false
		}
		return byLabel.Matches(labels.Set(obj.GetLabels()))
	}, nil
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
		switch {
		case err != nil:
		case len(before.GetFinalizers()) == 0:
			c.conn.server.commit(before, nil)
		case before.GetDeletionTimestamp() == nil:
			after := clone(before)
			after.SetDeletionTimestamp(&metav1.Time{Time: time.Now()})
			c.conn.server.commit(before, after)
		}
		return err
	})
}
