package e2e

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

const tenantLabel = "example.com/served-by"

// A fixture is a program under test. It has a label value and a proxy of its
// own, and may list and watch namespaces, and ConfigMaps in its tenants.
type fixture struct {
	*testing.T
	cluster *testcluster.Cluster
	account *testcluster.Account
	proxy   *testcluster.Proxy
	config  *rest.Config
	client  *kubernetes.Clientset
	id      string

	lc   *lifecycle.Lifecycle[string]
	live *resolver.Resolver[string]
	// manual wants keys beside those that carry the label.
	manual resolver.Manual[string]
	// shutDown ends Run and returns its error. It is set by run.
	shutDown func() error
}

func newFixture(t *testing.T, cluster *testcluster.Cluster, opts lifecycle.Options) *fixture {
	t.Helper()
	f := &fixture{T: t, cluster: cluster, id: cluster.Name("program"), lc: lifecycle.New[string](opts)}
	var err error
	f.account, err = cluster.NewAccount(t.Context())
	must(t, err)
	_, err = f.account.Grant(t.Context(), "", testcluster.ListWatch("", "namespaces"))
	must(t, err)
	f.proxy = newProxy(t, cluster)
	f.connect(f.proxy.Config(f.account.Config))
	return f
}

func (f *fixture) connect(config *rest.Config) {
	f.Helper()
	client, err := kubernetes.NewForConfig(config)
	must(f.T, err)
	f.config, f.client = config, client
}

// run starts the Lifecycle, which must have shut down cleanly when the test ends.
func (f *fixture) run() {
	f.Helper()
	f.live = resolver.New(resolver.Namespaces(f.client.CoreV1().Namespaces(), tenantLabel+"="+f.id), &f.manual)
	ctx, cancel := context.WithCancel(f.Context())
	done := make(chan error, 1)
	go func() { done <- f.lc.Run(ctx, f.live) }()
	f.shutDown = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	f.Cleanup(func() { must(f.T, f.shutDown()) })
	eventually(f.T, func() error {
		if health := f.lc.Health(); !health.Ready {
			return fmt.Errorf("not ready: %+v", health)
		}
		return nil
	})
}

// tenant creates a namespace with the program's rights and without its label.
func (f *fixture) tenant(configMaps ...string) string {
	f.Helper()
	name := f.cluster.Name("tenant")
	f.createNamespace(name, configMaps...)
	f.grant(name)
	return name
}

func (f *fixture) createNamespace(name string, configMaps ...string) (uid string) {
	f.Helper()
	created, err := f.cluster.CreateNamespace(f.Context(), name, nil)
	must(f.T, err)
	for _, configMap := range configMaps {
		f.put(name, configMap, nil)
	}
	return string(created)
}

func (f *fixture) grant(namespace string) (revoke func(context.Context) error) {
	f.Helper()
	revoke, err := f.account.Grant(f.Context(), namespace, testcluster.ListWatch("", "configmaps"))
	must(f.T, err)
	return revoke
}

// put creates or replaces a ConfigMap.
func (f *fixture) put(namespace, name string, labels map[string]string) {
	f.Helper()
	configMaps := f.cluster.Client.CoreV1().ConfigMaps(namespace)
	obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	_, err := configMaps.Create(f.Context(), obj, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = configMaps.Update(f.Context(), obj, metav1.UpdateOptions{})
	}
	must(f.T, err)
}

func (f *fixture) delete(namespace, name string) {
	f.Helper()
	must(f.T, f.cluster.Client.CoreV1().ConfigMaps(namespace).Delete(f.Context(), name, metav1.DeleteOptions{}))
}

func (f *fixture) label(namespace string) {
	f.Helper()
	must(f.T, f.cluster.Label(f.Context(), namespace, tenantLabel, f.id))
}

func (f *fixture) unlabel(namespace string) {
	f.Helper()
	must(f.T, f.cluster.Unlabel(f.Context(), namespace, tenantLabel))
}

// await waits for a phase. Stopped means that the Lifecycle has forgotten the key.
func (f *fixture) await(namespace string, want lifecycle.Phase) (status lifecycle.Status[string]) {
	f.Helper()
	eventually(f.T, func() error {
		var known bool
		if status, known = f.lc.Status(namespace); status.Phase != want || known == (want == lifecycle.Stopped) {
			return fmt.Errorf("%s is not %v: %+v", namespace, want, status)
		}
		return nil
	})
	return status
}

func (f *fixture) awaitWatches(namespace string, want int) {
	f.Helper()
	eventually(f.T, func() error { return differ("open watches", want, f.proxy.OpenWatches(namespace)) })
}

// A watched is a View, and what a handler on it has heard.
type watched[T metav1.Object] struct {
	*informerset.View[string, T]
	journal
}

func (f *fixture) watchConfigMaps(opts informerset.FeedOptions[*corev1.ConfigMap]) *watched[*corev1.ConfigMap] {
	f.Helper()
	return watch(f, informerset.Reflector(f.client.CoreV1().ConfigMaps, opts))
}

// watch registers a Set named "informers" that holds feed.
func watch[T metav1.Object](f *fixture, feed informerset.Feed[string, T]) *watched[T] {
	f.Helper()
	set := informerset.New(informerset.Options[string]{})
	view, err := informerset.Watch(set, "configmaps", feed)
	must(f.T, err)
	must(f.T, f.lc.Register("informers", set))
	w := &watched[T]{View: view}
	view.Handle(func(_ context.Context, e informerset.Event[string, T]) {
		if e.Type == informerset.LeftScope {
			w.note(e.Key, "%v %s: %v", e.Type, e.Object.GetName(), e.Cause)
		} else {
			w.note(e.Key, "%v %s", e.Type, e.Object.GetName())
		}
	})
	return w
}

// holds returns an error unless the View has exactly these names, in this order.
func (w *watched[T]) holds(namespace string, want ...string) error {
	objs, err := w.List(namespace)
	if err != nil {
		return err
	}
	var names []string
	for _, obj := range objs {
		names = append(names, obj.GetName())
	}
	slices.Sort(names)
	return differ("objects", want, names)
}

// A journal records what happened in each namespace.
type journal struct {
	mu    sync.Mutex
	lines map[string][]string
}

func (j *journal) note(namespace, format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lines == nil {
		j.lines = map[string][]string{}
	}
	j.lines[namespace] = append(j.lines[namespace], fmt.Sprintf(format, args...))
}

func (j *journal) heard(namespace string, want ...string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return differ("events", want, j.lines[namespace])
}

func newProxy(t *testing.T, cluster *testcluster.Cluster) *testcluster.Proxy {
	t.Helper()
	proxy, err := cluster.NewProxy()
	must(t, err)
	t.Cleanup(func() { must(t, proxy.Close()) })
	return proxy
}

func newRelay(t *testing.T) *testcluster.Relay {
	t.Helper()
	relay, err := shared.NewRelay()
	must(t, err)
	t.Cleanup(func() { must(t, relay.Close()) })
	return relay
}

func heapAndGoroutines() (heap, goroutines int) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc), runtime.NumGoroutine() //nolint:gosec // it fits
}

func differ[T any](what string, want, got T) error {
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	must(t, testcluster.Eventually(t.Context(), check))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
