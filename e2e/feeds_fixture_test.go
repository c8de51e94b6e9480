package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A feedKind is one way for a program to cache ConfigMaps.
type feedKind string

const (
	listFeed        feedKind = "reflector"
	watchListFeed   feedKind = "reflector with watch-list"
	clusterWideFeed feedKind = "cluster-wide"
	factoryFeed     feedKind = "factory"
	cacheFeed       feedKind = "controller-runtime"
	compactFeed     feedKind = "controller-runtime, compact"
)

func feedKinds() []feedKind {
	return []feedKind{listFeed, watchListFeed, clusterWideFeed, factoryFeed, cacheFeed, compactFeed}
}

// contents is what a cache holds and what a handler on it has received, whatever the type of its objects.
type contents interface {
	holds(namespace string, want ...string) error
	recorded(namespace string, want ...string) error
	forget()
}

// A feedFixture is a fixture that caches ConfigMaps in one of those ways.
type feedFixture struct {
	*fixture
	contents
	kind feedKind
	runs *journal
	// detour, if set, carries the requests for ConfigMaps.
	detour atomic.Pointer[interceptor]
}

// onEveryFeed runs a subtest for each kind, all at once.
func onEveryFeed(t *testing.T, test func(*testing.T, *feedFixture)) {
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for _, kind := range feedKinds() {
		concurrently(t, &subtests, string(kind), func(t *testing.T) {
			test(t, &feedFixture{fixture: newFixture(t, shared, lifecycle.Options{}), kind: kind})
		})
	}
}

// start runs the program until the test ends, and waits until it is ready.
func (f *feedFixture) start() {
	f.Helper()
	intercept(f.config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if detour := f.detour.Load(); detour != nil && path.Base(req.URL.Path) == "configmaps" {
			return (*detour)(req, next)
		}
		return next.RoundTrip(req)
	})
	f.connect(f.config)
	switch f.kind {
	case listFeed, watchListFeed:
		f.contents = f.watchConfigMaps(configMapOptions{WatchList: f.kind == watchListFeed})
	case clusterWideFeed:
		f.contents = watch(f.fixture, informerset.ClusterWide(f.client.CoreV1().ConfigMaps, configMapOptions{}))
	case factoryFeed:
		f.contents = f.watchThroughFactories()
	case cacheFeed, compactFeed:
		f.startCache()
		return
	}
	f.runs = f.recordRuns()
	f.run()
}

// watchThroughFactories caches ConfigMaps with one of client-go's typed factories for each namespace.
func (f *fixture) watchThroughFactories() contents {
	factories := informerset.NewFactories(func(ns string) (informers.SharedInformerFactory, error) {
		return informers.NewSharedInformerFactoryWithOptions(f.client, 0, informers.WithNamespace(ns)), nil
	})
	pick := func(factory informers.SharedInformerFactory) toolscache.SharedIndexInformer {
		return factory.Core().V1().ConfigMaps().Informer()
	}
	return watch(f, informerset.FromFactory(factories, pick, configMapOptions{}))
}

// startCache is start for the controller-runtime cache, which runs the Lifecycle itself.
func (f *feedFixture) startCache() {
	f.Helper()
	f.live = resolver.New(f.labelled(), &f.manual)
	tenants, err := controllerruntime.New(controllerruntime.Options{Source: f.live, Compact: f.kind == compactFeed})
	must(f.T, err)
	c, err := tenants.NewCache(f.config, cache.Options{})
	must(f.T, err)
	informer, err := c.GetInformer(f.Context(), &corev1.ConfigMap{})
	must(f.T, err)
	cached := &cachedConfigMaps{reader: c}
	note := func(event informerset.EventType, obj any) {
		configMap := obj.(*corev1.ConfigMap)
		cached.note(configMap.Namespace, "%v %s", event, configMap.Name)
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { note(informerset.Added, obj) },
		UpdateFunc: func(_, obj any) { note(informerset.Updated, obj) },
		DeleteFunc: func(obj any) { note(informerset.Deleted, obj) },
	})
	must(f.T, err)
	f.contents = cached
	f.lc = tenants.Lifecycle()
	f.runs = f.recordRuns()

	f.shutDown = runInBackground(f.T, c.Start)
	eventually(f.T, func() error { return tenants.Ready(nil) })
}

// cachedConfigMaps is the contents of a controller-runtime cache.
type cachedConfigMaps struct {
	reader client.Reader
	journal
}

func (c *cachedConfigMaps) holds(namespace string, want ...string) error {
	var list corev1.ConfigMapList
	if err := c.reader.List(context.Background(), &list, client.InNamespace(namespace)); err != nil {
		return err
	}
	var names []string
	for _, configMap := range list.Items {
		names = append(names, configMap.Name)
	}
	slices.Sort(names)
	return differ("objects", want, names)
}

func (f *feedFixture) divert(detour interceptor) { f.detour.Store(&detour) }

// rightsFor returns where the feed needs its rights to serve namespace.
func (f *feedFixture) rightsFor(namespace string) string {
	if f.kind == clusterWideFeed {
		return ""
	}
	return namespace
}

// bareNamespace creates a namespace that holds the ConfigMap "a", and nothing else.
func (f *feedFixture) bareNamespace() string {
	f.Helper()
	namespace := f.cluster.Name("tenant")
	f.createNamespace(namespace, "a")
	return namespace
}

// served is a bareNamespace with the rights and the label.
func (f *feedFixture) served() string {
	f.Helper()
	namespace := f.bareNamespace()
	f.grant(f.rightsFor(namespace))
	f.label(namespace)
	return namespace
}

// awaitServing waits until each namespace is Active and the handler has received its "a".
func (f *feedFixture) awaitServing(namespaces ...string) {
	f.Helper()
	for _, namespace := range namespaces {
		f.await(namespace, lifecycle.Active)
		eventually(f.T, func() error { return f.recorded(namespace, "Added a") })
	}
}

// eventsUntilLeaving returns what a handler has received once "a" has left scope. Those of
// controller-runtime get no event for that.
func (f *feedFixture) eventsUntilLeaving(cause lifecycle.Cause) []string {
	if f.kind == cacheFeed || f.kind == compactFeed {
		return []string{"Added a"}
	}
	return []string{"Added a", "LeftScope a: " + cause.String()}
}

// refuses returns an error unless a read of namespace fails with want.
func (f *feedFixture) refuses(namespace string, want error) error {
	if err := f.holds(namespace); !errors.Is(err, want) {
		return fmt.Errorf("%s: a read of %s returned %v, want %w", f.kind, namespace, err, want) //nolint:errorlint // err may be nil
	}
	return nil
}
