package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/offboard"
)

func (p replicatedProgram) addFinalizing() {
	must(p.T, p.controller().Complete(p.finalizer(&corev1.ConfigMap{}, atOnce)))
}

// heldNamespace has a binding that the holder can keep, and that alone grants the rights.
func (p replicatedProgram) heldNamespace() (*holderProgram, string, controllerruntime.Options) {
	h := &holderProgram{fixture: p.fixture}
	h.grantHolder("")
	ns, err := h.newTenant()
	must(p.T, err)
	h.patchRights(ns, "roles", `{"rules":[{"apiGroups":[""],"resources":["configmaps"],"verbs":["list","watch","patch"]}]}`)
	h.awaitAccess(ns, true)
	p.put(ns, "x", nil)
	return h, ns, controllerruntime.Options{
		Selector: p.selector(), Finalizers: []string{ourFinalizer},
		Rights: rights.Options{Binding: p.id, Finalizer: holderFinalizer},
	}
}

// awaitTrouble waits until a tenant's status has the words.
func (p replicatedProgram) awaitTrouble(namespace, words string) {
	p.Helper()
	eventually(p.T, func() error {
		if status, _ := p.lc.Status(namespace); !strings.Contains(fmt.Sprint(status.Err), words) {
			return fmt.Errorf("the status lacks %q: %+v", words, status)
		}
		return nil
	})
}

func TestRecordsTellARestartWhichTenantsAListNeeds(t *testing.T) {
	t.Parallel()
	p := newReplicatedProgram(t)
	var departures journal
	opts := controllerruntime.Options{
		Selector:    p.selector(),
		Records:     controllerruntime.Records{Namespace: p.home, Name: "app"},
		GracePeriod: time.Millisecond,
		Departed: func(ctx context.Context, d offboard.Departure[string]) error {
			err := controllerruntime.ClientOf(ctx).List(ctx, &corev1.ConfigMapList{}, client.InNamespace(p.home))
			departures.note(d.Key, "%s, %v", d.Reason, err)
			return nil
		},
	}
	good, revoked, leaves := p.served("good"), p.forbidden("revoked"), p.served()
	revoke := p.grant(revoked)
	stop := p.launch(opts, false)
	p.awaitReconciles(good, "good")
	p.awaitReconciles(revoked, "revoked")
	never := p.forbidden("never")
	p.await(never, lifecycle.Failed)
	p.awaitEntry(never, "neverServed", "true")
	p.awaitEntry(revoked, "neverServed", "")
	must(t, p.lists(&corev1.ConfigMapList{}, []string{"good", "revoked"}))
	stop()

	must(t, revoke(t.Context()))
	p.unlabel(leaves)
	p.launch(opts, false)
	p.refused(informerset.ErrNotSynced, p.lists(&corev1.ConfigMapList{}, nil))
	p.grant(revoked)
	eventually(t, func() error {
		return errors.Join(
			p.lists(&corev1.ConfigMapList{}, []string{"good", "revoked"}),
			departures.recorded(leaves, "deselected, <nil>"),
		)
	})
}

// The rights are a ClusterRole on the finalized kind, and Roles for the others.
func TestANamespaceThatHasOnlyTheClusterRoleBlocksNobodyAndDrains(t *testing.T) {
	t.Parallel()
	p := newReplicatedProgram(t)
	p.mayWrite("", "patch", "", "configmaps")
	good := p.served()
	p.allow(good, "secrets")
	p.putSecret(good, "key")
	setUp := func() {
		must(t, p.controller().Owns(&corev1.Secret{}).Complete(p.finalizer(&corev1.ConfigMap{}, atOnce)))
	}
	stop := p.boot(p.withRecords(), ctrl.Options{}, setUp)
	p.awaitEntry(good, "state", "serving")
	stranger := p.forbidden("x")
	p.awaitFinalizers(stranger, coreResource("configmaps"), "x "+ourFinalizer)
	p.awaitEntry(stranger, "unserved", "secrets")
	must(t, p.lists(&corev1.SecretList{}, []string{"key"}))
	stop()

	p.boot(p.withRecords(), ctrl.Options{}, setUp)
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
	p := newReplicatedProgram(t)
	var isDown atomic.Bool
	intercept(p.config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if isDown.Load() && req.Method != http.MethodGet && strings.Contains(req.URL.Path, p.home) {
			return nil, errors.New("the connection was reset")
		}
		return next.RoundTrip(req)
	})
	good := p.served("x")
	p.launch(p.withRecords(), false)
	p.awaitReconciles(good, "x")
	ns := p.forbidden("x")
	p.await(ns, lifecycle.Failed)
	p.awaitEntry(ns, "neverServed", "true")
	isDown.Store(true)
	p.grant(ns)
	p.awaitTrouble(ns, "write its record")
	p.await(ns, lifecycle.Degraded)
	// There is one worker, so it reconciles this after whatever came before.
	p.put(good, "later", nil)
	p.awaitReconciles(good, "later")
	_, isReconciled := p.reconciled.Load(ns + "/x")
	must(t, differ("reconciled", false, isReconciled))
	isDown.Store(false)
	p.awaitReconciles(ns, "x")
}

// Operators that wait for their webhook's certificate add their controllers after the start.
func TestADrainAtBootWaitsForControllersThatAreAddedLater(t *testing.T) {
	t.Parallel()
	p := newReplicatedProgram(t)
	ns := p.served("x")
	p.mayWrite(ns, "patch", "", "configmaps")
	stop := p.boot(p.withRecords(), ctrl.Options{}, p.addFinalizing)
	p.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)
	stop()
	p.unlabel(ns)

	p.boot(p.withRecords(), ctrl.Options{}, func() {})
	p.awaitTrouble(ns, "no controller has started")
	p.addFinalizing()
	p.await(ns, lifecycle.Stopped)
	p.awaitFinalizers(ns, coreResource("configmaps"))
}

func TestTheHolderWaitsForControllersThatAreAddedLaterAlsoInAPinnedTenant(t *testing.T) {
	t.Parallel()
	p := newReplicatedProgram(t)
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
	// This list shows that the holder is asking what is left.
	eventually(t, func() error {
		for _, request := range p.proxy.Requests() {
			isForConfigMaps := request.Namespace == ns && strings.HasSuffix(request.Path, "/configmaps")
			if isForConfigMaps && request.Query.Get("limit") == "500" {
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
	p := newReplicatedProgram(t)
	good, revoked := p.served("good"), p.forbidden("revoked")
	for range 2 {
		stop := p.launch(p.withRecords(), false)
		p.awaitReconciles(good, "good")
		p.await(revoked, lifecycle.Failed)
		p.refused(informerset.ErrNotSynced, p.lists(&corev1.ConfigMapList{}, nil))
		must(t, p.lc.WaitSettled(t.Context()))
		stop()
		p.reconciled.Clear()
	}
}
