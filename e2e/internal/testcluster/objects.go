package testcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ApplyFile is Apply for the manifest at a path within the repository.
func (c *Cluster) ApplyFile(ctx context.Context, namespace, path string) error {
	manifest, err := os.ReadFile(c.Path(path))
	if err != nil {
		return err
	}
	return c.Apply(ctx, namespace, string(manifest))
}

// Apply creates or updates the objects in manifest, as Admin. Like kubectl -n,
// it puts those that name no namespace into the given one, which may be empty.
func (c *Cluster) Apply(ctx context.Context, namespace, manifest string) error {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		obj := &unstructured.Unstructured{}
		if err := decoder.Decode(obj); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read manifest: %w", err)
		}
		if len(obj.Object) == 0 {
			continue
		}
		if obj.GetNamespace() == "" {
			obj.SetNamespace(namespace)
		}
		err := c.applier.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj),
			client.FieldOwner("testcluster"), client.ForceOwnership)
		if err != nil {
			return fmt.Errorf("apply %s %s: %w", obj.GetKind(), obj.GetName(), err)
		}
	}
}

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

// DeleteNamespace deletes a namespace and does the namespace controller's part:
// it deletes the contents, which a successor would otherwise find, and then
// finalizes. An object's finalizer holds it up for as long as Eventually waits.
// To leave a namespace Terminating, delete it through Client instead.
func (c *Cluster) DeleteNamespace(ctx context.Context, name string) error {
	namespaces := c.Client.CoreV1().Namespaces()
	if err := namespaces.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	for _, resource := range contents() {
		objects := c.Dynamic.Resource(resource).Namespace(name)
		err := Eventually(ctx, func() error {
			left, err := objects.List(ctx, metav1.ListOptions{})
			if err != nil || len(left.Items) == 0 {
				return err
			}
			return errors.Join(fmt.Errorf("%d %s are left in %s", len(left.Items), resource.Resource, name),
				objects.DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{}))
		})
		if err != nil {
			return err
		}
	}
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
