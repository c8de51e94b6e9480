package tenanttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// sweepInterval is how often Delete looks for objects that are left.
const sweepInterval = 100 * time.Millisecond

// Deselect removes the label with the given key from namespace, which must have it. undo puts it
// back with its value. Neither waits for the manager.
func (c *Cluster) Deselect(t testing.TB, namespace, key string) (undo func()) {
	t.Helper()
	checkName(t, namespace)
	var value string
	must(t, "deselect "+namespace, c.edit(namespace, func(ns *corev1.Namespace) error {
		var found bool
		value, found = ns.Labels[key]
		if !found {
			return fmt.Errorf("it has no label with the key %q", key)
		}
		delete(ns.Labels, key)
		return nil
	}))
	return func() {
		t.Helper()
		must(t, "select "+namespace+" again", c.edit(namespace, func(ns *corev1.Namespace) error {
			metav1.SetMetaDataLabel(&ns.ObjectMeta, key, value)
			return nil
		}))
	}
}

// edit applies change to the Namespace object, and retries on a conflict.
func (c *Cluster) edit(namespace string, change func(*corev1.Namespace) error) error {
	ctx, cancel := newContext()
	defer cancel()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		ns, err := c.namespaces.Get(ctx, namespace, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := change(ns); err != nil {
			return err
		}
		_, err = c.namespaces.Update(ctx, ns, metav1.UpdateOptions{})
		return err
	})
}

// Delete deletes namespace, and does the part of the namespace controller: it deletes every object
// in it, RoleBindings and Roles first, which is the worst order for the manager. It blocks until
// their finalizers have been removed and the namespace is gone. After a minute it ends the test,
// and names the objects that are left.
//
// undo creates an empty namespace with the same name, labels and annotations. That has a new UID,
// and so is another tenant.
func (c *Cluster) Delete(t testing.TB, namespace string) (undo func()) {
	t.Helper()
	checkName(t, namespace)
	ctx, cancel := newContext()
	defer cancel()
	old, err := c.namespaces.Get(ctx, namespace, metav1.GetOptions{})
	must(t, "delete "+namespace, err)
	must(t, "delete "+namespace, c.delete(ctx, namespace))
	return func() {
		t.Helper()
		ctx, cancel := newContext()
		defer cancel()
		next := &corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: old.Labels, Annotations: old.Annotations},
		}
		_, err := c.namespaces.Create(ctx, next, metav1.CreateOptions{})
		must(t, "create "+namespace+" again", err)
	}
}

// delete deletes the namespace and what is in it. It blocks until the namespace is gone, or ctx ends.
func (c *Cluster) delete(ctx context.Context, namespace string) error {
	if err := c.namespaces.Delete(ctx, namespace, metav1.DeleteOptions{}); err != nil {
		return err
	}
	var obstacle error
	err := wait.PollUntilContextCancel(ctx, sweepInterval, true, func(ctx context.Context) (bool, error) {
		err := c.sweep(ctx, namespace)
		if err == nil {
			err = c.finalize(ctx, namespace)
		}
		// A try that the deadline has cut short does not say what is in the way.
		if ctx.Err() == nil {
			obstacle = err
		}
		return err == nil, nil
	})
	if err != nil {
		return errors.Join(err, obstacle)
	}
	return nil
}

// sweep deletes what is in namespace, and returns nil only if it has found nothing.
func (c *Cluster) sweep(ctx context.Context, namespace string) error {
	resources, err := c.deletableResources()
	if err != nil {
		return err
	}
	// No kubelet confirms that a Pod has stopped, and no garbage collector removes a finalizer of its own.
	atOnce := metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		PropagationPolicy:  new(metav1.DeletePropagationBackground),
	}
	var left []error
	for _, resource := range resources {
		objects := c.objects.Resource(resource).Namespace(namespace)
		list, err := objects.List(ctx, metav1.ListOptions{})
		if err != nil {
			// Another test may have removed the kind's CRD.
			left = append(left, client.IgnoreNotFound(err))
			continue
		}
		for _, obj := range list.Items {
			err := client.IgnoreNotFound(objects.Delete(ctx, obj.Name, atOnce))
			left = append(left, err, fmt.Errorf("%s %s is left, with the finalizers %q",
				resource.GroupResource(), obj.Name, obj.Finalizers))
		}
	}
	return errors.Join(left...)
}

// deletableResources returns the kinds that a namespace can hold, with those that grant rights first.
func (c *Cluster) deletableResources() ([]schema.GroupVersionResource, error) {
	lists, err := c.discovery.ServerPreferredNamespacedResources()
	if err != nil {
		return nil, err
	}
	deletable := discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists)
	found, err := discovery.GroupVersionResources(deletable)
	if err != nil {
		return nil, err
	}
	var rights, others []schema.GroupVersionResource
	for resource := range found {
		if resource.Group == rbacv1.GroupName {
			rights = append(rights, resource)
		} else {
			others = append(others, resource)
		}
	}
	return slices.Concat(rights, others), nil
}

// finalize removes the namespace controller's own finalizer from the namespace. It returns nil only if
// the namespace is then gone.
func (c *Cluster) finalize(ctx context.Context, namespace string) error {
	ns, err := c.namespaces.Get(ctx, namespace, metav1.GetOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	ns.Spec.Finalizers = slices.DeleteFunc(ns.Spec.Finalizers, func(name corev1.FinalizerName) bool {
		return name == corev1.FinalizerKubernetes
	})
	if _, err := c.namespaces.Finalize(ctx, ns, metav1.UpdateOptions{}); err != nil {
		return client.IgnoreNotFound(err)
	}
	ns, err = c.namespaces.Get(ctx, namespace, metav1.GetOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	return fmt.Errorf("the namespace is left, with the finalizers %q and %q", ns.Finalizers, ns.Spec.Finalizers)
}
