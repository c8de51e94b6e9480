package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

const (
	fissionExample = "examples/fission"
	fissionDeploy  = fissionExample + "/deploy/"
	// A route that no other tenant has, to hello.yaml's function.
	triggerManifest = `
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: %[2]s}
spec: {prefix: /%[1]s/%[2]s, methods: [GET], functionref: {type: name, name: hello}}`
	routerRights = `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenure-fission}
rules: [{apiGroups: [fission.io], resources: [functions, httptriggers], verbs: [list, watch]}]`
)

// A fissionRun is the example's process, holding the shipped rights alone.
type fissionRun struct {
	*testing.T
	*testcluster.Process
	proxy         *testcluster.Proxy
	routes, admin string // the URLs of its two servers
}

// startFission runs the example on the shared server, behind a proxy.
func startFission(t *testing.T, args ...string) *fissionRun {
	t.Helper()
	proxy := newProxy(t, shared)
	r := runFission(t, proxy.Config(installFission(t, shared).Config), args...)
	r.proxy = proxy
	return r
}

// installFission applies the shipped account and its cluster-wide rights.
func installFission(t *testing.T, cluster *testcluster.Cluster) *testcluster.Account {
	t.Helper()
	must(t, cluster.ApplyFile(t.Context(), "", fissionDeploy+"cluster.yaml"))
	account, err := cluster.Account(t.Context(), "tenure-system", "tenure-fission")
	must(t, err)
	return account
}

// runFission returns once the example listens.
func runFission(t *testing.T, config *rest.Config, args ...string) *fissionRun {
	t.Helper()
	kubeconfig, err := shared.Kubeconfig(config)
	must(t, err)
	args = append([]string{"-kubeconfig", kubeconfig, "-listen", "127.0.0.1:0", "-admin", "127.0.0.1:0"}, args...)
	process := runProgram(t, fissionExample, args...)
	addresses := awaitOutput(t, process, `msg=listening routes=(\S+) admin=(\S+)\n`)
	return &fissionRun{T: t, Process: process, routes: "http://" + addresses[1], admin: "http://" + addresses[2]}
}

// createFissionTenant makes a namespace with the route /<namespace>/<route>.
func createFissionTenant(t *testing.T, namespace, route string, labels map[string]string, withRights bool) {
	t.Helper()
	_, err := shared.CreateNamespace(t.Context(), namespace, labels)
	must(t, err)
	if withRights {
		must(t, shared.ApplyFile(t.Context(), namespace, fissionDeploy+"tenant.yaml"))
	}
	must(t, shared.ApplyFile(t.Context(), namespace, fissionDeploy+"hello.yaml"))
	must(t, shared.Apply(t.Context(), namespace, fmt.Sprintf(triggerManifest, namespace, route)))
}

func (r *fissionRun) request(method, url string) (code int, body string) {
	r.Helper()
	code, body, err := fetch(r.T, method, url)
	must(r.T, err)
	return code, body
}

// serves returns an error unless the route with this prefix leads to the function "hello" in namespace.
func (r *fissionRun) serves(namespace, prefix string) error {
	code, body := r.request(http.MethodGet, r.routes+prefix+"/world")
	want := fmt.Sprintf(`200 {"namespace":%q,"function":"hello","path":"/world"}`, namespace)
	return differ("GET "+prefix, want, fmt.Sprint(code, " ", strings.TrimSpace(body)))
}

func (r *fissionRun) answers(method, path string, want int) error {
	code, _ := r.request(method, r.routes+path)
	return differ(method+" "+path, want, code)
}

func (r *fissionRun) stacksOf(namespace string) []string {
	_, profile := r.request(http.MethodGet, r.admin+"/debug/pprof/goroutine?debug=1")
	return stacksIn(profile, namespace)
}

// firstCalls has what each host logs for hello.yaml.
func firstCalls(namespace string) []string {
	return []string{
		hostLine("would proxy", "router", namespace, "name=hello\n"),
		hostLine("would ensure pool", "poolmgr", namespace, "name=go size=2\n"),
		hostLine("would deploy", "newdeploy", namespace, "name=report change=Create\n"),
		hostLine("would deploy", "container", namespace, "name=resize change=Create\n"),
		hostLine("would ensure builder", "environments", namespace, "name=go-"),
	}
}

// releases returns what each host logs when a namespace stops.
func releases(namespace, cause string) (lines []string) {
	for _, component := range []string{"router", "poolmgr", "newdeploy", "container", "environments", "packages"} {
		lines = append(lines, hostLine("namespace released", component, namespace, "cause="+cause))
	}
	return lines
}

func hostLine(message, component, namespace, rest string) string {
	return fmt.Sprintf("msg=%q component=%s namespace=%s %s", message, component, namespace, rest)
}

// logged returns an error unless each line is in the output from an offset on.
func (r *fissionRun) logged(from int, lines ...string) error {
	output := r.Output()[from:]
	for _, line := range lines {
		if !strings.Contains(output, line) {
			return fmt.Errorf("not logged: %s", line)
		}
	}
	return nil
}

