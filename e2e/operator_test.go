package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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
	if folder != operatorExample { // the released example lacks these
		flags = slices.DeleteFunc(flags, func(flag string) bool {
			return strings.HasPrefix(flag, "-max-bytes-per-tenant=") || strings.HasPrefix(flag, "-records-only=")
		})
	}
	var err error
	r.Process, err = in.cluster.Run(t.Context(), folder, append(flags, args...)...)
	must(t, err)
	t.Cleanup(func() {
		_ = r.Wait() // the end of the test's context has killed it, if the test did not stop it
		if t.Failed() {
			output := r.Output()
			t.Logf("the end of the example's output:\n%s", output[max(0, len(output)-16<<10):])
		}
	})
	return r
}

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

// ports returns the TCP ports that the process listens on, as Linux reports them.
func (r *operatorRun) ports() (ports []uint64) {
	r.Helper()
	proc := fmt.Sprintf("/proc/%d/", r.PID())
	descriptors, err := filepath.Glob(proc + "fd/*")
	must(r.T, err)
	open := map[string]bool{}
	for _, descriptor := range descriptors {
		if target, err := os.Readlink(descriptor); err == nil { // it may have closed since
			open[target] = true
		}
	}
	tables, err := filepath.Glob(proc + "net/tcp*")
	must(r.T, err)
	for _, table := range tables {
		content, err := os.ReadFile(table) //nolint:gosec // a child process, under /proc
		must(r.T, err)
		for line := range strings.Lines(string(content)) {
			const address, state, inode, listening = 1, 3, 9, "0A"
			if row := strings.Fields(line); row[state] == listening && open["socket:["+row[inode]+"]"] {
				_, hex, _ := strings.Cut(row[address], ":")
				port, err := strconv.ParseUint(hex, 16, 16)
				must(r.T, err)
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// This is the one test that uses the base without an overlay, and so its selector.
func TestOperatorExampleFollowsTheLabel(t *testing.T) {
	t.Parallel()
	const label = "example.com/managed"
	ctx, r := t.Context(), startOperator(t, installBase(t, shared))
	steady, ns := r.tenant("clock"), r.tenant("edited", "gone")
	configMaps := shared.Client.CoreV1().ConfigMaps(ns)
	_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "unlabelled"}}, metav1.CreateOptions{})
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
	r.write(steady, "clock", "second") // the one worker gets to this after whatever came before
	eventually(t, func() error { return r.mirrors(steady, "clock-mirror=second") })
	must(t, r.mirrors(ns, "edited-mirror=second", "gone-mirror=first"))
	for _, request := range r.proxy.Requests() {
		if request.Method == http.MethodDelete {
			t.Errorf("the example deleted %s", request.Path)
		}
	}

	must(t, shared.Label(ctx, ns, label, "true"))
	eventually(t, func() error { return r.mirrors(ns, "edited-mirror=third", "new-mirror=first") })

	must(t, differ("ports", nil, r.ports()))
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
	_, err = r.Await(ctx, ns+`.*is forbidden`)
	must(t, err)
	ports := r.ports()
	must(t, differ("number of ports", 1, len(ports)))
	eventually(t, func() error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/readyz", ports[0]), nil)
		must(t, err)
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		return errors.Join(resp.Body.Close(), differ("readyz", http.StatusOK, resp.StatusCode))
	})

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
		process, err := shared.Run(t.Context(), operatorExample, args...)
		must(t, err)
		if err := process.Wait(); err == nil || !strings.Contains(process.Output(), want) {
			t.Errorf("with %q it ended with %v:\n%s", args, err, process.Output())
		}
	}
}
