package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

// A managerFixture is a fixture whose Lifecycle is run by a real manager.
type managerFixture struct {
	*fixture
	tenants *controllerruntime.Tenants
	mgr     ctrl.Manager
	// reads is the context of the test's reads. It ends only if one of them hangs.
	reads context.Context
	// held maps a namespace to a channel, which its requests wait for.
	held sync.Map
	// refuse returns the status code that a middlebox answers a request with, or zero.
	refuse atomic.Pointer[func(*http.Request) int]
	// removesWhenDraining gives the reconciler of finalizer the branch that Tenants.Drain needs.
	removesWhenDraining bool
	reconciled          sync.Map // has a key for each request that record saw
}

// A tweak changes the options of a fixture's Tenants and of its manager.
type tweak func(*controllerruntime.Options, *ctrl.Options)

func newManagerFixture(t *testing.T, tweaks ...tweak) *managerFixture {
	t.Helper()
	return newFixtureWith(t, (*controllerruntime.Tenants).NewManager, tweaks...)
}

// newPlainManager has the Tenants' cache, and nothing else of them.
func newPlainManager(tenants *controllerruntime.Tenants, config *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
	opts.NewCache = tenants.NewCache
	return ctrl.NewManager(config, opts)
}

// newFixtureWith is newManagerFixture with another way to make the manager.
func newFixtureWith(
	t *testing.T, newManager func(*controllerruntime.Tenants, *rest.Config, ctrl.Options) (ctrl.Manager, error),
	tweaks ...tweak,
) *managerFixture {
	t.Helper()
	m := &managerFixture{fixture: newFixture(t, shared, lifecycle.Options{})}
	reads, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	m.reads = reads
	intercept(m.config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		namespace, _, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/api/v1/namespaces/"), "/")
		if gate, ok := m.held.Load(namespace); ok {
			select {
			case <-gate.(chan struct{}):
			case <-req.Context().Done():
			}
		}
		if code := m.refusalOf(req); code != 0 {
			answer := httptest.NewRecorder()
			http.Error(answer, "no route", code)
			return answer.Result(), nil
		}
		return next.RoundTrip(req)
	})
	opts := controllerruntime.Options{Selector: m.selector()}
	managerOpts := ctrl.Options{Metrics: metrics.Options{BindAddress: "0"}}
	for _, change := range tweaks {
		change(&opts, &managerOpts)
	}
	var err error
	m.tenants, err = controllerruntime.New(opts)
	must(t, err)
	m.lc = m.tenants.Lifecycle()
	m.mgr, err = newManager(m.tenants, m.config, managerOpts)
	must(t, err)
	return m
}

// start waits until the manager is ready. It must end cleanly with the test.
func (m *managerFixture) start() {
	m.Helper()
	if m.tenants.Ready(nil) == nil {
		m.Error("ready before the start")
	}
	runInBackground(m.T, m.mgr.Start)
	eventually(m.T, func() error { return m.tenants.Ready(nil) })
}

func (m *managerFixture) refusalOf(req *http.Request) (code int) {
	if refuse := m.refuse.Load(); refuse != nil {
		return (*refuse)(req)
	}
	return 0
}

// refuseWith answers the requests that match with code, until m.refuse is cleared.
func (m *managerFixture) refuseWith(code int, matches func(*http.Request) bool) {
	refuse := func(req *http.Request) int {
		if matches(req) {
			return code
		}
		return 0
	}
	m.refuse.Store(&refuse)
}

// served creates a namespace with the label and the rights.
func (m *managerFixture) served(configMaps ...string) string {
	m.Helper()
	namespace := m.tenant(configMaps...)
	m.label(namespace)
	return namespace
}

// forbidden creates a namespace with the label and no rights.
func (m *managerFixture) forbidden(configMaps ...string) string {
	m.Helper()
	namespace := shared.Name("tenant")
	m.createNamespace(namespace, configMaps...)
	m.label(namespace)
	return namespace
}

