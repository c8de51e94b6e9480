package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func (p replicated) addFinalizing() {
	must(p.T, p.controller().Complete(p.finalizer(&corev1.ConfigMap{}, atOnce)))
}

// heldNamespace has a binding that the holder can keep, and that alone grants the rights.
func (p replicated) heldNamespace() (*holderProgram, string, controllerruntime.Options) {
	h := &holderProgram{fixture: p.fixture}
	h.grantHolder("")
	ns, err := h.newTenant()
	must(p.T, err)
	h.patchRights(ns, "roles", `{"rules":[{"apiGroups":[""],"resources":["configmaps"],"verbs":["list","watch","patch"]}]}`)
	h.awaitAccess(ns, true)
	p.put(ns, "x", nil)
	return h, ns, controllerruntime.Options{
		Selector: tenantLabel + "=" + p.id, Finalizers: []string{ourFinalizer},
		Rights: rights.Options{Binding: p.id, Finalizer: holderFinalizer},
	}
}

// awaitTrouble waits until a tenant's status has the words.
func (p replicated) awaitTrouble(namespace, words string) {
	p.Helper()
	eventually(p.T, func() error {
		if status, _ := p.lc.Status(namespace); !strings.Contains(fmt.Sprint(status.Err), words) {
			return fmt.Errorf("the status lacks %q: %+v", words, status)
		}
		return nil
	})
}

// The rights are a ClusterRole on the finalized kind, and Roles for the others.
func TestANamespaceThatHasOnlyTheClusterRoleBlocksNobodyAndDrains(t *testing.T) {
	t.Parallel()
	p := newReplicated(t)
	p.mayWrite("", "patch", "", "configmaps")
	good := p.served()
	p.allow(good, "secrets")
	p.putSecret(good, "key")
	setUp := func() {
		must(t, p.controller().Owns(&corev1.Secret{}).Complete(p.finalizer(&corev1.ConfigMap{}, atOnce)))
	}
	stop := p.boot(p.recording(), ctrl.Options{}, setUp)
	p.awaitEntry(good, "state", "serving")
	stranger := p.forbidden("x")
	p.awaitFinalizers(stranger, coreResource("configmaps"), "x "+ourFinalizer)
	p.awaitEntry(stranger, "unserved", "secrets")
	must(t, p.lists(&corev1.SecretList{}, []string{"key"}))
	stop()

	p.boot(p.recording(), ctrl.Options{}, setUp)
	p.await(stranger, lifecycle.Degraded)
	must(t, p.lists(&corev1.SecretList{}, []string{"key"}))
	late := p.forbidden()
	p.awaitEntry(late, "unserved", "secrets")
	p.allow(late, "secrets")
	p.awaitEntry(late, "unserved", "")

	p.unlabel(stranger)
	p.await(stranger, lifecycle.Stopped)
	p.awaitFinalizers(stranger, coreResource("configmaps"))
}

func TestATenantIsNotReconciledWhileItsRecordSaysThatItWasNeverServed(t *testing.T) {
	t.Parallel()
	p := newReplicated(t)
	var isDown atomic.Bool
	p.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if isDown.Load() && req.Method != http.MethodGet && strings.Contains(req.URL.Path, p.home) {
				return nil, errors.New("the connection was reset")
			}
			return next.RoundTrip(req)
		})
	})
	good := p.served("x")
	p.launch(p.recording(), false)
	p.awaitReconciles(good, "x")
	ns := p.forbidden("x")
	p.await(ns, lifecycle.Failed)
	p.awaitEntry(ns, "neverServed", "true")
	isDown.Store(true)
	p.grant(ns)
	p.awaitTrouble(ns, "write its record")
	p.await(ns, lifecycle.Degraded)
	p.put(good, "later", nil) // the one worker gets to this after whatever came before
	p.awaitReconciles(good, "later")
	_, isReconciled := p.reconciled.Load(ns + "/x")
	must(t, differ("reconciled", false, isReconciled))
	isDown.Store(false)
	p.awaitReconciles(ns, "x")
}

// Operators that wait for their webhook's certificate add their controllers after the start.
func TestADrainAtBootWaitsForControllersThatAreAddedLater(t *testing.T) {
	t.Parallel()
	p := newReplicated(t)
	ns := p.served("x")
	p.mayWrite(ns, "patch", "", "configmaps")
	stop := p.boot(p.recording(), ctrl.Options{}, p.addFinalizing)
	p.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)
	stop()
	p.unlabel(ns)

	p.boot(p.recording(), ctrl.Options{}, func() {})
	p.awaitTrouble(ns, "no controller has started")
	p.addFinalizing()
	p.await(ns, lifecycle.Stopped)
	p.awaitFinalizers(ns, coreResource("configmaps"))
}

func TestTheHolderWaitsForControllersThatAreAddedLaterAlsoInAPinnedTenant(t *testing.T) {
	t.Parallel()
	p := newReplicated(t)
	h, ns, opts := p.heldNamespace()
	pinned := ctrl.Options{Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{ns: {}}}}
	stop := p.boot(opts, pinned, p.addFinalizing)
	p.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)
	h.awaitRights(ns, "rolebindings held", "roles held")
	stop()
	h.terminate(ns)

	p.boot(opts, pinned, func() {})
	p.awaitTrouble(ns, "no controller has started")
	p.addFinalizing()
	eventually(t, func() error { // the holder is asking what is left
		for _, request := range p.proxy.Requests() {
			if request.Namespace == ns && request.Query.Get("limit") == "500" && strings.HasSuffix(request.Path, "/configmaps") {
				return nil
			}
		}
		return errors.New("it has not listed the objects")
	})
	p.delete(ns, "x")
	h.awaitRights(ns)
	p.awaitFinalizers(ns, coreResource("configmaps"))
}

func TestTheFirstStartWithRecordsLeavesOutNoTenantThatAnEarlierReleaseServed(t *testing.T) {
	t.Parallel()
	p := newReplicated(t)
	good, revoked := p.served("good"), p.forbidden("revoked")
	for range 2 {
		stop := p.launch(p.recording(), false)
		p.awaitReconciles(good, "good")
		p.await(revoked, lifecycle.Failed)
		p.refused(informerset.ErrNotSynced, p.lists(&corev1.ConfigMapList{}, nil))
		must(t, p.lc.WaitSettled(t.Context()))
		stop()
		p.reconciled.Clear()
	}
}
