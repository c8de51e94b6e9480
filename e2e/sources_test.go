package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestConfigMapSourceNeedsRightsToOneObjectAlone(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	namespace, _, client := accountInNamespace(t, "configmaps", "tenants")
	if _, err := client.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Fatalf("listing all ConfigMaps returned %v, want Forbidden", err)
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	runLifecycle(t, lc, resolver.ConfigMap(client.CoreV1().ConfigMaps(namespace), "tenants", "list"))
	expect := func(trouble string, desired ...string) {
		t.Helper()
		eventually(t, func() error {
			health := lc.Health()
			if !strings.Contains(fmt.Sprint(health.SourceErr), trouble) || health.Ready != (len(desired) > 0) {
				return fmt.Errorf("want %q in %+v", trouble, health)
			}
			return differ("keys", desired, slices.Sorted(slices.Values(lc.Desired())))
		})
	}
	write := func(list string) {
		t.Helper()
		const manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: tenants}\ndata: {list: %q}"
		must(t, shared.Apply(ctx, namespace, fmt.Sprintf(manifest, list)))
	}

	const none = "<nil>"
	expect("does not exist")
	write("a, b")
	expect(none, "a", "b")
	write("a, Bad_Name")
	expect("Bad_Name", "a", "b")
	must(t, shared.Client.CoreV1().ConfigMaps(namespace).Delete(ctx, "tenants", metav1.DeleteOptions{}))
	expect("does not exist", "a", "b")
	write("- b\r\n- c\r\n")
	expect(none, "b", "c")
}

func annotatedKeys[T metav1.Object](obj T) ([]string, error) {
	return strings.Fields(obj.GetAnnotations()["keys"]), nil
}

// askFor writes a ConfigMap with a label "role", whose annotation names keys.
func askFor(t *testing.T, namespace, name, role, keys string) {
	t.Helper()
	must(t, shared.Apply(t.Context(), namespace,
		fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, labels: {role: %s}, annotations: {keys: %q}}",
			name, role, keys)))
}

func TestKeysComeFromObjectsThroughEverySortOfClient(t *testing.T) {
	t.Parallel()
	namespace, account, client := accountInNamespace(t, "configmaps")
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	askFor(t, namespace, "one", "tenant", "a b")
	askFor(t, namespace, "two", "tenant", "b c")
	var all []*lifecycle.Lifecycle[string]
	for _, source := range []lifecycle.Source[string]{
		resolver.FromObjects(client.CoreV1().ConfigMaps(namespace), "role=tenant", annotatedKeys[*corev1.ConfigMap]),
		resolver.FromObjects(dynamic.NewForConfigOrDie(account.Config).Resource(resource).Namespace(namespace),
			"role=tenant", annotatedKeys[*unstructured.Unstructured]),
		resolver.FromObjects(metadata.NewForConfigOrDie(account.Config).Resource(resource).Namespace(namespace),
			"role=tenant", annotatedKeys[*metav1.PartialObjectMetadata]),
	} {
		all = append(all, lifecycle.New[string](lifecycle.Options{}))
		runLifecycle(t, all[len(all)-1], source)
	}
	expect := func(trouble string, desired ...string) {
		t.Helper()
		for _, lc := range all {
			eventually(t, func() error {
				if health := lc.Health(); !health.Ready || !strings.Contains(fmt.Sprint(health.SourceErr), trouble) {
					return fmt.Errorf("want %q in %+v", trouble, health)
				}
				return differ("keys", desired, slices.Sorted(slices.Values(lc.Desired())))
			})
		}
	}
	expect("<nil>", "a", "b", "c")
	askFor(t, namespace, "one", "tenant", "Bad_Name")
	expect("Bad_Name", "a", "b", "c")
	askFor(t, namespace, "one", "retired", "a")
	expect("<nil>", "b", "c")
}
