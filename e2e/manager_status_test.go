package e2e

import (
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

func TestTheStatusPageNamesTenantsOnlyBehindAFilterOrWhenAsked(t *testing.T) {
	t.Parallel()
	letAllPass := func(*rest.Config, *http.Client) (metrics.Filter, error) {
		return func(_ logr.Logger, next http.Handler) (http.Handler, error) { return next, nil }, nil
	}
	for _, way := range []string{"default", "filter", "asked"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		address := listener.Addr().String()
		m := newManagerFixture(t, func(o *controllerruntime.Options, managerOpts *ctrl.Options) {
			o.ShowTenants = way == "asked"
			managerOpts.Metrics.BindAddress = address
			if way == "filter" {
				managerOpts.Metrics.FilterProvider = letAllPass
			}
		})
		bad := m.forbidden()
		m.listen()
		must(t, listener.Close())
		m.start()
		m.await(bad, lifecycle.Failed)
		_ = m.lists(&corev1.ConfigMapList{}, nil) // it fails, which puts the tenant's name in the source's error

		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/tenants", nil)
		must(t, err)
		req.Close = true
		resp, err := http.DefaultClient.Do(req)
		must(t, err)
		body, err := io.ReadAll(resp.Body)
		must(t, errors.Join(err, resp.Body.Close()))
		names := strings.Contains(string(body), bad) || strings.Contains(string(body), m.account.Name())
		if names != (way != "default") || !strings.Contains(string(body), `"Failed":1`) {
			t.Errorf("%s: got %s", way, body)
		}
	}
}

// A logBuffer is a log that a test may read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) has(words string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !strings.Contains(b.text.String(), words) {
		return fmt.Errorf("the log lacks %q:\n%s", words, &b.text)
	}
	return nil
}

func TestAForbiddenClusterScopedKindIsAnErrorAndHasNotSynced(t *testing.T) {
	t.Parallel()
	var log logBuffer
	m := newManagerFixture(t, func(o *controllerruntime.Options, _ *ctrl.Options) {
		o.Lifecycle.Logger = slog.New(slog.NewTextHandler(&log, nil))
	})
	m.start()
	informer, err := m.mgr.GetCache().GetInformer(m.reads, &corev1.Node{}, cache.BlockUntilSynced(false))
	must(t, err)
	eventually(t, func() error {
		return log.has(`level=ERROR msg="shared work is in trouble" err="nodes in cluster: failed to list: nodes is forbidden`)
	})
	m.await(m.served(), lifecycle.Active) // time enough for an informer that takes a failure for a sync
	must(t, differ("synced", false, informer.HasSynced()))

	m.allow("", "nodes")
	eventually(t, func() error {
		return errors.Join(differ("synced", true, informer.HasSynced()), m.lc.Health().SourceErr)
	})
}

func TestWatchingFailsForMissingRightsAndNotForAConversionWebhookThatIsDown(t *testing.T) {
	t.Parallel()
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "the pod is not ready", http.StatusServiceUnavailable)
	}))
	t.Cleanup(webhook.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw})
	kind := newTimers(t)
	must(t, shared.Apply(t.Context(), "", fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: timers.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Timer, plural: timers}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {url: %[2]q, caBundle: %[3]s}}
  versions:
    - {name: v1, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}`,
		kind.group, webhook.URL, base64.StdEncoding.EncodeToString(authority))))
	m := newManagerFixture(t, kind.addToScheme)
	ns := m.served()
	eventually(t, func() error { // the CRD takes a moment
		return shared.Apply(t.Context(), ns, `{apiVersion: `+kind.group+`/v2, kind: Timer, metadata: {name: x}}`)
	})
	check := m.tenants.Watching(&Timer{})
	m.start()
	eventually(t, func() error {
		return differ("the check", "the server refuses to list or watch timers."+kind.group, fmt.Sprint(check(nil)))
	})

	kind.allow(m, ns)
	eventually(t, func() error { return check(nil) })
	if err := m.get(ns, "x", &Timer{}); err == nil {
		t.Error("the kind has synced, so the conversion did not fail")
	}
}
