// Package tenanttest makes a tenant forbidden, slow or departing in a test of your own manager.
//
// envtest's config may do anything, its server answers at once, and it runs no namespace
// controller, so a test meets none of those by itself. Make a [Cluster] from that config, run the
// manager on [Cluster.Config], and keep the original for the test's own reads and writes.
// lifecycletest.WaitForPhase waits until a change has reached the manager.
//
// Each change returns a function that undoes it. Both end the test if they fail, so call them on
// the goroutine of the t that they were given. The package starts no goroutine.
package tenanttest

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// timeout bounds each change. It is long so that a busy machine fails no test, and only a failure uses
// it up.
const timeout = time.Minute

// A Cluster is one manager's view of an API server. It is safe for concurrent use, so parallel
// tests can share one if each has tenants of its own.
type Cluster struct {
	config *rest.Config
	faults *faults

	namespaces corev1client.NamespaceInterface
	discovery  discovery.ServerResourcesInterface
	objects    metadata.Interface
	// objectsAsNobody shows whether the server refuses the user that Forbid puts in the manager's place.
	objectsAsNobody metadata.Interface
}

// New returns a Cluster for admin, which must have all rights, as envtest's config has. It makes
// no request, and does not change admin.
func New(t testing.TB, admin *rest.Config) *Cluster {
	t.Helper()
	if admin == nil {
		t.Fatal("tenanttest: the config is nil")
	}
	c := &Cluster{config: rest.CopyConfig(admin), faults: newFaults()}
	c.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &transport{faults: c.faults, next: next}
	})
	must(t, "make the clients", c.connect(admin))
	return c
}

// connect makes the Cluster's own clients, which no fault affects.
func (c *Cluster) connect(admin *rest.Config) error {
	// A deletion lists every kind, including the deprecated ones, so turn off rate limits and warnings.
	admin = rest.CopyConfig(admin)
	admin.QPS = -1
	admin.RateLimiter = nil
	admin.WarningHandlerWithContext = rest.NoWarnings{}

	core, err := corev1client.NewForConfig(admin)
	if err != nil {
		return err
	}
	c.namespaces = core.Namespaces()
	c.discovery, err = discovery.NewDiscoveryClientForConfig(admin)
	if err != nil {
		return err
	}
	c.objects, err = metadata.NewForConfig(admin)
	if err != nil {
		return err
	}
	admin.Impersonate = rest.ImpersonationConfig{UserName: nobody}
	c.objectsAsNobody, err = metadata.NewForConfig(admin)
	return err
}

// Config returns a new copy of the config for the manager. Forbid and Slow affect only the clients
// that are made from it. Set its Impersonate to run with the rights of your own service account.
func (c *Cluster) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Forbid has the server refuse each request within namespace, as if the manager's RoleBinding had
// been removed, until undo is called or t ends. The 403 is the server's own, for a user without
// rights. The namespace need not exist yet.
//
// The open watches in the namespace end at once, where a real server would let them run for up to
// ten minutes. Requests across all namespaces, and those for the Namespace object, still succeed
// and still show the tenant, because no RoleBinding grants them.
func (c *Cluster) Forbid(t testing.TB, namespace string) (undo func()) {
	t.Helper()
	checkName(t, namespace)
	ctx, cancel := newContext()
	defer cancel()
	configMaps := c.objectsAsNobody.Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	_, err := configMaps.Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err == nil {
		t.Fatalf("tenanttest: cannot forbid %s, because the server lets any user in; "+
			"start it with RBAC, as envtest does by default", namespace)
	}
	// A config that may not impersonate gets a 403 as well, which fails the request all the same.
	if !apierrors.IsForbidden(err) {
		must(t, "forbid "+namespace, err)
	}
	return c.add(t, &fault{namespace: namespace, forbids: true})
}

// Slow holds each request within namespace for delay before it is sent, until undo is called or t
// ends. That also sends the requests that are being held, so an hour stands for a tenant that
// hangs. Open watches, and requests across all namespaces, are not delayed.
func (c *Cluster) Slow(t testing.TB, namespace string, delay time.Duration) (undo func()) {
	t.Helper()
	checkName(t, namespace)
	if delay <= 0 {
		t.Fatalf("tenanttest: the delay for %s must be positive, not %v", namespace, delay)
	}
	return c.add(t, &fault{namespace: namespace, delay: delay})
}

// add puts f in force until undo is called or t ends.
func (c *Cluster) add(t testing.TB, f *fault) (undo func()) {
	c.faults.add(f)
	undo = sync.OnceFunc(func() { c.faults.remove(f) })
	t.Cleanup(undo)
	return undo
}

// newContext returns the context for one change. It does not descend from the test's, which has ended
// by the time that a cleanup calls an undo.
func newContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), timeout)
}

func checkName(t testing.TB, namespace string) {
	t.Helper()
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		t.Fatalf("tenanttest: %q is not the name of a namespace", namespace)
	}
}

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("tenanttest: %s: %v", doing, err)
	}
}
