package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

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
	// manual desires keys beside those that carry the label.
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
	f.allow("", "namespaces")
	f.proxy = newProxy(t, cluster)
	f.connect(f.proxy.Config(f.account.Config))
	return f
}

// newFixtureWithoutRights returns a program that may not even see the namespaces.
func newFixtureWithoutRights(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{T: t, cluster: shared, id: shared.Name("program"), lc: lifecycle.New[string](lifecycle.Options{})}
	var err error
	f.account, err = shared.NewAccount(t.Context())
	must(t, err)
	f.connect(f.account.Config)
	return f
}

// connect makes a new client, and is needed after each change to f.config.
func (f *fixture) connect(config *rest.Config) {
	f.Helper()
	f.config = config
	f.client = clientOf(f.T, config)
}

// selector selects the program's tenants.
func (f *fixture) selector() string { return tenantLabel + "=" + f.id }

// labelled returns a new source of the namespaces that have the program's label.
func (f *fixture) labelled() lifecycle.Source[string] {
	return resolver.Namespaces(f.client.CoreV1().Namespaces(), f.selector())
}

// runInBackground calls run on a goroutine. Its context ends with the test, or at stop, which waits for
// run and returns its error. The test fails unless that is nil.
func runInBackground(t *testing.T, run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	t.Cleanup(func() { must(t, stop()) })
	return stop
}

// runLifecycle is runInBackground for a Lifecycle. It does not wait for that to be ready.
func runLifecycle[K comparable](t *testing.T, lc *lifecycle.Lifecycle[K], source lifecycle.Source[K]) (stop func() error) {
	return runInBackground(t, func(ctx context.Context) error { return lc.Run(ctx, source) })
}

// run starts the Lifecycle, and waits until it is ready. It must have shut down cleanly when the test ends.
func (f *fixture) run() {
	f.Helper()
	f.live = resolver.New(f.labelled(), &f.manual)
	f.shutDown = runLifecycle(f.T, f.lc, f.live)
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

// grant lets the program list and watch the ConfigMaps in namespace, or in all for "".
func (f *fixture) grant(namespace string) (revoke func(context.Context) error) {
	f.Helper()
	return f.allow(namespace, "configmaps")
}

// allow is grant for any core resources.
func (f *fixture) allow(namespace string, resources ...string) (revoke func(context.Context) error) {
	f.Helper()
	return grantRule(f.T, f.account, namespace, testcluster.ListWatch("", resources...))
}

// allowVerbs is grant for any verbs on a core resource.
func (f *fixture) allowVerbs(namespace, resource string, verbs ...string) {
	f.Helper()
	grantRule(f.T, f.account, namespace, testcluster.Rule("", resource, verbs...))
}

// labelledNamespaces creates n empty namespaces with the program's label and no rights.
func (f *fixture) labelledNamespaces(n int) (names []string) {
	f.Helper()
	for range n {
		name := f.cluster.Name("tenant")
		_, err := f.cluster.CreateNamespace(f.Context(), name, map[string]string{tenantLabel: f.id})
		must(f.T, err)
		names = append(names, name)
	}
	return names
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
	wantKnown := want != lifecycle.Stopped
	eventually(f.T, func() error {
		var isKnown bool
		status, isKnown = f.lc.Status(namespace)
		if status.Phase != want || isKnown != wantKnown {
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

// recordRuns registers a subscriber that notes its starts and stops.
func (f *fixture) recordRuns() *journal {
	f.Helper()
	runs := &journal{}
	must(f.T, f.lc.Register("recorder", lifecycle.Funcs[string]{
		Add: func(_ context.Context, namespace string) error {
			runs.note(namespace, "start")
			return nil
		},
		Remove: func(ctx context.Context, namespace string) error {
			runs.note(namespace, "stop: %v", lifecycle.CauseOf(ctx))
			return nil
		},
	}))
	return runs
}

type configMapOptions = informerset.FeedOptions[*corev1.ConfigMap]

// A watched is a View, and a journal of the events that a handler on it has received.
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
