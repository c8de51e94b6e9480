package testcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
		err := decoder.Decode(obj)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read manifest: %w", err)
		}
		if len(obj.Object) == 0 {
			continue
		}
		if obj.GetNamespace() == "" {
			obj.SetNamespace(namespace)
		}
		err = c.applier.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj),
			client.FieldOwner("testcluster"), client.ForceOwnership)
		if err != nil {
			return fmt.Errorf("apply %s %s: %w", obj.GetKind(), obj.GetName(), err)
		}
	}
}
