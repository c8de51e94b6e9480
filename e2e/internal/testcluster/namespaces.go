package testcluster

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CreateNamespace creates a namespace and returns its UID.
func (c *Cluster) CreateNamespace(ctx context.Context, name string, labels map[string]string) (types.UID, error) {
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	ns, err := c.Client.CoreV1().Namespaces().Create(ctx, ns, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return ns.UID, nil
}

// Label sets a label on a namespace.
func (c *Cluster) Label(ctx context.Context, namespace, key, value string) error {
	return c.patchNamespace(ctx, namespace, fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, key, value))
}

// Unlabel takes a label off a namespace.
func (c *Cluster) Unlabel(ctx context.Context, namespace, key string) error {
	return c.patchNamespace(ctx, namespace, fmt.Sprintf(`{"metadata":{"labels":{%q:null}}}`, key))
}

func (c *Cluster) patchNamespace(ctx context.Context, name, patch string) error {
	_, err := c.Client.CoreV1().Namespaces().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// DeleteNamespace deletes a namespace and does the namespace controller's part: it deletes the contents,
// which the next namespace with its name would otherwise find, and then finalizes. An object's finalizer
// holds it up for as long as Eventually waits. To leave a namespace Terminating, delete it through Client.
//
// Unlike tenanttest's Delete, it deletes the rights last, so that a program sees its objects go. It also
// asks only for the kinds that tests use, and not for the CRDs of all other tests, which takes seconds.
func (c *Cluster) DeleteNamespace(ctx context.Context, name string) error {
	if err := c.Client.CoreV1().Namespaces().Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	for _, resource := range contents() {
		if err := Eventually(ctx, func() error { return c.deleteAll(ctx, name, resource) }); err != nil {
			return err
		}
	}
	return c.finalize(ctx, name)
}

// ForceDeleteNamespace removes a namespace and leaves what is in it, as an impatient administrator would.
func (c *Cluster) ForceDeleteNamespace(ctx context.Context, name string) error {
	if err := c.Client.CoreV1().Namespaces().Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return c.finalize(ctx, name)
}

// deleteAll deletes a namespace's objects of one resource. It returns nil only if it has found none.
func (c *Cluster) deleteAll(ctx context.Context, namespace string, resource schema.GroupVersionResource) error {
	objects := c.Dynamic.Resource(resource).Namespace(namespace)
	left, err := objects.List(ctx, metav1.ListOptions{})
	if err != nil {
		// The cluster may have no CRDs.
		return client.IgnoreNotFound(err)
	}
	if len(left.Items) == 0 {
		return nil
	}
	err = objects.DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{})
	return errors.Join(fmt.Errorf("%d %s are left in %s", len(left.Items), resource.Resource, namespace), err)
}

// finalize lets a terminating namespace go.
func (c *Cluster) finalize(ctx context.Context, name string) error {
	namespaces := c.Client.CoreV1().Namespaces()
	ns, err := namespaces.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	ns.Spec.Finalizers = nil
	_, err = namespaces.Finalize(ctx, ns, metav1.UpdateOptions{})
	return err
}

// contents lists the kinds that tests put into namespaces. Rights go last.
func contents() (resources []schema.GroupVersionResource) {
	add := func(group string, names ...string) {
		for _, name := range names {
			resources = append(resources, schema.GroupVersionResource{Group: group, Version: "v1", Resource: name})
		}
	}
	add("", "configmaps", "secrets", "pods", "services", "serviceaccounts")
	add("apps", "deployments", "replicasets")
	add("coordination.k8s.io", "leases")
	add("fission.io", "functions", "environments", "packages", "httptriggers")
	add("rbac.authorization.k8s.io", "rolebindings", "roles")
	return resources
}
