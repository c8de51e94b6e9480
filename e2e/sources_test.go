package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

// accountInNamespace returns a new namespace, and an account that may only list and
// watch resource there.
func accountInNamespace(t *testing.T, resource string, names ...string) (string, *testcluster.Account, *kubernetes.Clientset) {
	t.Helper()
	namespace, rule := shared.Name("system"), testcluster.ListWatch("", resource)
	rule.ResourceNames = names
	_, err := shared.CreateNamespace(t.Context(), namespace, nil)
	must(t, err)
	account, err := shared.NewAccount(t.Context())
	must(t, err)
	_, err = account.Grant(t.Context(), namespace, rule)
	must(t, err)
	client, err := kubernetes.NewForConfig(account.Config)
	must(t, err)
	return namespace, account, client
}

func runUntilTestEnds[K comparable](t *testing.T, lc *lifecycle.Lifecycle[K], source lifecycle.Source[K]) {
	ran := make(chan error, 1)
	go func() { ran <- lc.Run(t.Context(), source) }()
	t.Cleanup(func() { must(t, <-ran) })
}

func TestConfigMapSourceNeedsRightsToOneObjectAlone(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	namespace, _, client := accountInNamespace(t, "configmaps", "tenants")
	if _, err := client.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Fatalf("listing all ConfigMaps returned %v, want Forbidden", err)
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	runUntilTestEnds(t, lc, resolver.ConfigMap(client.CoreV1().ConfigMaps(namespace), "tenants", "list"))
	expect := func(trouble string, wanted ...string) {
		t.Helper()
		eventually(t, func() error {
			health := lc.Health()
			if !strings.Contains(fmt.Sprint(health.SourceErr), trouble) || health.Ready != (len(wanted) > 0) {
				return fmt.Errorf("want %q in %+v", trouble, health)
			}
			return differ("keys", wanted, slices.Sorted(slices.Values(lc.Desired())))
		})
	}
	write := func(list string) {
		t.Helper()
		must(t, shared.Apply(ctx, namespace, fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: tenants}\ndata: {list: %q}", list)))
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

// It is not parallel, because it measures the whole process.
func TestRotatingCredentialsLeavesHeapGoroutinesAndSocketsFlat(t *testing.T) {
	// Older versions of client-go never evict a cached transport.
	featuretesting.SetFeatureDuringTest(t, features.ClientsAllowTLSCacheGC, false)
	// HTTP/2's health check timer holds a closed connection's buffers until it
	// fires, by default after 30 s.
	t.Setenv("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "1")
	// The padding makes a cached transport stand out from the heap's noise.
	const warmUp, rotations, padding = 10, 500, 8 << 10
	ctx, proxy := t.Context(), newProxy(t, shared)
	namespace, account, hub := accountInNamespace(t, "secrets")
	remote := proxy.Config(account.Config)
	source, err := kubeconfig.New(hub.CoreV1().Secrets(namespace), kubeconfig.Options{Selector: "cluster"})
	must(t, err)

	lc, connected := lifecycle.New[kubeconfig.Cluster](lifecycle.Options{}), make(chan error)
	must(t, lc.Register("client", lifecycle.StartFunc[kubeconfig.Cluster](func(ctx context.Context, s *lifecycle.Scope[kubeconfig.Cluster]) error {
		config, err := source.Config(s)
		if err == nil {
			err = typedcorev1.NewForConfigOrDie(config).RESTClient().Get().AbsPath("/version").Do(ctx).Error()
		}
		select {
		case connected <- err:
		case <-ctx.Done():
		}
		return err
	})))
	runUntilTestEnds(t, lc, source)

	secrets := shared.Client.CoreV1().Secrets(namespace)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "east", Labels: map[string]string{"cluster": "true"}}}
	rotate := func(n int) {
		authority := fmt.Appendf(nil, "%d%s\n%s", n, strings.Repeat("#", padding), remote.CAData) // PEM skips what precedes a block
		content, err := clientcmd.Write(api.Config{
			CurrentContext: "east",
			Contexts:       map[string]*api.Context{"east": {Cluster: "east", AuthInfo: "robot"}},
			Clusters:       map[string]*api.Cluster{"east": {Server: remote.Host, TLSServerName: remote.ServerName, CertificateAuthorityData: authority}},
			AuthInfos:      map[string]*api.AuthInfo{"robot": {Token: remote.BearerToken}},
		})
		must(t, err)
		if secret.Data = map[string][]byte{"kubeconfig": content}; n == 0 {
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		} else {
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		must(t, err)
		must(t, <-connected)
	}

	for n := range warmUp {
		rotate(n)
	}
	heapBefore, goroutinesBefore := heapAndGoroutines()
	for n := range rotations {
		rotate(warmUp + n)
	}
	var growth string
	eventually(t, func() error {
		heap, goroutines := heapAndGoroutines()
		sockets, _ := proxy.Connections()
		growth = fmt.Sprintf("heap %+d KiB, goroutines %+d, %d sockets open", (heap-heapBefore)>>10, goroutines-goroutinesBefore, sockets)
		if heap-heapBefore > rotations*padding/2 || goroutines-goroutinesBefore > 10 || sockets != 1 {
			return errors.New(growth)
		}
		return nil
	})
	t.Log(growth)
	if _, dialled := proxy.Connections(); dialled < warmUp+rotations {
		t.Errorf("only %d connections were made, so the rotations shared some", dialled)
	}
}

func TestFissionExampleServesProbesStatusAndMetrics(t *testing.T) {
	t.Parallel()
	served, refused := shared.Name("tenant"), shared.Name("tenant")
	createFissionTenant(t, served, "own", map[string]string{tenantLabel: served}, true)
	createFissionTenant(t, refused, "own", map[string]string{tenantLabel: served}, false)
	r := startFission(t, "-selector", tenantLabel+"="+served)
	// Until the router has started, it answers 503 for every path.
	eventually(t, func() error { return r.answers(http.MethodGet, "/unknown", http.StatusNotFound) })
	for path, wants := range map[string][]string{
		"/healthz": nil,
		"/readyz":  nil, // although one tenant fails
		"/status":  {`"` + served + `"`, `"` + refused + `"`, "is forbidden"},
		"/metrics": {`tenure_keys{phase="Active"} 1`, `tenure_keys{phase="Failed"} 1`, "tenure_ready 1"},
	} {
		eventually(t, func() error {
			code, body := r.request(http.MethodGet, r.admin+path)
			if code != http.StatusOK || slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(body, want) }) {
				return fmt.Errorf("GET %s: want 200 with %q, got %d:\n%s", path, wants, code, body)
			}
			return nil
		})
		must(t, r.answers(http.MethodGet, path, http.StatusNotFound))
	}
	must(t, r.Stop(syscall.SIGTERM))
}
