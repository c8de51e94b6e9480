package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A managerFixture is a fixture whose Lifecycle is run by a real manager.
type managerFixture struct {
	*fixture
	tenants *controllerruntime.Tenants
	mgr     ctrl.Manager
	// reads ends only if something hangs.
	reads context.Context
	// held maps a namespace to a channel, which its requests wait for.
	held sync.Map
	// refuse returns the status code that a middlebox answers a request with, or zero.
	refuse atomic.Pointer[func(*http.Request) int]
	// removesWhenDraining gives the reconciler of finalizer the branch that Tenants.Drain needs.
	removesWhenDraining bool
	reconciled          sync.Map // has a key for each request that record saw
}

func newManagerFixture(t *testing.T, tweaks ...func(*controllerruntime.Options, *ctrl.Options)) *managerFixture {
	t.Helper()
	return newFixtureWith(t, (*controllerruntime.Tenants).NewManager, tweaks...)
}

// newPlainManager has the Tenants' cache, and nothing else of them.
func newPlainManager(tenants *controllerruntime.Tenants, config *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
	opts.NewCache = tenants.NewCache
	return ctrl.NewManager(config, opts)
}

func newFixtureWith(
	t *testing.T, newManager func(*controllerruntime.Tenants, *rest.Config, ctrl.Options) (ctrl.Manager, error),
	tweaks ...func(*controllerruntime.Options, *ctrl.Options),
) *managerFixture {
	t.Helper()
	m := &managerFixture{fixture: newFixture(t, shared, lifecycle.Options{})}
	reads, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	m.reads = reads
	m.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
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
	})
	opts := controllerruntime.Options{Selector: tenantLabel + "=" + m.id}
	managerOpts := ctrl.Options{Metrics: metrics.Options{BindAddress: "0"}}
	for _, tweak := range tweaks {
		tweak(&opts, &managerOpts)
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
	done := make(chan error, 1)
	go func() { done <- m.mgr.Start(m.Context()) }()
	m.Cleanup(func() { must(m.T, <-done) })
	eventually(m.T, func() error { return m.tenants.Ready(nil) })
}

func (m *managerFixture) refusalOf(req *http.Request) (code int) {
	if refuse := m.refuse.Load(); refuse != nil {
		return (*refuse)(req)
	}
	return 0
}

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

func (m *managerFixture) allow(namespace string, resources ...string) {
	m.Helper()
	_, err := m.account.Grant(m.Context(), namespace, testcluster.ListWatch("", resources...))
	must(m.T, err)
}

func (m *managerFixture) putSecret(namespace, name string, owners ...metav1.OwnerReference) {
	m.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners}}
	_, err := shared.Client.CoreV1().Secrets(namespace).Create(m.Context(), secret, metav1.CreateOptions{})
	must(m.T, err)
}

func (m *managerFixture) controller() *ctrl.Builder {
	return ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&corev1.ConfigMap{})
}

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

// listen adds a handler for ConfigMaps.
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
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: note("add"), DeleteFunc: note("delete")})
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

// refused demands that a read gave want, with no hang and no hint of absence.
func (m *managerFixture) refused(want, got error) {
	m.Helper()
	if !errors.Is(got, want) || apierrors.IsNotFound(got) || m.reads.Err() != nil {
		m.Fatalf("the read returned %v, want a prompt %v", got, want)
	}
}

func TestManagerSourcesAndIndexesReachPresentAndFutureNamespaces(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	populate := func(namespace, name string) {
		m.put(namespace, name, map[string]string{"colour": name})
		controls := true
		m.putSecret(namespace, name, metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "owner-" + name, UID: "uid", Controller: &controls})
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := shared.Client.CoreV1().ServiceAccounts(namespace).Create(t.Context(), account, metav1.CreateOptions{})
		must(t, err)
	}
	present, future := m.served(), m.tenant()
	for _, namespace := range []string{present, future} {
		m.allow(namespace, "secrets", "serviceaccounts")
		populate(namespace, "old")
	}
	index := func(field string) {
		must(t, m.mgr.GetFieldIndexer().IndexField(m.reads, &corev1.ConfigMap{}, field, func(obj client.Object) []string {
			return []string{obj.GetLabels()["colour"]}
		}))
	}
	mapped := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: obj.GetNamespace(), Name: "mapped-" + obj.GetName()}}}
	})
	must(t, m.controller().Owns(&corev1.Secret{}).Watches(&corev1.ServiceAccount{}, mapped).Complete(m.record()))
	index("early")
	m.start()
	index("late")

	for _, namespace := range []string{present, future} {
		m.label(namespace)
		m.awaitReconciles(namespace, "old", "owner-old", "mapped-old")
		populate(namespace, "new")
		m.awaitReconciles(namespace, "new", "owner-new", "mapped-new")
		for _, field := range []string{"early", "late"} {
			must(t, m.lists(&corev1.ConfigMapList{}, []string{"old"}, client.InNamespace(namespace), client.MatchingFields{field: "old"}))
		}
	}
	must(t, m.lists(&corev1.ConfigMapList{}, []string{"new", "new"}, client.MatchingFields{"early": "new", "late": "new"}))
}