func (m *managerFixture) putSecret(namespace, name string, owners ...metav1.OwnerReference) {
	m.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}}
	_, err := shared.Client.CoreV1().Secrets(namespace).Create(m.Context(), secret, metav1.CreateOptions{})
	must(m.T, err)
}

// controller begins a controller for ConfigMaps.
func (m *managerFixture) controller() *ctrl.Builder {
	return ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&corev1.ConfigMap{})
}

// record returns a reconciler that only notes its requests, for awaitReconciles.
func (m *managerFixture) record() reconcile.Reconciler {
	return reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
		m.reconciled.Store(req.String(), true)
		return ctrl.Result{}, nil
	})
}

func (m *managerFixture) awaitReconciles(namespace string, names ...string) {
	m.Helper()
	eventually(m.T, func() error {
		for _, name := range names {
			if _, ok := m.reconciled.Load(namespace + "/" + name); !ok {
				return fmt.Errorf("%s/%s was not reconciled", namespace, name)
			}
		}
		return nil
	})
}

// listen adds a handler for ConfigMaps, which notes each add and delete.
func (m *managerFixture) listen() (*journal, toolscache.ResourceEventHandlerRegistration) {
	m.Helper()
	informer, err := m.mgr.GetCache().GetInformer(m.reads, &corev1.ConfigMap{})
	must(m.T, err)
	events := &journal{}
	note := func(verb string) func(any) {
		return func(obj any) {
			name, err := toolscache.DeletionHandlingObjectToName(obj)
			if err != nil {
				m.Error(err)
			}
			events.note(name.Namespace, "%s %s", verb, name.Name)
		}
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    note("add"),
		DeleteFunc: note("delete"),
	})
	must(m.T, err)
	return events, registration
}

func (m *managerFixture) get(namespace, name string, into client.Object) error {
	return m.mgr.GetCache().Get(m.reads, client.ObjectKey{Namespace: namespace, Name: name}, into)
}

// lists returns List's error, or one unless it found these names, in any order.
func (m *managerFixture) lists(list client.ObjectList, want []string, opts ...client.ListOption) error {
	if err := m.mgr.GetClient().List(m.reads, list, opts...); err != nil {
		return err
	}
	var got []string
	err := meta.EachListItem(list, func(obj runtime.Object) error {
		got = append(got, obj.(client.Object).GetName())
		return nil
	})
	slices.Sort(got)
	return errors.Join(err, differ("listed", slices.Sorted(slices.Values(want)), got))
}

// refused ends the test unless a read has failed with want. The read must not have hung, and its error must
// not look like a NotFound.
func (m *managerFixture) refused(want, got error) {
	m.Helper()
	if !errors.Is(got, want) || apierrors.IsNotFound(got) || m.reads.Err() != nil {
		m.Fatalf("the read returned %v, want a prompt %v", got, want)
	}
}

// A laggingBody holds back what it has read while the lock is taken.
type laggingBody struct {
	io.ReadCloser
	lag *sync.RWMutex
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.lag.RLock()
	defer b.lag.RUnlock()
	return n, err
}

// newLaggingFixture can hold back the events of the watches on one path.
func newLaggingFixture(t *testing.T, tweaks ...tweak) (m *managerFixture, lag func(path string) (catchUp func())) {
	t.Helper()
	var locks sync.Map
	lockOf := func(path string) *sync.RWMutex {
		lock, _ := locks.LoadOrStore(path, &sync.RWMutex{})
		return lock.(*sync.RWMutex)
	}
	newManager := func(tenants *controllerruntime.Tenants, config *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
		intercept(config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && req.URL.Query().Has("watch") {
				resp.Body = laggingBody{resp.Body, lockOf(req.URL.Path)}
			}
			return resp, err
		})
		return tenants.NewManager(config, opts)
	}
	m = newFixtureWith(t, newManager, tweaks...)
	return m, func(path string) func() {
		lockOf(path).Lock()
		catchUp := sync.OnceFunc(lockOf(path).Unlock)
		context.AfterFunc(t.Context(), catchUp)
		return catchUp
	}
}
