package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

const (
	operatorExample = "examples/operator"
	sourceManifest  = `
apiVersion: v1
kind: ConfigMap
metadata: {name: %s, labels: {example.com/mirror: "true"}}
data: {value: %s}`
)

// An operatorRun is the example's process, with an installation's flags and rights alone.
type operatorRun struct {
	*testing.T
	*testcluster.Process
	cluster *testcluster.Cluster
	in      *installation
	proxy   *testcluster.Proxy
}

func startOperator(t *testing.T, in *installation, args ...string) *operatorRun {
	t.Helper()
	return startOperatorFrom(t, in, operatorExample, args...)
}

func startOperatorFrom(t *testing.T, in *installation, folder string, args ...string) *operatorRun {
	t.Helper()
	r := &operatorRun{T: t, cluster: in.cluster, in: in, proxy: newProxy(t, in.cluster)}
	flags := in.flags(t, r.proxy)
	// The released example lacks these flags.
	if folder != operatorExample {
		flags = slices.DeleteFunc(flags, func(flag string) bool {
			return strings.HasPrefix(flag, "-max-bytes-per-tenant=") || strings.HasPrefix(flag, "-records-only=")
		})
	}
	r.Process = runProgram(t, folder, append(flags, args...)...)
	return r
}

// tenant creates a namespace with the operator's rights and some sources, and without its label.
func (r *operatorRun) tenant(sources ...string) string {
	r.Helper()
	namespace := r.cluster.Name("tenant")
	_, err := r.cluster.CreateNamespace(r.Context(), namespace, nil)
	must(r.T, err)
	must(r.T, r.in.grant(r.Context(), namespace))
	for _, name := range sources {
		r.write(namespace, name, "first")
	}
	return namespace
}

// write creates or changes a source, which is a ConfigMap that the operator mirrors.
func (r *operatorRun) write(namespace, name, value string) {
	r.Helper()
	must(r.T, r.cluster.Apply(r.Context(), namespace, fmt.Sprintf(sourceManifest, name, value)))
}

// mirrors compares every owned ConfigMap, as "name=value", in order of name.
func (r *operatorRun) mirrors(namespace string, want ...string) error {
	list, err := r.cluster.Client.CoreV1().ConfigMaps(namespace).List(r.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	var got []string
	for _, obj := range list.Items {
		if owner := metav1.GetControllerOf(&obj); owner != nil && obj.Name == owner.Name+"-mirror" {
			got = append(got, obj.Name+"="+obj.Data["value"])
		}
	}
	return differ("mirrors in "+namespace, want, got)
}

// This is the one test that uses the base without an overlay, and so its selector.
func TestOperatorExampleFollowsTheLabel(t *testing.T) {
	t.Parallel()
	const label = "example.com/managed"
	ctx, r := t.Context(), startOperator(t, installBase(t, shared))
	steady, ns := r.tenant("clock"), r.tenant("edited", "gone")
	configMaps := shared.Client.CoreV1().ConfigMaps(ns)
	_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "unlabelled"}},
		metav1.CreateOptions{})
	must(t, err)
	must(t, shared.Label(ctx, steady, label, "true"))
	eventually(t, func() error { return r.mirrors(steady, "clock-mirror=first") })
	must(t, r.mirrors(ns))

	must(t, shared.Label(ctx, ns, label, "true"))
	eventually(t, func() error { return r.mirrors(ns, "edited-mirror=first", "gone-mirror=first") })
	r.write(ns, "edited", "second")
	must(t, configMaps.Delete(ctx, "gone-mirror", metav1.DeleteOptions{}))
	eventually(t, func() error { return r.mirrors(ns, "edited-mirror=second", "gone-mirror=first") })
	must(t, differ("open watches", 1, r.proxy.OpenWatches(ns)))

	must(t, shared.Unlabel(ctx, ns, label))
	eventually(t, func() error { return differ("open watches", 0, r.proxy.OpenWatches(ns)) })
	r.write(ns, "edited", "third")
	r.write(ns, "new", "first")
	must(t, configMaps.Delete(ctx, "gone", metav1.DeleteOptions{}))
	// There is one worker, so it reconciles this after whatever came before.
	r.write(steady, "clock", "second")
	eventually(t, func() error { return r.mirrors(steady, "clock-mirror=second") })
	must(t, r.mirrors(ns, "edited-mirror=second", "gone-mirror=first"))
	for _, request := range r.proxy.Requests() {
		if request.Method == http.MethodDelete {
			t.Errorf("the example deleted %s", request.Path)
		}
	}

	must(t, shared.Label(ctx, ns, label, "true"))
	eventually(t, func() error { return r.mirrors(ns, "edited-mirror=third", "new-mirror=first") })

	must(t, differ("ports", nil, listeningPorts(t, r.Process)))
	must(t, r.Stop(syscall.SIGTERM))
	must(t, r.mirrors(ns, "edited-mirror=third", "new-mirror=first"))
	must(t, errors.Join(shared.Unlabel(ctx, steady, label), shared.Unlabel(ctx, ns, label)))
}

func TestOperatorExampleIsReadyBesideAForbiddenTenant(t *testing.T) {
	t.Parallel()
	ctx, ns := t.Context(), shared.Name("tenant")
	_, err := shared.CreateNamespace(ctx, ns, map[string]string{tenantLabel: ns})
	must(t, err)
	r := startOperator(t, install(t, shared, ns), "-probes", "127.0.0.1:0")
	r.write(ns, "source", "first")
	awaitOutput(t, r.Process, ns+`.*is forbidden`)
	ports := listeningPorts(t, r.Process)
	must(t, differ("number of ports", 1, len(ports)))
	awaitPage(t, fmt.Sprintf("http://127.0.0.1:%d/readyz", ports[0]))

	must(t, r.in.grant(ctx, ns))
	eventually(t, func() error { return r.mirrors(ns, "source-mirror=first") })
	must(t, r.proxy.Set(testcluster.Refuse))
	must(t, r.Stop(syscall.SIGTERM))
}

func TestOperatorExampleFailsOnBadArguments(t *testing.T) {
	t.Parallel()
	absent := t.TempDir() + "/absent"
	for want, args := range map[string][]string{
		absent + ": ":                 {"-kubeconfig", absent},
		`unexpected argument "stray"`: {"-kubeconfig", absent, "stray"},
	} {
		expectFailure(t, runProgram(t, operatorExample, args...), want)
	}
}
