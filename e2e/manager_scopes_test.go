package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func secretsIn(namespaces map[string]cache.Config) tweak {
	return func(_ *controllerruntime.Options, o *ctrl.Options) {
		o.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Secret{}: {Namespaces: namespaces}}
	}
}

// asked returns where the program has requested resource. "" is the whole cluster.
func (m *managerFixture) asked(resource string) (namespaces []string) {
	for _, request := range m.proxy.Requests() {
		if strings.HasSuffix(request.Path, "/"+resource) {
			namespaces = append(namespaces, request.Namespace)
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

func TestManagerWatchesAKindInItsOwnNamespaceOnly(t *testing.T) {
	t.Parallel()
	own := newNamespace(t)
	m := newManagerFixture(t, secretsIn(map[string]cache.Config{own: {}}))
	tenant := m.served("a")
	m.allow(own, "secrets")
	m.putSecret(own, "key")
	must(t, m.controller().Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}).Complete(m.record()))
	m.start()

	m.awaitReconciles(tenant, "a")
	m.awaitReconciles(own, "key")
	must(t, m.lists(&corev1.SecretList{}, []string{"key"}, controllerruntime.Strict{}))
	m.refused(informerset.ErrNotWatched, m.get(tenant, "key", &corev1.Secret{}))
	m.refused(informerset.ErrNotWatched, m.get(own, "a", &corev1.ConfigMap{}))
	m.await(tenant, lifecycle.Active)
	must(t, errors.Join(m.lc.Health().SourceErr,
		differ("asked for Secrets", []string{own}, m.asked("secrets")),
		differ("asked for ConfigMaps", []string{tenant}, m.asked("configmaps"))))
}

func TestManagerWatchesAKindInTheTenantsAndItsOwnNamespace(t *testing.T) {
	t.Parallel()
	own := newNamespace(t)
	m := newManagerFixture(t, secretsIn(map[string]cache.Config{
		own: {}, cache.AllNamespaces: {LabelSelector: labels.SelectorFromSet(labels.Set{"shared": "true"})},
	}))
	tenant := m.served()
	for _, namespace := range []string{own, tenant} {
		m.allow(namespace, "secrets")
		m.putSecret(namespace, "private-"+namespace)
	}
	must(t, shared.Apply(t.Context(), tenant, `{apiVersion: v1, kind: Secret, metadata: {name: public, labels: {shared: "true"}}}`))
	m.start()
	want := []string{"private-" + own, "public"}
	must(t, m.lists(&corev1.SecretList{}, want, controllerruntime.Strict{}))

	// A pinned namespace that is a tenant too must not be listed twice.
	m.label(own)
	m.await(own, lifecycle.Active)
	must(t, m.lists(&corev1.SecretList{}, want, controllerruntime.Strict{}))
	m.unlabel(own)
	m.await(own, lifecycle.Stopped)
	must(t, m.lists(&corev1.SecretList{}, want, controllerruntime.Strict{}))
}

func TestManagerWatchesAKindWithNoNamespacesInTheWholeCluster(t *testing.T) {
	t.Parallel()
	m, outside := newManagerFixture(t, secretsIn(map[string]cache.Config{})), newNamespace(t)
	m.allow("", "secrets")
	m.putSecret(outside, "key")
	must(t, m.controller().Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}).Complete(m.record()))
	m.start()
	must(t, m.lists(&corev1.SecretList{}, []string{"key"}, client.InNamespace(outside)))
	tenant := m.served("a")
	// There is one worker, so it reconciles this after whatever came before.
	m.putSecret(tenant, "later")
	m.awaitReconciles(tenant, "a", "later")
	_, isReconciled := m.reconciled.Load(outside + "/key")
	must(t, differ("an unlabelled namespace is reconciled", false, isReconciled))

	m.grant(outside)
	m.label(outside)
	m.awaitReconciles(outside, "key")
	must(t, differ("asked for Secrets", []string{""}, m.asked("secrets")))
}

func TestManagerWatchesWhereAFieldSelectorNamesTheNamespace(t *testing.T) {
	t.Parallel()
	own := newNamespace(t)
	m := newManagerFixture(t, func(_ *controllerruntime.Options, o *ctrl.Options) {
		o.Cache.ByObject = map[client.Object]cache.ByObject{
			&corev1.Secret{}: {Field: fields.OneTermEqualSelector("metadata.namespace", own)},
		}
	})
	tenant := m.served()
	m.allow(own, "secrets")
	m.putSecret(own, "key")
	m.putSecret(tenant, "key")
	must(t, m.controller().Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}).Complete(m.record()))
	m.start()
	m.awaitReconciles(own, "key")
	must(t, errors.Join(m.get(own, "key", &corev1.Secret{}), m.lists(&corev1.SecretList{}, []string{"key"}),
		differ("not found in a tenant", true, apierrors.IsNotFound(m.get(tenant, "key", &corev1.Secret{}))),
		differ("asked for Secrets", []string{own}, m.asked("secrets"))))
}

