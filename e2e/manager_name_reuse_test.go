package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

const (
	namespacesPath = "/api/v1/namespaces"
	// confirmationLife is how long an answer about a namespace's UID may be used.
	confirmationLife = 2 * time.Second
)

// isLookUp reports whether req asks for one namespace, as a confirmation does.
func isLookUp(req *http.Request) bool {
	return req.URL.Path == namespacesPath && req.URL.Query().Has("fieldSelector")
}

// replace deletes a namespace, and makes another with its name and no label.
func (m *managerFixture) replace(namespace string, configMaps ...string) {
	m.Helper()
	must(m.T, shared.DeleteNamespace(m.Context(), namespace))
	// A real namespace controller takes longer than this to remove a namespace.
	time.Sleep(confirmationLife)
	m.createNamespace(namespace, configMaps...)
}

func TestADeletedTenantPutsNoFinalizerInTheNextNamespaceWithItsName(t *testing.T) {
	t.Parallel()
	for _, isClusterWide := range []bool{false, true} {
		t.Run(fmt.Sprint("cluster-wide=", isClusterWide), func(t *testing.T) {
			t.Parallel()
			m, lag := newLaggingFixture(t, withFinalizers, func(o *controllerruntime.Options, _ *ctrl.Options) {
				o.ClusterWide = isClusterWide
			})
			ns := m.served("x")
			m.mayWrite("", "patch", "", "configmaps")
			finalize := m.finalizer(&corev1.ConfigMap{}, atOnce)
			reconciler := func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				result, err := finalize(ctx, req)
				if errors.Is(err, lifecycle.ErrNameReused) {
					m.reconciled.Store(req.String(), true)
				}
				return result, err
			}
			must(t, m.controller().Complete(reconcile.Func(reconciler)))
			m.start()
			m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)

			catchUp := lag(namespacesPath)
			m.replace(ns, "x", "y")
			m.awaitReconciles(ns, "x", "y")
			catchUp()
			m.await(ns, lifecycle.Stopped)
			m.awaitFinalizers(ns, coreResource("configmaps"))

			m.label(ns)
			m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer, "y "+ourFinalizer)
		})
	}
}

// finalizingWrites each put our finalizer on the ConfigMap with their name.
func (m *managerFixture) finalizingWrites(namespace string) map[string]func(*corev1.ConfigMap) error {
	ctx, c := m.Context(), m.mgr.GetClient()
	clientset, err := kubernetes.NewForConfig(m.mgr.GetConfig())
	must(m.T, err)
	patch := func(kind types.PatchType, text string) func(*corev1.ConfigMap) error {
		return func(obj *corev1.ConfigMap) error {
			return c.Patch(ctx, obj, client.RawPatch(kind, fmt.Appendf(nil, text, ourFinalizer)))
		}
	}
	return map[string]func(*corev1.ConfigMap) error{
		"update":      func(obj *corev1.ConfigMap) error { return c.Update(ctx, obj) },
		"merge-patch": patch(types.MergePatchType, `{"metadata": {"finalizers": [%q]}}`),
		"json-patch":  patch(types.JSONPatchType, `[{"op": "add", "path": "/metadata/finalizers", "value": [%q]}]`),
		"apply": func(obj *corev1.ConfigMap) error {
			return c.Apply(ctx, corev1apply.ConfigMap(obj.Name, namespace).WithFinalizers(ourFinalizer),
				client.FieldOwner("test"))
		},
		"create": func(obj *corev1.ConfigMap) error {
			return c.Create(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "child", Finalizers: obj.Finalizers},
			})
		},
		"clientset": func(obj *corev1.ConfigMap) error {
			_, err := clientset.CoreV1().ConfigMaps(namespace).Update(ctx, obj, metav1.UpdateOptions{})
			return err
		},
	}
}

// stored returns the server's object, with our finalizer.
func (m *managerFixture) stored(namespace, name string) *corev1.ConfigMap {
	obj, err := shared.Client.CoreV1().ConfigMaps(namespace).Get(m.Context(), name, metav1.GetOptions{})
	must(m.T, err)
	obj.Finalizers = []string{ourFinalizer}
	return obj
}

