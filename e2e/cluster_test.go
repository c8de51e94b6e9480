package e2e

import (
	"context"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"golang.org/x/sync/errgroup"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// startCluster starts a server without CRDs, for a test that would disturb the shared one.
func startCluster(t *testing.T, admissionPlugins ...string) *testcluster.Cluster {
	t.Helper()
	cluster, err := testcluster.StartWithoutCRDs(admissionPlugins...)
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	return cluster
}

// startNamespaceController runs kube-controller-manager's, or else a stand-in. It must not run on the
// shared server, where it would remove the namespaces that other tests keep terminating.
func startNamespaceController(t *testing.T, cluster *testcluster.Cluster) (isReal bool, stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	isReal, wait, err := cluster.RunNamespaceController(ctx)
	must(t, err)
	t.Log("the namespace controller is kube-controller-manager's:", isReal)
	t.Cleanup(wait)
	return isReal, func() {
		cancel()
		wait()
	}
}

func newProxy(t *testing.T, cluster *testcluster.Cluster) *testcluster.Proxy {
	t.Helper()
	proxy, err := cluster.NewProxy()
	must(t, err)
	t.Cleanup(func() { must(t, proxy.Close()) })
	return proxy
}

func newRelay(t *testing.T) *testcluster.Relay {
	t.Helper()
	relay, err := shared.NewRelay()
	must(t, err)
	t.Cleanup(func() { must(t, relay.Close()) })
	return relay
}

// newNamespace creates a namespace without labels on the shared server.
func newNamespace(t *testing.T) string {
	t.Helper()
	name := shared.Name("own")
	_, err := shared.CreateNamespace(t.Context(), name, nil)
	must(t, err)
	return name
}

// awaitNamespaceGone shows the namespace controller's report if the namespace stays.
func awaitNamespaceGone(t *testing.T, cluster *testcluster.Cluster, name string) {
	t.Helper()
	eventually(t, func() error {
		found, err := cluster.Client.CoreV1().Namespaces().Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("%s is still there: %v", name, found.Status.Conditions)
	})
}

// pageSize is the limit that client-go's pager puts on a list.
const pageSize = 500

// configMapName pads i, so that the server lists the names in the order of i.
func configMapName(i int) string { return fmt.Sprintf("config-%04d", i) }

func createConfigMaps(t *testing.T, cluster *testcluster.Cluster, namespace string, n int, labels map[string]string) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for i := range n {
		group.Go(func() error {
			obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: configMapName(i), Labels: labels}}
			_, err := cluster.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), obj, metav1.CreateOptions{})
			return err
		})
	}
	must(t, group.Wait())
}

// grantRule returns once the server honours rule. The namespace "" stands for all.
func grantRule(
	t *testing.T, account *testcluster.Account, namespace string, rule rbacv1.PolicyRule,
) (revoke func(context.Context) error) {
	t.Helper()
	revoke, err := account.Grant(t.Context(), namespace, rule)
	must(t, err)
	return revoke
}

// grantLeases grants what shards need.
func grantLeases(t *testing.T, account *testcluster.Account, namespace string) {
	t.Helper()
	verbs := []string{"get", "list", "create", "update", "delete"}
	grantRule(t, account, namespace, testcluster.Rule(coordinationv1.GroupName, "leases", verbs...))
}

// accountInNamespace returns a new namespace, and an account that may only list and
// watch resource there.
func accountInNamespace(
	t *testing.T, resource string, names ...string,
) (string, *testcluster.Account, *kubernetes.Clientset) {
	t.Helper()
	namespace, rule := shared.Name("system"), testcluster.ListWatch("", resource)
	rule.ResourceNames = names
	_, err := shared.CreateNamespace(t.Context(), namespace, nil)
	must(t, err)
	account, err := shared.NewAccount(t.Context())
	must(t, err)
	grantRule(t, account, namespace, rule)
	client, err := kubernetes.NewForConfig(account.Config)
	must(t, err)
	return namespace, account, client
}

func clientOf(t *testing.T, config *rest.Config) *kubernetes.Clientset {
	t.Helper()
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	return client
}

// kubeconfigText returns what a Secret holds for config.
func kubeconfigText(t *testing.T, config *rest.Config) []byte {
	t.Helper()
	text, err := clientcmd.Write(testcluster.KubeconfigOf(config))
	must(t, err)
	return text
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// An interceptor stands between a client and next, its transport.
type interceptor func(req *http.Request, next http.RoundTripper) (*http.Response, error)

// intercept gives f the requests of the clients that are made from config later.
func intercept(config *rest.Config, f interceptor) {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) { return f(req, next) })
	})
}

// serveWebhook serves handler until the test ends, and returns how the API server can reach it.
func serveWebhook(t *testing.T, handler http.Handler) admissionregistrationv1.WebhookClientConfig {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return admissionregistrationv1.WebhookClientConfig{URL: &server.URL, CABundle: authority}
}

// webhookRules selects one operation on one resource.
func webhookRules(
	operation admissionregistrationv1.OperationType, group, resource string,
) []admissionregistrationv1.RuleWithOperations {
	return []admissionregistrationv1.RuleWithOperations{{
		Operations: []admissionregistrationv1.OperationType{operation},
		Rule: admissionregistrationv1.Rule{
			APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{resource},
		},
	}}
}