func TestManagerRunsDefaultNamespacesBesideTheTenants(t *testing.T) {
	t.Parallel()
	own := newNamespace(t)
	m := newManagerFixture(t, func(_ *controllerruntime.Options, o *ctrl.Options) {
		o.Cache.DefaultNamespaces = map[string]cache.Config{
			own: {LabelSelector: labels.SelectorFromSet(labels.Set{"role": "settings"})},
		}
	})
	m.served("a")
	m.grant(own)
	m.put(own, "settings", map[string]string{"role": "settings"})
	m.put(own, "other", nil)
	must(t, m.controller().Complete(m.record()))
	m.start()
	m.awaitReconciles(own, "settings")
	must(t, m.lists(&corev1.ConfigMapList{}, []string{"a", "settings"}, controllerruntime.Strict{}))
}

func TestManagerCallsTheWatchErrorHandler(t *testing.T) {
	t.Parallel()
	var forbidden atomic.Bool
	m := newManagerFixture(t, func(_ *controllerruntime.Options, o *ctrl.Options) {
		o.Cache.DefaultWatchErrorHandler = func(_ context.Context, r *toolscache.Reflector, err error) {
			forbidden.Store(apierrors.IsForbidden(err) && r.Name() == "configmaps")
		}
	})
	m.forbidden()
	m.listen()
	m.start()
	eventually(t, func() error { return differ("called with a 403", true, forbidden.Load()) })
}

func TestManagerServesTenantsFromOneWatch(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, func(o *controllerruntime.Options, _ *ctrl.Options) {
		o.ClusterWideKinds = controllerruntime.KindsOf(&corev1.ConfigMap{})
	})
	m.allow("", "configmaps")
	first, second := m.forbidden("a"), newNamespace(t)
	m.put(second, "b", nil)
	must(t, m.controller().Complete(m.record()))
	m.start()
	m.awaitReconciles(first, "a")
	m.refused(informerset.ErrNotWatched, m.get(second, "b", &corev1.ConfigMap{}))

	eventually(t, func() error { return differ("open watches", 2, m.proxy.OpenWatches("")) })
	before := len(m.proxy.Requests())
	m.label(second)
	m.awaitReconciles(second, "b")
	must(t, m.lists(&corev1.ConfigMapList{}, []string{"a", "b"}))
	// The one request is the list of the new tenant.
	must(t, differ("requests", before+1, len(m.proxy.Requests())))

	// A kind that ClusterWideKinds does not name is watched only in the tenants.
	m.allow(first, "secrets")
	must(t, m.lists(&corev1.SecretList{}, nil, client.InNamespace(first)))
	if slices.Contains(m.asked("secrets"), "") {
		t.Error("Secrets were watched in the whole cluster")
	}
}

func TestManagerCachesShareTheWatchOnNamespaces(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	second, err := m.tenants.NewCache(m.config, cache.Options{
		DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"a": "b"}),
	})
	must(t, err)
	must(t, m.mgr.Add(second))
	m.start()
	tenant := m.served("plain")
	m.put(tenant, "labelled", map[string]string{"a": "b"})
	eventually(t, func() error {
		var list corev1.ConfigMapList
		return errors.Join(m.lists(&corev1.ConfigMapList{}, []string{"labelled", "plain"}),
			second.List(m.reads, &list), differ("in the second cache", 1, len(list.Items)))
	})
	must(t, differ("watches on namespaces", 1, m.proxy.OpenWatches("")))
	m.unlabel(tenant)
	m.awaitWatches(tenant, 0)
}

func TestManagerReadsSucceedUntilItHasShutDown(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	tenant := m.served("a")
	read := func() error {
		return errors.Join(m.get(tenant, "a", &corev1.ConfigMap{}), m.get("", tenant, &corev1.Namespace{}),
			m.lists(&corev1.ConfigMapList{}, []string{"a"}, controllerruntime.Strict{}))
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	must(t, m.mgr.Add(manager.RunnableFunc(func(context.Context) error {
		defer cancel()
		return read()
	})))
	done := make(chan error, 1)
	go func() { done <- m.mgr.Start(ctx) }()
	<-ctx.Done()
	for len(done) == 0 {
		must(t, read())
	}
	must(t, errors.Join(<-done, read()))
}

func TestManagerServesANamespaceThatLacksOneKindWheneverItWasLabelled(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	early, late := m.served("a"), m.tenant("a")
	must(t, m.controller().Owns(&corev1.Secret{}).Complete(m.record()))
	m.start()
	for _, namespace := range []string{early, late} {
		m.label(namespace)
		m.awaitReconciles(namespace, "a")
		if err := m.await(namespace, lifecycle.Degraded).Err; !strings.Contains(fmt.Sprint(err), "secrets") {
			t.Errorf("status says %v", err)
		}
		m.refused(informerset.ErrNotSynced, m.get(namespace, "a", &corev1.Secret{}))
	}
}