func TestManagerReadsTellUnknownFromAbsent(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	good, left, unlabelled, forbidden := m.served("x"), m.served("x"), m.tenant("x"), m.forbidden("x")
	must(t, m.controller().Complete(m.record()))
	m.start()
	m.awaitReconciles(left, "x")
	m.unlabel(left)
	m.await(left, lifecycle.Stopped)

	must(t, m.get(good, "x", &corev1.ConfigMap{}))
	if err := m.get(good, "absent", &corev1.ConfigMap{}); !apierrors.IsNotFound(err) {
		t.Errorf("reading an absent object returned %v, want NotFound", err)
	}
	for namespace, want := range map[string]error{
		left: informerset.ErrNotWatched, unlabelled: informerset.ErrNotWatched, "no-such-namespace": informerset.ErrNotWatched,
		forbidden: informerset.ErrNotSynced,
	} {
		m.refused(want, m.get(namespace, "x", &corev1.ConfigMap{}))
		m.refused(want, m.get(namespace, "absent", &corev1.ConfigMap{}))
		m.refused(want, m.lists(&corev1.ConfigMapList{}, nil, client.InNamespace(namespace)))
	}
}

func TestManagerIsNotPausedByANamespaceThatIsStarting(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	good, slow, gate := m.served("a"), m.tenant("b"), make(chan struct{})
	must(t, m.controller().Complete(m.record()))
	m.start()
	m.awaitReconciles(good, "a")
	m.held.Store(slow, gate)
	m.label(slow)
	m.await(slow, lifecycle.Starting)

	m.put(good, "c", nil)
	m.awaitReconciles(good, "c")
	must(t, errors.Join(m.tenants.Ready(nil), m.lists(&corev1.ConfigMapList{}, []string{"a", "c"})))
	m.refused(informerset.ErrNotSynced, m.get(slow, "b", &corev1.ConfigMap{}))
	m.refused(informerset.ErrNotSynced, m.lists(&corev1.ConfigMapList{}, nil, controllerruntime.Strict{}))

	close(gate)
	m.awaitReconciles(slow, "b")
	must(t, m.lists(&corev1.ConfigMapList{}, []string{"a", "b", "c"}, controllerruntime.Strict{}))
}

func TestManagerHandlersHearNoDeleteWhenANamespaceLeaves(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns := m.served("kept")
	events, _ := m.listen()
	m.start()
	m.put(ns, "deleted", nil)
	m.delete(ns, "deleted")
	story := []string{"add kept", "add deleted", "delete deleted"}
	eventually(t, func() error { return events.heard(ns, story...) })

	m.unlabel(ns)
	m.await(ns, lifecycle.Stopped)
	m.awaitWatches(ns, 0)
	m.label(ns)
	eventually(t, func() error { return events.heard(ns, append(story, "add kept")...) })
}

func TestManagerListOverAllNamespacesIsCompleteOrFails(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	m.tenant("unlabelled")
	old, list := m.forbidden("old"), &corev1.ConfigMapList{}
	m.listen()
	m.start()
	m.await(m.served("a"), lifecycle.Active)
	m.refused(informerset.ErrNotSynced, m.lists(list, nil))
	must(t, m.lists(list, []string{"a"}, &controllerruntime.Skipped{}))

	m.grant(old)
	m.await(old, lifecycle.Active)
	stranger := m.forbidden("stranger")
	m.await(stranger, lifecycle.Failed)
	must(t, m.lists(list, []string{"a", "old"}))
	err := m.lists(list, nil, controllerruntime.Strict{})
	m.refused(informerset.ErrNotSynced, err)
	must(t, differ("the error names a tenant", false, strings.Contains(err.Error(), stranger)))

	m.unlabel(stranger)
	m.await(stranger, lifecycle.Stopped)
	must(t, m.lists(list, []string{"a", "old"}, controllerruntime.Strict{}))
}

