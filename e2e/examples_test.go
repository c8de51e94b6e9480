package e2e

import (
	"fmt"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
)

// runExample starts a program with the fixture's rights.
func (f *fixture) runExample(folder string, args ...string) *testcluster.Process {
	f.Helper()
	kubeconfig, err := f.cluster.Kubeconfig(f.config)
	must(f.T, err)
	return runProgram(f.T, folder, append([]string{"-kubeconfig", kubeconfig}, args...)...)
}

func TestMinimalExampleGreetsALabelledNamespace(t *testing.T) {
	t.Parallel()
	const label = "example.com/greet"
	f := newFixture(t, shared, lifecycle.Options{})
	process, ns := f.runExample("examples/minimal"), f.tenant()
	must(t, shared.Label(t.Context(), ns, label, "true"))
	awaitOutput(t, process, "hello, "+ns+"\n")
	must(t, shared.Unlabel(t.Context(), ns, label))
	awaitOutput(t, process, "goodbye, "+ns+": removed")
	must(t, process.Stop(syscall.SIGTERM))
}

func TestControllerExampleFollowsTheLabel(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	leaves, stays := f.tenant("first"), f.tenant()
	for _, ns := range []string{leaves, stays} {
		f.allowVerbs(ns, "configmaps", "update")
		f.label(ns)
	}
	process := f.runExample("examples/controller", "-selector", f.selector())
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
	awaitOutput(t, process, fmt.Sprintf("key=%s phase=Stopped", leaves))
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
		expectFailure(t, runProgram(t, folder), "-kubeconfig is required")
	}
}