// This is the one test that uses the default selector.
func TestFissionExampleFollowsTheLabel(t *testing.T) {
	t.Parallel()
	const label = "fission.io/managed"
	ctx, managed := t.Context(), map[string]string{label: "true"}
	steady, ns := shared.Name("tenant"), shared.Name("tenant")
	createFissionTenant(t, steady, "old", managed, true)
	createFissionTenant(t, ns, "old", nil, true)
	r := startFission(t)
	eventually(t, func() error { return errors.Join(r.serves(steady, "/hello"), r.serves(steady, "/"+steady+"/old")) })
	must(t, r.answers(http.MethodPost, "/hello", http.StatusMethodNotAllowed))
	must(t, r.answers(http.MethodGet, "/debug/pprof/", http.StatusNotFound))
	old := "/" + ns + "/old"
	must(t, r.answers(http.MethodGet, old, http.StatusNotFound))

	for range 2 {
		from := len(r.Output())
		must(t, shared.Label(ctx, ns, label, "true"))
		eventually(t, func() error { return errors.Join(r.serves(ns, old), r.logged(from, firstCalls(ns)...)) })
		if len(r.stacksOf(ns)) == 0 || r.proxy.OpenWatches(ns) == 0 {
			t.Fatal("a served namespace shows no goroutines or no watches, so the checks below prove nothing")
		}
		must(t, shared.Unlabel(ctx, ns, label))
		eventually(t, func() error {
			return errors.Join(r.answers(http.MethodGet, old, http.StatusNotFound),
				r.logged(from, releases(ns, "removed")...),
				differ("goroutines", nil, r.stacksOf(ns)), differ("watches", 0, r.proxy.OpenWatches(ns)))
		})
	}

	must(t, shared.Label(ctx, ns, label, "true"))
	eventually(t, func() error { return r.serves(ns, old) })
	must(t, shared.DeleteNamespace(ctx, ns))
	createFissionTenant(t, ns, "new", managed, false)
	awaitOutput(t, r.Process, ns+`.*is forbidden`)
	must(t, shared.ApplyFile(ctx, ns, fissionDeploy+"tenant.yaml"))
	eventually(t, func() error { return r.serves(ns, "/"+ns+"/new") })
	must(t, r.answers(http.MethodGet, old, http.StatusNotFound))
	// The newcomer has the same route, but the older tenant keeps it.
	must(t, r.serves(steady, "/hello"))

	must(t, r.Stop(syscall.SIGTERM))
	for _, request := range r.proxy.Requests() {
		if request.Method != http.MethodGet {
			t.Errorf("the example sent %s %s", request.Method, request.Path)
		}
	}
	must(t, errors.Join(shared.Unlabel(ctx, steady, label), shared.Unlabel(ctx, ns, label)))
}

func TestFissionExampleRoutesWithTheRoutersRightsAlone(t *testing.T) {
	t.Parallel()
	ctx, ns := t.Context(), shared.Name("tenant")
	createFissionTenant(t, ns, "own", map[string]string{tenantLabel: ns}, true)
	must(t, shared.Apply(ctx, ns, routerRights))
	r := startFission(t, "-selector", tenantLabel+"="+ns)
	awaitOutput(t, r.Process, ns+`.*is forbidden`)
	eventually(t, func() error { return r.serves(ns, "/hello") })

	must(t, shared.ApplyFile(ctx, ns, fissionDeploy+"tenant.yaml"))
	eventually(t, func() error { return r.logged(0, firstCalls(ns)...) })
	if r.logged(0, hostLine("namespace released", "router", ns, "")) == nil {
		t.Error("the router stopped when the other components failed")
	}
	must(t, r.Stop(syscall.SIGTERM))
}

func TestFissionExampleExitsCleanlyOnASignal(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		signal os.Signal
		mode   testcluster.Mode
	}{
		"SIGINT":               {syscall.SIGINT, testcluster.Pass},
		"SIGTERM in an outage": {syscall.SIGTERM, testcluster.Refuse},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := shared.Name("tenant")
			createFissionTenant(t, ns, "own", map[string]string{tenantLabel: ns}, true)
			r := startFission(t, "-selector", tenantLabel+"="+ns)
			eventually(t, func() error { return errors.Join(r.serves(ns, "/hello"), r.logged(0, firstCalls(ns)...)) })

			must(t, r.proxy.Set(test.mode))
			if test.mode == testcluster.Refuse {
				awaitOutput(t, r.Process, ns+`.*connection refused`)
				must(t, r.serves(ns, "/hello"))
			}
			must(t, r.Stop(test.signal))
			must(t, r.logged(0, releases(ns, "shutdown")...))
		})
	}
}

func TestFissionExampleExitCodeSaysWhetherItWorked(t *testing.T) {
	t.Parallel()
	tour := runProgram(t, fissionExample)
	must(t, tour.Wait())

	absent := t.TempDir() + "/absent"
	expectFailure(t, runProgram(t, fissionExample, "-kubeconfig", absent), absent)
}

func TestFissionExampleServesProbesStatusAndMetrics(t *testing.T) {
	t.Parallel()
	served, refused := shared.Name("tenant"), shared.Name("tenant")
	createFissionTenant(t, served, "own", map[string]string{tenantLabel: served}, true)
	createFissionTenant(t, refused, "own", map[string]string{tenantLabel: served}, false)
	r := startFission(t, "-selector", tenantLabel+"="+served)
	// Until the router has started, it answers 503 for every path.
	eventually(t, func() error { return r.answers(http.MethodGet, "/unknown", http.StatusNotFound) })
	for path, patterns := range map[string][]string{
		"/healthz": nil,
		"/readyz":  nil, // although one tenant fails
		"/status":  {`"` + served + `"`, `"` + refused + `"`, "is forbidden"},
		"/metrics": {`tenure_keys{phase="Active"} 1`, `tenure_keys{phase="Failed"} 1`, "tenure_ready 1"},
	} {
		awaitPage(t, r.admin+path, patterns...)
		must(t, r.answers(http.MethodGet, path, http.StatusNotFound))
	}
	must(t, r.Stop(syscall.SIGTERM))
}
