package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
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
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestManagerSourcesAndIndexesReachPresentAndFutureNamespaces(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	populate := func(namespace, name string) {
		m.put(namespace, name, map[string]string{"colour": name})
		m.putSecret(namespace, name, metav1.OwnerReference{
			APIVersion: "v1",
			Kind:       "ConfigMap",
			Name:       "owner-" + name,
			UID:        "uid",
			Controller: new(true),
		})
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
		return []ctrl.Request{
			{NamespacedName: client.ObjectKey{Namespace: obj.GetNamespace(), Name: "mapped-" + obj.GetName()}},
		}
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
			must(t, m.lists(&corev1.ConfigMapList{}, []string{"old"}, client.InNamespace(namespace),
				client.MatchingFields{field: "old"}))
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
		left:                informerset.ErrNotWatched,
		unlabelled:          informerset.ErrNotWatched,
		"no-such-namespace": informerset.ErrNotWatched,
		forbidden:           informerset.ErrNotSynced,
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

func TestManagerHandlersReceiveNoDeleteWhenANamespaceLeaves(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns := m.served("kept")
	events, _ := m.listen()
	m.start()
	m.put(ns, "deleted", nil)
	m.delete(ns, "deleted")
	want := []string{"add kept", "add deleted", "delete deleted"}
	eventually(t, func() error { return events.recorded(ns, want...) })

	m.unlabel(ns)
	m.await(ns, lifecycle.Stopped)
	m.awaitWatches(ns, 0)
	m.label(ns)
	eventually(t, func() error { return events.recorded(ns, append(want, "add kept")...) })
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
	grantRule(t, m.account, "", testcluster.ListWatch(rbacv1.GroupName, "clusterroles"))
	name, ours := shared.Name("cached"), client.MatchingLabels{tenantLabel: m.id}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: ours}}
	_, err := shared.Client.RbacV1().ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{})
	must(t, err)
	must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&rbacv1.ClusterRole{}).Complete(m.record()))
	m.start()
	m.awaitReconciles("", name)

	for _, keys := range []int{0, 1, 3} {
		for len(m.lc.Desired()) < keys {
			m.await(m.served(), lifecycle.Active)
		}
		must(t, m.get("", name, &rbacv1.ClusterRole{}))
		must(t, m.lists(&rbacv1.ClusterRoleList{}, []string{name}, ours))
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
		opts.Selector = ""
		opts.Source = resolver.Static("")
	})
	done := make(chan error, 1)
	go func() { done <- m.mgr.Start(t.Context()) }()
	select {
	case err := <-done:
		if err == nil || !strings.Contains(err.Error(), "source") {
			t.Errorf("got %v, want the source's error", err)
		}
	case <-time.After(time.Minute):
		t.Fatal("the manager hangs")
	}
}

func TestManagerCacheRunsOnAStandbyReplica(t *testing.T) {
	t.Parallel()
	home := shared.Name("home")
	m := newManagerFixture(t, func(_ *controllerruntime.Options, opts *ctrl.Options) {
		opts.LeaderElection = true
		opts.LeaderElectionNamespace = home
		opts.LeaderElectionID = "leader"
		opts.LeaseDuration = new(24 * time.Hour)
	})
	m.createNamespace(home)
	must(t, shared.Apply(t.Context(), home, `
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: leader}
spec: {holderIdentity: another-replica, leaseDurationSeconds: 86400}`))
	grantRule(t, m.account, home, testcluster.Rule(coordinationv1.GroupName, "leases", "get", "update"))
	present := m.served("x")
	events, _ := m.listen()
	m.start()

	for _, namespace := range []string{present, m.served("x")} {
		eventually(t, func() error { return events.recorded(namespace, "add x") })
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
			must(t, m.lc.Register("own", lifecycle.Funcs[string]{Add: read("start"), Remove: read("stop")},
				controllerruntime.CacheSubscriber))
			if declared {
				must(t, m.controller().Complete(m.record()))
			}
			present := m.served("x", "y")
			m.start()

			for _, namespace := range []string{present, m.served("x", "y")} {
				m.await(namespace, lifecycle.Active)
				m.unlabel(namespace)
				m.await(namespace, lifecycle.Stopped)
				must(t, seen.recorded(namespace, "start: 2, <nil>", "stop: 2, <nil>"))
			}
		})
	}
}

func TestManagerRemovalCancelsAndAwaitsAReconcileInFlight(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns, finish := m.served("x"), make(chan struct{})
	var steps journal
	reconciler := func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		steps.note(ns, "began")
		<-ctx.Done()
		steps.note(ns, "cancelled: %v", context.Cause(ctx))
		select {
		case <-finish:
		case <-t.Context().Done():
		}
		steps.note(ns, "read: %v", m.get(ns, req.Name, &corev1.ConfigMap{}))
		return ctrl.Result{}, ctx.Err()
	}
	must(t, m.controller().Complete(m.tenants.Wrap(reconcile.Func(reconciler))))
	m.start()
	eventually(t, func() error { return steps.recorded(ns, "began") })

	m.unlabel(ns)
	eventually(t, func() error { return steps.recorded(ns, "began", "cancelled: removed") })
	// A stop that did not wait would be over by the time that another tenant has started.
	m.await(m.served(), lifecycle.Active)
	m.await(ns, lifecycle.Stopping)
	close(finish)
	m.await(ns, lifecycle.Stopped)
	must(t, steps.recorded(ns, "began", "cancelled: removed", "read: <nil>"))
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
		// Only after this result does the queue forget a request.
		dropped.Store(err == nil && result.IsZero())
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

func TestManagerIsolatesAnObjectThatDoesNotDecode(t *testing.T) {
	t.Parallel()
	for _, clusterWide := range []bool{false, true} {
		t.Run(fmt.Sprint("clusterWide=", clusterWide), func(t *testing.T) {
			t.Parallel()
			kind := newTimers(t)
			m := newManagerFixture(t, kind.addToScheme, func(o *controllerruntime.Options, _ *ctrl.Options) {
				o.ClusterWide = clusterWide
			})
			careless, other := m.served(), m.served()
			kind.install()
			kind.allow(m, "")
			kind.put(careless, "listed", "1 day")
			kind.put(careless, "good", "1h")
			must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&Timer{}).Complete(m.record()))
			m.start()
			m.awaitReconciles(careless, "good")

			kind.put(careless, "watched", "2 days")
			for _, namespace := range []string{careless, other} {
				kind.put(namespace, "later", "1m")
				m.awaitReconciles(namespace, "later")
			}
			m.await(other, lifecycle.Active)
			eventually(t, func() error {
				status, _ := m.lc.Status(careless)
				text := fmt.Sprint(status.Err)
				namesBoth := strings.Contains(text, "listed") && strings.Contains(text, "watched")
				if status.Phase != lifecycle.Degraded || !namesBoth {
					return fmt.Errorf("the tenant is %v, and its status says %s", status.Phase, text)
				}
				return nil
			})
			m.refused(informerset.ErrNotSynced, m.lists(&TimerList{}, nil, controllerruntime.Strict{}))

			kind.put(careless, "listed", "24h")
			kind.put(careless, "watched", "48h")
			m.await(careless, lifecycle.Active)
			m.awaitReconciles(careless, "listed", "watched")
		})
	}
}
