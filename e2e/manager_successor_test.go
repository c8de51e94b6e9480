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
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

const namespacesPath = "/api/v1/namespaces"

func isLookUp(req *http.Request) bool {
	return req.URL.Path == namespacesPath && req.URL.Query().Has("fieldSelector")
}

func (m *managerFixture) awaitTrouble(namespace, want string) {
	m.Helper()
	eventually(m.T, func() error {
		status, _ := m.lc.Status(namespace)
		if !strings.Contains(fmt.Sprint(status.Err), want) {
			return fmt.Errorf("status has %v", status.Err)
		}
		return nil
	})
}

func TestADeletedTenantDoesNotServeTheNextNamespaceWithItsName(t *testing.T) {
	t.Parallel()
	for _, isClusterWide := range []bool{false, true} {
		t.Run(fmt.Sprint("cluster-wide=", isClusterWide), func(t *testing.T) {
			t.Parallel()
			m, lag := newLaggingFixture(t, withFinalizers, func(o *controllerruntime.Options, _ *ctrl.Options) { o.ClusterWide = isClusterWide })
			ns := m.served("x")
			m.mayWrite("", "patch", "", "configmaps")
			var added atomic.Int32
			must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, func(_ context.Context, obj client.Object) error {
				if obj.GetLabels()["life"] == "second" {
					added.Add(1)
				}
				return nil
			})))
			m.start()
			m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)

			catchUp := lag(namespacesPath)
			must(t, shared.DeleteNamespace(t.Context(), ns))
			m.createNamespace(ns)
			m.put(ns, "x", map[string]string{"life": "second"})
			m.put(ns, "y", map[string]string{"life": "second"})
			m.awaitTrouble(ns, lifecycle.ErrNameReused.Error())
			catchUp()
			m.await(ns, lifecycle.Stopped)
			must(t, differ("finalizers added to a stranger's objects", 0, int(added.Load())))

			m.label(ns)
			m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer, "y "+ourFinalizer)
		})
	}
}

func TestAReconcileInFlightCannotReadTheNextNamespaceWithItsName(t *testing.T) {
	t.Parallel()
	reads := map[string]func(context.Context, client.Client, ctrl.Request) error{
		"Get": func(ctx context.Context, c client.Client, req ctrl.Request) error {
			return c.Get(ctx, req.NamespacedName, &corev1.ConfigMap{})
		},
		"List": func(ctx context.Context, c client.Client, req ctrl.Request) error {
			return c.List(ctx, &corev1.ConfigMapList{}, client.InNamespace(req.Namespace))
		},
	}
	for name, read := range reads {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, lag := newLaggingFixture(t, withFinalizers)
			ns := m.served("x")
			began, goOn, outcome := make(chan struct{}), make(chan struct{}), make(chan [2]error, 1)
			var hasBegun atomic.Bool
			must(t, m.controller().Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				if hasBegun.Swap(true) {
					return ctrl.Result{}, nil
				}
				close(began)
				select {
				case <-goOn:
				case <-ctx.Done():
				}
				err := read(ctx, m.mgr.GetClient(), req)
				outcome <- [2]error{err, ctx.Err()}
				return ctrl.Result{}, nil
			})))
			m.start()
			<-began
			lag(namespacesPath)
			must(t, shared.DeleteNamespace(t.Context(), ns))
			m.createNamespace(ns, "x")
			m.grant(ns)
			m.awaitTrouble(ns, lifecycle.ErrNameReused.Error())
			close(goOn)
			if got := <-outcome; !errors.Is(got[0], lifecycle.ErrNameReused) || got[1] == nil {
				t.Errorf("the read gave %v, and left the context with %v", got[0], got[1])
			}
		})
	}
}

// The cache lags too, and then has both the deletions and the successor's objects at once.
func TestADeletedTenantsLastDeletionsAreReconciledBesideItsSuccessorsObjects(t *testing.T) {
	t.Parallel()
	m, lag := newLaggingFixture(t, withFinalizers, func(o *controllerruntime.Options, _ *ctrl.Options) { o.Lifecycle.StopTimeout = time.Hour })
	ns := m.served("gone", "again")
	must(t, m.controller().Complete(m.record()))
	m.start()
	m.awaitReconciles(ns, "gone", "again")

	sourceCatchesUp, cacheCatchesUp := lag(namespacesPath), lag(namespacesPath+"/"+ns+"/configmaps")
	m.reconciled.Clear()
	must(t, shared.DeleteNamespace(t.Context(), ns))
	m.createNamespace(ns, "again", "new")
	m.grant(ns)
	cacheCatchesUp()
	m.awaitTrouble(ns, lifecycle.ErrNameReused.Error())
	sourceCatchesUp()
	m.await(ns, lifecycle.Stopped)
	m.awaitReconciles(ns, "gone")
	if _, ok := m.reconciled.Load(ns + "/new"); ok {
		t.Error("the successor's object was reconciled")
	}
}

func TestOnlyTheFirstObjectOfAKindWaitsForItsNamespaceToBeConfirmed(t *testing.T) {
	t.Parallel()
	m, lag := newLaggingFixture(t, withFinalizers)
	full, empty := m.served("old"), m.served()
	var isDown atomic.Bool
	var asked atomic.Int32
	isDown.Store(true)
	m.refuseWith(http.StatusBadGateway, func(req *http.Request) bool {
		if isLookUp(req) && !isDown.Load() {
			asked.Add(1)
		}
		return isLookUp(req) && isDown.Load()
	})
	must(t, m.controller().Complete(m.record()))
	m.start()
	m.awaitReconciles(full, "old")
	lag(namespacesPath) // or another test's namespace could vouch for the object
	m.put(empty, "first", nil)
	m.awaitTrouble(empty, "cannot tell whether")
	m.put(full, "new", nil)
	m.awaitReconciles(full, "new")
	if _, ok := m.reconciled.Load(empty + "/first"); ok {
		t.Error("an object was reconciled before its namespace was confirmed")
	}

	isDown.Store(false)
	m.awaitReconciles(empty, "first")
	m.put(empty, "second", nil)
	m.awaitReconciles(empty, "second")
	m.await(empty, lifecycle.Active)
	must(t, differ("the questions that were answered", 1, int(asked.Load())))
}