func TestManagerStartsAKindFirstReadLaterEverywhere(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	a, b, future := m.served("a"), m.served("b"), m.tenant("future")
	m.start()
	must(t, differ("watches before the first read", 0, m.proxy.OpenWatches(b)))

	must(t, m.get(a, "a", &corev1.ConfigMap{}))
	m.awaitWatches(b, 1)
	must(t, m.lists(&corev1.ConfigMapList{}, []string{"a", "b"}))
	metadata := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}}
	must(t, m.lists(metadata, []string{"a", "b"}))

	m.label(future)
	m.await(future, lifecycle.Active)
	must(t, m.get(future, "future", &corev1.ConfigMap{}))
	m.awaitWatches(future, 2)
}

func TestManagerReadOfAForbiddenOrUnknownKindFailsAndHarmsNobody(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns := m.served("x")
	m.putSecret(ns, "secret")
	must(t, m.controller().Complete(m.record()))
	m.start()

	for read, err := range map[string]error{
		"Get":            m.get(ns, "secret", &corev1.Secret{}),
		"List":           m.lists(&corev1.SecretList{}, nil, client.InNamespace(ns)),
		"List of all":    m.lists(&corev1.SecretList{}, nil),
		"cluster-scoped": m.get("", "node", &corev1.Node{}),
	} {
		m.refused(informerset.ErrNotSynced, err)
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s returned %v, want it to wrap the 403", read, err)
		}
	}
	for _, apiVersion := range []string{"v1", "absent.example.com/v1"} {
		unknown := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": "Unknown"}}
		if err := m.get(ns, "x", unknown); !meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
			t.Errorf("reading an unknown kind of %s returned %v, want no match", apiVersion, err)
		}
	}

	later := m.served("y")
	m.awaitReconciles(later, "y")
	must(t, errors.Join(m.get(later, "y", &corev1.ConfigMap{}), m.tenants.Ready(nil)))
	m.await(later, lifecycle.Degraded)
	m.allow(ns, "secrets")
	eventually(t, func() error { return m.get(ns, "secret", &corev1.Secret{}) })
	m.await(ns, lifecycle.Active)
}

func TestManagerCachesAClusterScopedKindOnce(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	_, err := m.account.Grant(t.Context(), "", testcluster.ListWatch(rbacv1.GroupName, "clusterroles"))
	must(t, err)
	name, ours := shared.Name("cached"), client.MatchingLabels{tenantLabel: m.id}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: ours}}
	_, err = shared.Client.RbacV1().ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{})
	must(t, err)
	must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&rbacv1.ClusterRole{}).Complete(m.record()))
	m.start()
	m.awaitReconciles("", name)

	for _, keys := range []int{0, 1, 3} {
		for len(m.lc.Desired()) < keys {
			m.await(m.served(), lifecycle.Active)
		}
		must(t, errors.Join(m.get("", name, &rbacv1.ClusterRole{}), m.lists(&rbacv1.ClusterRoleList{}, []string{name}, ours)))
		eventually(t, func() error { return differ("watches of namespaces and the kind", 2, m.proxy.OpenWatches("")) })
	}
}

func TestManagerStartsBesideAForbiddenNamespaceWhichHeals(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	a, b, bad := m.served("x"), m.served("x"), m.forbidden("x")
	must(t, m.controller().Complete(m.record()))
	_, registration := m.listen()
	m.start()
	m.awaitReconciles(a, "x")
	m.awaitReconciles(b, "x")
	if status := m.await(bad, lifecycle.Failed); !apierrors.IsForbidden(status.Err) {
		t.Errorf("the status holds %v, want the 403", status.Err)
	}
	eventually(t, func() error { return differ("the handler has synced", true, registration.HasSynced()) })

	m.await(m.forbidden("x"), lifecycle.Failed)
	informer, err := m.mgr.GetCache().GetInformer(m.reads, &corev1.ConfigMap{})
	must(t, errors.Join(err, m.tenants.Ready(nil)))
	must(t, differ("synced: cache, informer, handler", []bool{true, true, true},
		[]bool{m.mgr.GetCache().WaitForCacheSync(m.reads), informer.HasSynced(), registration.HasSynced()}))
	_, late := m.listen()
	eventually(t, func() error { return differ("a late handler has synced", true, late.HasSynced()) })

	m.grant(bad)
	m.awaitReconciles(bad, "x")
}

func TestManagerReturnsTheErrorOfASourceThatFailsAtBoot(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, func(opts *controllerruntime.Options, _ *ctrl.Options) {
		opts.Selector, opts.Source = "", resolver.Static("")
	})
	done := make(chan error, 1)
	go func() { done <- m.mgr.Start(t.Context()) }()
	select {
	case err := <-done:
		if err == nil || !strings.Contains(err.Error(), "source") {
			t.Errorf("got %v, want the source's error", err)
		}
	case <-m.reads.Done():
		t.Fatal("the manager hangs")
	}
}