func TestEachWayToAddAFinalizerIsRefusedInTheNextNamespaceAlone(t *testing.T) {
	t.Parallel()
	for _, hasOwnClient := range []bool{false, true} {
		t.Run(fmt.Sprint("own HTTP client=", hasOwnClient), func(t *testing.T) {
			t.Parallel()
			var transport http.RoundTripper
			own := &http.Client{Transport: roundTripFunc(func(req *http.Request) (*http.Response, error) {
				return transport.RoundTrip(req)
			})}
			m, lag := newLaggingFixture(t, withFinalizers, func(_ *controllerruntime.Options, o *ctrl.Options) {
				if hasOwnClient {
					o.Client.HTTPClient = own
				}
			})
			var err error
			transport, err = rest.TransportFor(m.config)
			must(t, err)
			for _, verb := range []string{"create", "update", "patch"} {
				m.mayWrite("", verb, "", "configmaps")
			}
			kept, reused := m.served(), m.served()
			must(t, m.controller().Complete(m.record()))
			m.start()
			m.await(kept, lifecycle.Active)
			m.await(reused, lifecycle.Active)
			lag(namespacesPath)
			m.replace(reused)

			for namespace, want := range map[string]error{kept: nil, reused: lifecycle.ErrNameReused} {
				for name, write := range m.finalizingWrites(namespace) {
					m.put(namespace, name, nil)
					if err := write(m.stored(namespace, name)); !errors.Is(err, want) {
						t.Errorf("%s gave %v, want %v", name, err, want)
					}
				}
			}
			m.awaitFinalizers(reused, coreResource("configmaps"))
		})
	}
}

func TestOnlyAWriteThatMayAddAFinalizerNeedsItsNamespaceConfirmed(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers)
	ns := m.served("held", "loose")
	m.mayWrite(ns, "update", "", "configmaps")
	must(t, m.controller().Complete(m.record()))
	m.start()
	m.await(ns, lifecycle.Active)
	var asked atomic.Int32
	m.refuseWith(http.StatusForbidden, func(req *http.Request) bool {
		if !isLookUp(req) {
			return false
		}
		return asked.Add(1) > 1
	})
	c, held := m.mgr.GetClient(), m.stored(ns, "held")
	must(t, c.Update(t.Context(), held))
	eventually(t, func() error {
		var cached corev1.ConfigMap
		return errors.Join(m.get(ns, "held", &cached), differ("cached finalizers", held.Finalizers, cached.Finalizers))
	})

	time.Sleep(confirmationLife)
	loose := m.stored(ns, "loose")
	if err := c.Update(t.Context(), loose); !strings.Contains(fmt.Sprint(err), "cannot tell whether") {
		t.Errorf("without an answer about the namespace, got %v", err)
	}
	loose.Finalizers = []string{otherFinalizer}
	must(t, c.Update(t.Context(), loose))
	held.Data = map[string]string{"edited": "yes"}
	must(t, c.Update(t.Context(), held))
	held.Finalizers = nil
	must(t, c.Update(t.Context(), held))
	must(t, differ("questions", 2, int(asked.Load())))
}

func TestAStatusAddsNoFinalizerInTheNextNamespaceEvenBehindAProxysPath(t *testing.T) {
	t.Parallel()
	const prefix = "/api/v1/namespaces/gateway/services/api/proxy"
	var lag sync.RWMutex
	newManager := func(tenants *controllerruntime.Tenants, config *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
		config = rest.CopyConfig(config)
		config.Host += prefix
		intercept(config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.URL.Path = strings.TrimPrefix(req.URL.Path, prefix)
			resp, err := next.RoundTrip(req)
			if err == nil && req.URL.Query().Has("watch") {
				resp.Body = laggingBody{resp.Body, &lag}
			}
			return resp, err
		})
		return tenants.NewManager(config, opts)
	}
	m := newFixtureWith(t, newManager, withFinalizers)
	ns := m.served()
	m.start()
	m.await(ns, lifecycle.Active)
	lag.Lock()
	defer lag.Unlock()
	m.replace(ns)
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "x", Finalizers: []string{ourFinalizer}}}
	if err := m.mgr.GetClient().Status().Update(t.Context(), service); !errors.Is(err, lifecycle.ErrNameReused) {
		t.Errorf("got %v", err)
	}
}
