package e2e

import (
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
)

// The other tests trust the proxy to add no rights, and to do as it is told.
func TestProxyPassesIdentityAndObeysItsMode(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	ns := f.tenant()
	if _, err := f.client.CoreV1().Secrets(ns).List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a list without rights returned %v, want a 403", err)
	}
	configMaps := f.client.CoreV1().ConfigMaps(ns)
	open, err := configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	must(t, err)
	defer open.Stop()

	must(t, f.proxy.Set(testcluster.Stall))
	f.put(ns, "held", nil)
	listed := make(chan error, 1)
	go func() {
		_, err := configMaps.List(t.Context(), metav1.ListOptions{})
		listed <- err
	}()
	eventually(t, func() error { return differ("requests", 3, f.requestsIn(ns)) })
	select {
	case event := <-open.ResultChan():
		t.Fatalf("a stalled watch delivered %v", event)
	case err := <-listed:
		t.Fatalf("a stalled list returned %v", err)
	default:
	}
	must(t, f.proxy.Set(testcluster.Pass))
	must(t, errors.Join(<-listed, differ("event", "ADDED", string((<-open.ResultChan()).Type))))
	connections, dialled := f.proxy.Connections()
	must(t, differ("connections open and dialled, over HTTP/2", []int{1, 1}, []int{connections, dialled}))

	must(t, f.proxy.Set(testcluster.Gone))
	if event, ok := <-open.ResultChan(); ok {
		t.Errorf("an open watch got %v instead of ending", event)
	}
	resumed, err := configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	must(t, err)
	defer resumed.Stop()
	if err := apierrors.FromObject((<-resumed.ResultChan()).Object); !apierrors.IsResourceExpired(err) {
		t.Errorf("a resumed watch got %v, want a 410", err)
	}

	must(t, f.proxy.Set(testcluster.Cut))
	if err := f.client.CoreV1().RESTClient().Get().Resource("namespaces").MaxRetries(0).Do(t.Context()).Error(); err == nil {
		t.Error("a list passed a proxy that cuts")
	}
}

func (f *fixture) requestsIn(namespace string) (n int) {
	for _, r := range f.proxy.Requests() {
		if r.Namespace == namespace {
			n++
		}
	}
	return n
}
