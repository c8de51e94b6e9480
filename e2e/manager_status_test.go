package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
)

// A listeningSocket learns which port the kernel has given to a manager's metrics server. A port that the
// test had picked could be taken by the time that the manager asks for it.
type listeningSocket struct{ descriptor atomic.Int64 }

// capture is a net.ListenConfig's Control, and so is called before the socket is bound.
func (s *listeningSocket) capture(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(descriptor uintptr) { s.descriptor.Store(int64(descriptor)) }) //nolint:gosec // it fits
}

func (s *listeningSocket) awaitPort(t *testing.T) (port int) {
	t.Helper()
	eventually(t, func() error {
		descriptor := int(s.descriptor.Load())
		if descriptor == 0 {
			return errors.New("the server has no socket yet")
		}
		address, err := syscall.Getsockname(descriptor)
		if bound, ok := address.(*syscall.SockaddrInet4); ok {
			port = bound.Port
		}
		return errors.Join(err, differ("the socket is bound", true, port != 0))
	})
	return port
}

func TestTheStatusPageNamesTenantsOnlyBehindAFilterOrWhenAsked(t *testing.T) {
	t.Parallel()
	letAllPass := func(*rest.Config, *http.Client) (metrics.Filter, error) {
		return func(_ logr.Logger, next http.Handler) (http.Handler, error) { return next, nil }, nil
	}
	for _, way := range []string{"default", "filter", "asked"} {
		var socket listeningSocket
		m := newManagerFixture(t, func(o *controllerruntime.Options, managerOpts *ctrl.Options) {
			o.ShowTenants = way == "asked"
			managerOpts.Metrics.BindAddress = "127.0.0.1:0"
			managerOpts.Metrics.ListenConfig.Control = socket.capture
			if way == "filter" {
				managerOpts.Metrics.FilterProvider = letAllPass
			}
		})
		bad := m.forbidden()
		m.listen()
		m.start()
		m.await(bad, lifecycle.Failed)
		// This List fails, which puts the tenant's name in the source's error.
		_ = m.lists(&corev1.ConfigMapList{}, nil)

		body := awaitPage(t, fmt.Sprintf("http://127.0.0.1:%d/tenants", socket.awaitPort(t)), `"Failed":1`)
		hasNames := strings.Contains(body, bad) || strings.Contains(body, m.account.Name())
		if hasNames != (way != "default") {
			t.Errorf("%s: got %s", way, body)
		}
	}
}

func TestAForbiddenClusterScopedKindIsAnErrorAndHasNotSynced(t *testing.T) {
	t.Parallel()
	var log testcluster.Log
	m := newManagerFixture(t, func(o *controllerruntime.Options, _ *ctrl.Options) {
		o.Lifecycle.Logger = slog.New(slog.NewTextHandler(&log, nil))
	})
	m.start()
	informer, err := m.mgr.GetCache().GetInformer(m.reads, &corev1.Node{}, cache.BlockUntilSynced(false))
	must(t, err)
	eventually(t, func() error {
		const want = `level=ERROR msg="shared work is in trouble" err="nodes in cluster: failed to list: nodes is forbidden`
		if !strings.Contains(log.String(), want) {
			return fmt.Errorf("the log lacks %q:\n%s", want, &log)
		}
		return nil
	})
	// An informer that took a failure for a sync would say so by the time that a tenant has started.
	m.await(m.served(), lifecycle.Active)
	must(t, differ("synced", false, informer.HasSynced()))

	m.allow("", "nodes")
	eventually(t, func() error {
		return errors.Join(differ("synced", true, informer.HasSynced()), m.lc.Health().SourceErr)
	})
}

func TestWatchingFailsForMissingRightsAndNotForAConversionWebhookThatIsDown(t *testing.T) {
	t.Parallel()
	webhook := serveWebhook(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "the pod is not ready", http.StatusServiceUnavailable)
	}))
	kind := newTimers(t)
	kind.installWith(fmt.Sprintf(`
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %s}}
  versions:
    - {name: v1, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}`,
		*webhook.URL, base64.StdEncoding.EncodeToString(webhook.CABundle)))
	m := newManagerFixture(t, kind.addToScheme)
	ns := m.served()
	// The server takes a moment to serve a new CRD.
	eventually(t, func() error {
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

func TestStatusNamesWhatIsStuckInATerminatingTenantThatHasLostItsRights(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns := m.forbidden("held")
	revoke := m.mayWrite(ns, "patch", "", "configmaps")
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "held "+ourFinalizer)
	m.awaitWatches(ns, 1)
	must(t, shared.Client.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))
	must(t, revoke(t.Context()))
	m.delete(ns, "held")

	text := fmt.Sprint(m.await(ns, lifecycle.Degraded).Err)
	for _, words := range []string{"is being deleted", "ConfigMap", "held", ourFinalizer, "forbidden"} {
		if !strings.Contains(text, words) {
			t.Errorf("status lacks %q: %s", words, text)
		}
	}
}

func TestStatusSaysAfterARestartThatAForbiddenTenantIsBeingDeleted(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns := m.forbidden()
	must(t, shared.Client.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))
	m.served("x")
	must(t, m.controller().Complete(m.record()))
	m.start()
	eventually(t, func() error {
		status, _ := m.lc.Status(ns)
		saysSo := status.Terminating && strings.Contains(fmt.Sprint(status.Err), "is being deleted")
		return differ("status says so", true, saysSo)
	})
	// That tenant can never be read again, so it must hold up no List.
	must(t, m.lists(&corev1.ConfigMapList{}, []string{"x"}))
}
