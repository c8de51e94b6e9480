package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const (
	builderPodManifest = `
apiVersion: v1
kind: Pod
metadata:
  name: builder
  labels: {owner: buildermgr, envName: go, envNamespace: %s, envResourceVersion: %q}
spec: {containers: [{name: builder, image: example.com/go-builder}]}`
	readyPatch = `{"status": {"phase": "Running", "podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}],
		"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "builder", "ready": true}]}}`
	deploymentManifest = `
apiVersion: apps/v1
kind: Deployment
metadata:
  name: %[1]s
  labels: {executorType: %[2]s, functionUid: %[3]q}
spec:
  replicas: 1
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: function, image: example.com/function}]}`
)

// The example runs in a process of its own, so that neither the proxy nor other
// tests are in its figures.
func TestFissionStaysFlatThroughLabelCycles(t *testing.T) {
	t.Parallel()
	const (
		cycles, warmUp = 200, 20
		// Under 3 KiB a cycle, for pools and buffers that still grow after the warm-up.
		heapAllowance = 512 << 10
	)
	ctx, steady, ns := t.Context(), shared.Name("tenant"), shared.Name("tenant")
	createFissionTenant(t, steady, "own", map[string]string{tenantLabel: steady}, true)
	createFissionTenant(t, ns, "own", nil, true)
	createWorkloads(t, steady)
	createWorkloads(t, ns)
	r := startFission(t, "-selector", tenantLabel+"="+steady)
	eventually(t, func() error { return r.logged(0, firstCalls(steady)...) })

	route := "/" + ns + "/own"
	started := append(firstCalls(ns), hostLine("would build", "packages", ns, "name=source pod=builder"))
	cycle := func() {
		from := len(r.Output())
		must(t, shared.Label(ctx, ns, tenantLabel, steady))
		eventually(t, func() error { return r.logged(from, started...) })
		eventually(t, func() error { return r.serves(ns, route) })
		must(t, shared.Unlabel(ctx, ns, tenantLabel))
		eventually(t, func() error { return r.logged(from, releases(ns, "removed")...) })
		must(t, r.answers(http.MethodGet, route, http.StatusNotFound))
	}
	settle := func() {
		eventually(t, func() error {
			return errors.Join(differ("goroutines", nil, r.stacksOf(ns)), differ("watches", 0, r.proxy.OpenWatches(ns)))
		})
	}
	for range warmUp {
		cycle()
	}
	settle()
	before := r.usage()
	for range cycles - warmUp {
		cycle()
	}
	settle()
	var after usage
	eventually(t, func() error {
		after = r.usage()
		return checkGrowth(before, after, usage{heapBytes: heapAllowance})
	})
	t.Logf("after %d cycles: %+v; after %d: %+v", warmUp, before, cycles, after)

	// The steady tenant has been idle all along, and was never disturbed.
	eventually(t, func() error {
		return r.logged(0, hostLine("would scale", "newdeploy", steady, "name=report replicas=0"),
			hostLine("would scale", "container", steady, "name=resize replicas=0"))
	})
	for _, line := range releases(steady, "") {
		if r.logged(0, line) == nil {
			t.Errorf("logged %s", line)
		}
	}
	must(t, r.Stop(syscall.SIGTERM))
}

// createWorkloads adds to hello.yaml what real hosts would have made of it.
func createWorkloads(t *testing.T, namespace string) {
	t.Helper()
	ctx := t.Context()
	get := func(resource, name string) *unstructured.Unstructured {
		objects := shared.Dynamic.Resource(schema.GroupVersionResource{
			Group:    "fission.io",
			Version:  "v1",
			Resource: resource,
		})
		obj, err := objects.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
		must(t, err)
		return obj
	}
	must(t, shared.Apply(ctx, namespace, fmt.Sprintf(builderPodManifest, namespace,
		get("environments", "go").GetResourceVersion())))
	_, err := shared.Client.CoreV1().Pods(namespace).
		Patch(ctx, "builder", types.MergePatchType, []byte(readyPatch), metav1.PatchOptions{}, "status")
	must(t, err)
	for function, executorType := range map[string]string{"report": "newdeploy", "resize": "container"} {
		must(t, shared.Apply(ctx, namespace, fmt.Sprintf(deploymentManifest, function, executorType,
			get("functions", function).GetUID())))
	}
}

func (r *fissionRun) usage() (u usage) {
	r.Helper()
	u.goroutines = r.profileFigure("goroutine?debug=1", "goroutine profile: total ")
	// The second collection empties sync.Pools.
	for range 2 {
		u.heapBytes = r.profileFigure("heap?debug=1&gc=1", "# HeapAlloc = ")
	}
	u.sockets, _ = r.proxy.Connections()
	return u
}

// profileFigure returns the number that follows prefix in one of the example's pprof profiles.
func (r *fissionRun) profileFigure(profile, prefix string) int {
	r.Helper()
	_, text := r.request(http.MethodGet, r.admin+"/debug/pprof/"+profile)
	figure, err := strconv.Atoi(strings.TrimPrefix(regexp.MustCompile(prefix+`\d+`).FindString(text), prefix))
	must(r.T, err)
	return figure
}
