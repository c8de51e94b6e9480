package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

func TestManagerReaderGetsFromTheCacheAndListsByItsIndexes(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	tenant, outside := m.served("a", "b"), m.tenant("a", "b")
	must(t, m.mgr.GetFieldIndexer().IndexField(m.reads, &corev1.ConfigMap{}, "name", func(obj client.Object) []string {
		return []string{obj.GetName()}
	}))
	m.start()
	m.await(tenant, lifecycle.Active)
	m.awaitWatches(tenant, 1)
	for namespace, requests := range map[string]int{tenant: 0, outside: 1} {
		var list corev1.ConfigMapList
		must(t, m.tenants.Reader().List(m.reads, &list, client.InNamespace(namespace), client.MatchingFields{"name": "b"}))
		before := len(m.proxy.Requests())
		must(t, m.tenants.Reader().Get(m.reads, client.ObjectKey{Namespace: namespace, Name: "a"}, &corev1.ConfigMap{}))
		must(t, differ("found", 1, len(list.Items)))
		must(t, differ("requests", requests, len(m.proxy.Requests())-before))
	}
}

func TestReaderStartsNoWatchAndReadsAnUncachedKindAsTheClientDoes(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, func(_ *controllerruntime.Options, o *ctrl.Options) {
		o.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}
		o.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"ours": "true"})
	})
	ns := m.served("other")
	m.put(ns, "x", map[string]string{"ours": "true"})
	m.putSecret(ns, "key")
	m.allowVerbs(ns, "secrets", "get")
	m.start()
	get := func(name string, into client.Object) error {
		return m.tenants.Reader().Get(m.reads, client.ObjectKey{Namespace: ns, Name: name}, into)
	}
	must(t, errors.Join(get("key", &corev1.Secret{}), get("x", &corev1.ConfigMap{})))
	must(t, differ("outside the selector", true, apierrors.IsNotFound(get("other", &corev1.ConfigMap{}))))
	m.await(m.served(), lifecycle.Active)
	for _, request := range m.proxy.Requests() {
		if request.Watch && request.Namespace != "" {
			t.Errorf("it watches %s", request.Path)
		}
	}
}

func TestReaderSeesAKindAndAnObjectThatWereMadeJustNow(t *testing.T) {
	t.Parallel()
	kind := newTimers(t)
	m := newManagerFixture(t, kind.addToScheme, withOptionalTimers)
	ns := m.served()
	kind.allow(m, ns)
	m.listen()
	m.start()
	m.refused(controllerruntime.ErrKindAbsent, m.get(ns, "hourly", &Timer{}))
	m.refused(controllerruntime.ErrKindAbsent, m.tenants.Reader().List(m.reads, &TimerList{}, client.InNamespace(ns)))
	kind.install()
	kind.put(ns, "hourly", "1h")
	// Discovery follows the CRD by a moment.
	eventually(t, func() error {
		_, err := shared.Client.Discovery().ServerResourcesForGroupVersion(kind.group + "/v1")
		return err
	})
	must(t, m.tenants.Reader().Get(m.reads, client.ObjectKey{Namespace: ns, Name: "hourly"}, &Timer{}))

	for i := range 20 {
		m.put(ns, fmt.Sprint(i), nil)
		var list corev1.ConfigMapList
		must(t, m.tenants.Reader().List(m.reads, &list, client.InNamespace(ns)))
		must(t, differ("objects", i+1, len(list.Items)))
	}
}

func TestReaderPagesThroughTheTenantsWithOrWithoutAClusterRole(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	first := m.served("a", "b", "c")
	m.served("d")
	m.served()
	m.served("e", "f")
	m.tenant("unlabelled")
	m.start()
	pages := func(opts ...client.ListOption) (names map[string]int) {
		names = map[string]int{}
		limit := new(client.ListOptions).ApplyOptions(opts).Limit
		token := ""
		for {
			var list corev1.ConfigMapList
			must(t, m.tenants.Reader().List(m.reads, &list, append(opts, client.Continue(token))...))
			must(t, differ("the page is within its limit", true, int64(len(list.Items)) <= limit))
			for _, item := range list.Items {
				names[item.Name]++
			}
			token = list.Continue
			if token == "" {
				return names
			}
		}
	}
	all := map[string]int{"a": 1, "b": 1, "c": 1, "d": 1, "e": 1, "f": 1}
	must(t, differ("in one namespace", map[string]int{"a": 1, "b": 1, "c": 1},
		pages(client.InNamespace(first), client.Limit(2))))
	must(t, differ("with Roles", all, pages(client.Limit(2))))
	m.allow("", "configmaps")
	must(t, differ("with a ClusterRole", all, pages(client.Limit(50))))
}

func TestReaderReturnsNoOtherObjectFromAServerThatIgnoresFieldSelectors(t *testing.T) {
	t.Parallel()
	newManager := func(tenants *controllerruntime.Tenants, config *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
		config = rest.CopyConfig(config)
		intercept(config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			req = req.Clone(req.Context())
			query := req.URL.Query()
			query.Del("fieldSelector")
			req.URL.RawQuery = query.Encode()
			return next.RoundTrip(req)
		})
		return tenants.NewManager(config, opts)
	}
	m := newFixtureWith(t, newManager)
	ns := m.tenant("a", "b")
	var got corev1.ConfigMap
	must(t, m.tenants.Reader().Get(m.reads, client.ObjectKey{Namespace: ns, Name: "b"}, &got))
	absent := m.tenants.Reader().Get(m.reads, client.ObjectKey{Namespace: ns, Name: "c"}, &corev1.ConfigMap{})
	must(t, errors.Join(differ("name", "b", got.Name), differ("not found", true, apierrors.IsNotFound(absent))))
}
