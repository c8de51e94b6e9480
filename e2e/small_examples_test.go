package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
)

// runExample starts a program with the fixture's rights.
func (f *fixture) runExample(folder string, args ...string) *testcluster.Process {
	f.Helper()
	kubeconfig, err := f.cluster.Kubeconfig(f.config)
	must(f.T, err)
	process, err := f.cluster.Run(f.Context(), folder, append([]string{"-kubeconfig", kubeconfig}, args...)...)
	must(f.T, err)
	f.Cleanup(func() { _ = process.Wait() }) // the end of the test's context kills it
	return process
}

func (f *fixture) awaitOutput(process *testcluster.Process, pattern string) {
	f.Helper()
	_, err := process.Await(f.Context(), pattern)
	must(f.T, err)
}

func TestMinimalExampleGreetsALabelledNamespace(t *testing.T) {
	t.Parallel()
	const label = "example.com/greet"
	f := newFixture(t, shared, lifecycle.Options{})
	process, ns := f.runExample("examples/minimal"), f.tenant()
	must(t, shared.Label(t.Context(), ns, label, "true"))
	f.awaitOutput(process, "hello, "+ns+"\n")
	must(t, shared.Unlabel(t.Context(), ns, label))
	f.awaitOutput(process, "goodbye, "+ns+": removed")
	must(t, process.Stop(syscall.SIGTERM))
}

func TestControllerExampleFollowsTheLabel(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	leaves, stays := f.tenant("first"), f.tenant()
	for _, ns := range []string{leaves, stays} {
		_, err := f.account.Grant(t.Context(), ns, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"update"}})
		must(t, err)
		f.label(ns)
	}
	process := f.runExample("examples/controller", "-selector", tenantLabel+"="+f.id)
	annotated := func(ns, name, want string) func() error {
		return func() error {
			configMap, err := shared.Client.CoreV1().ConfigMaps(ns).Get(t.Context(), name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			return differ("annotation", want, configMap.Annotations["example.com/entries"])
		}
	}
	eventually(t, annotated(leaves, "first", "0"))

	f.unlabel(leaves)
	f.awaitOutput(process, fmt.Sprintf("key=%s phase=Stopped", leaves))
	for _, ns := range []string{leaves, stays} {
		must(t, shared.Apply(t.Context(), ns, "{apiVersion: v1, kind: ConfigMap, metadata: {name: second}, data: {a: b}}"))
	}
	eventually(t, annotated(stays, "second", "1"))
	must(t, annotated(leaves, "second", "")())

	f.label(leaves)
	eventually(t, annotated(leaves, "second", "1"))
	must(t, process.Stop(syscall.SIGTERM))
}

func TestSmallExamplesNameAMissingKubeconfig(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"examples/minimal", "examples/controller"} {
		process, err := shared.Run(t.Context(), folder)
		must(t, err)
		if err := process.Wait(); err == nil || !strings.Contains(process.Output(), "-kubeconfig is required") {
			t.Errorf("%s ended with %v and printed %q", folder, err, process.Output())
		}
	}
}