func TestManagerCacheRunsOnAStandbyReplica(t *testing.T) {
	t.Parallel()
	home := shared.Name("home")
	m := newManagerFixture(t, func(_ *controllerruntime.Options, opts *ctrl.Options) {
		day := 24 * time.Hour
		opts.LeaderElection, opts.LeaderElectionNamespace, opts.LeaderElectionID, opts.LeaseDuration = true, home, "leader", &day
	})
	m.createNamespace(home)
	must(t, shared.Apply(t.Context(), home, `
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: leader}
spec: {holderIdentity: another-replica, leaseDurationSeconds: 86400}`))
	_, err := m.account.Grant(t.Context(), home, rbacv1.PolicyRule{
		APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}, Verbs: []string{"get", "update"},
	})
	must(t, err)
	present := m.served("x")
	events, _ := m.listen()
	m.start()

	for _, namespace := range []string{present, m.served("x")} {
		eventually(t, func() error { return events.heard(namespace, "add x") })
		must(t, m.get(namespace, "x", &corev1.ConfigMap{}))
	}
	select {
	case <-m.mgr.Elected():
		t.Error("the replica leads, so it is no standby")
	default:
	}
}

func TestManagerSubscriberReadsTheCacheAsItStartsAndStops(t *testing.T) {
	t.Parallel()
	for name, declared := range map[string]bool{"a controller's kind": true, "a new kind": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newManagerFixture(t)
			var seen journal
			read := func(when string) func(context.Context, string) error {
				return func(ctx context.Context, namespace string) error {
					var list corev1.ConfigMapList
					err := m.mgr.GetClient().List(ctx, &list, client.InNamespace(namespace))
					seen.note(namespace, "%s: %d, %v", when, len(list.Items), err)
					return nil
				}
			}
			must(t, m.lc.Register("own", lifecycle.Funcs[string]{Add: read("start"), Remove: read("stop")}, controllerruntime.CacheSubscriber))
			if declared {
				must(t, m.controller().Complete(m.record()))
			}
			present := m.served("x", "y")
			m.start()

			for _, namespace := range []string{present, m.served("x", "y")} {
				m.await(namespace, lifecycle.Active)
				m.unlabel(namespace)
				m.await(namespace, lifecycle.Stopped)
				must(t, seen.heard(namespace, "start: 2, <nil>", "stop: 2, <nil>"))
			}
		})
	}
}

func TestManagerRemovalCancelsAndAwaitsAReconcileInFlight(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns, finish := m.served("x"), make(chan struct{})
	var steps journal
	must(t, m.controller().Complete(m.tenants.Wrap(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		steps.note(ns, "began")
		<-ctx.Done()
		steps.note(ns, "cancelled: %v", context.Cause(ctx))
		select {
		case <-finish:
		case <-t.Context().Done():
		}
		steps.note(ns, "read: %v", m.get(ns, req.Name, &corev1.ConfigMap{}))
		return ctrl.Result{}, ctx.Err()
	}))))
	m.start()
	eventually(t, func() error { return steps.heard(ns, "began") })

	m.unlabel(ns)
	eventually(t, func() error { return steps.heard(ns, "began", "cancelled: removed") })
	m.await(m.served(), lifecycle.Active) // time enough for a stop that does not wait
	m.await(ns, lifecycle.Stopping)
	close(finish)
	m.await(ns, lifecycle.Stopped)
	must(t, steps.heard(ns, "began", "cancelled: removed", "read: <nil>"))
}

func TestAPlainManagersRetriesOfAWrappedReconcileEndWhenItsNamespaceLeaves(t *testing.T) {
	t.Parallel()
	m := newFixtureWith(t, newPlainManager)
	ns := m.served("x")
	var attempts atomic.Int64
	var dropped atomic.Bool
	failing := m.tenants.Wrap(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		attempts.Add(1)
		return ctrl.Result{}, errors.New("broken")
	}))
	must(t, m.controller().Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		result, err := failing.Reconcile(ctx, req)
		dropped.Store(err == nil && result.IsZero()) // the one answer after which the queue forgets a request
		return result, err
	})))
	m.start()
	eventually(t, func() error { return differ("retried", true, attempts.Load() > 2) })
	must(t, differ("dropped while served", false, dropped.Load()))

	m.unlabel(ns)
	m.await(ns, lifecycle.Stopped)
	atStop := attempts.Load()
	eventually(t, func() error { return differ("dropped", true, dropped.Load()) })
	must(t, differ("attempts", atStop, attempts.Load()))
}
