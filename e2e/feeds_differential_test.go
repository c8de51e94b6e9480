package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	coreinformers "k8s.io/client-go/informers/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

var differentialSeed = flag.Uint64("differential.seed", 0, "the seed of the feeds' differential test; 0 picks one")

const selectedLabel = "example.com/selected-by"

// Every follower must match the server after each fault, because the next
// fault's relist would repair a difference. Each fault comes only once, because
// the stock informer's backoff doubles each time.
func testFeedsAgreeWithAStockInformer(t *testing.T, cluster *testcluster.Cluster, restart restartFunc) {
	seed := *differentialSeed
	if seed == 0 {
		seed = rand.Uint64() //nolint:gosec // not a secret
	}
	t.Logf("-differential.seed=%d", seed)
	w := newRandomWriter(t, cluster, seed)
	followers := []*follower{w.followWithStockInformer()}
	for _, kind := range []feedKind{listFeed, watchListFeed, clusterWideFeed} {
		followers = append(followers, w.followWithView(kind))
	}
	setAll := func(mode testcluster.Mode) {
		for _, f := range followers {
			must(t, f.proxy.Set(mode))
		}
	}
	writeAndCompare := func(after string) {
		// These writes race with the followers' recovery.
		w.write()
		want := w.onServer()
		for _, f := range followers {
			if err := testcluster.Eventually(t.Context(), func() error { return f.agrees(want) }); err != nil {
				t.Fatalf("%s, after %s: %v", f.name, after, err)
			}
		}
		t.Logf("all hold the same %d objects after %s", len(want), after)
	}
	writeAndCompare("the start")

	faults := []struct {
		name string
		mode testcluster.Mode
	}{
		{"a cut", testcluster.Cut},
		{"a 410", testcluster.Gone},
		{"a 429", testcluster.Throttle},
		{"a 429 with Retry-After", testcluster.ThrottleRetryAfter},
	}
	w.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, fault := range faults {
		// Stall holds events back, so that the fault loses them.
		setAll(testcluster.Stall)
		w.write()
		var faulted sync.WaitGroup
		errs := make([]error, len(followers))
		for i, f := range followers {
			faulted.Go(func() { errs[i] = f.injectFault(fault.mode) })
		}
		faulted.Wait()
		must(t, errors.Join(errs...))
		writeAndCompare(fault.name)
	}

	setAll(testcluster.Stall)
	w.write()
	restart()
	for _, f := range followers {
		// Cut drops the events that Stall has held back.
		must(t, f.proxy.Set(testcluster.Cut))
	}
	setAll(testcluster.Pass)
	writeAndCompare("the restart")

	for _, f := range followers {
		paged := slices.ContainsFunc(f.proxy.Requests(), func(r testcluster.Request) bool {
			return r.Query.Has("continue")
		})
		if f.pages && !paged {
			t.Errorf("%s never asked for a second page", f.name)
		}
	}
}

// versions maps "namespace/name" to a resource version.
type versions map[string]string

func versionsOf(objs []*corev1.ConfigMap) versions {
	v := versions{}
	for _, obj := range objs {
		v[path.Join(obj.Namespace, obj.Name)] = obj.ResourceVersion
	}
	return v
}

// A follower caches the selected ConfigMaps, through a proxy of its own.
type follower struct {
	*fixture
	name   string
	pages  bool // it lists in pages, where the others stream
	agrees func(want versions) error
}

// injectFault keeps the proxy in mode until a request for ConfigMaps has met it.
// After a 410, the second page of the relist expires too.
func (f *follower) injectFault(mode testcluster.Mode) error {
	if mode == testcluster.Gone {
		f.proxy.ExpireNextPage()
	}
	before := len(f.proxy.Requests())
	if err := f.proxy.Set(mode); err != nil {
		return err
	}
	err := testcluster.Eventually(f.Context(), func() error {
		for _, r := range f.proxy.Requests()[before:] {
			if path.Base(r.Path) == "configmaps" && !r.Open {
				return nil
			}
		}
		return fmt.Errorf("%s has not tried again", f.name)
	})
	return errors.Join(err, f.proxy.Set(testcluster.Pass))
}

func (w *randomWriter) newFollower(name string) *follower {
	f := &follower{fixture: newFixture(w.T, w.cluster, lifecycle.Options{}), name: name}
	f.grant("")
	return f
}

func (w *randomWriter) followWithStockInformer() *follower {
	f := w.newFollower("stock informer")
	informer := coreinformers.NewFilteredConfigMapInformer(f.client, metav1.NamespaceAll, 0, nil,
		func(opts *metav1.ListOptions) { opts.LabelSelector = w.selector() })
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(w.Context()) })
	w.Cleanup(running.Wait)
	f.agrees = func(want versions) error {
		var objs []*corev1.ConfigMap
		for _, obj := range informer.GetStore().List() {
			objs = append(objs, obj.(*corev1.ConfigMap))
		}
		return differVersions("its store", want, versionsOf(objs))
	}
	return f
}

// A pagingClient stands for a server that cannot stream lists.
type pagingClient struct{ typedcorev1.ConfigMapInterface }

func (c pagingClient) Watch(ctx context.Context, opts metav1.ListOptions) (apiwatch.Interface, error) {
	if opts.SendInitialEvents != nil {
		return nil, apierrors.NewBadRequest("sendInitialEvents is not known")
	}
	return c.ConfigMapInterface.Watch(ctx, opts)
}

func (w *randomWriter) followWithView(kind feedKind) *follower {
	f := w.newFollower(string(kind))
	f.pages = kind == listFeed
	opts := configMapOptions{LabelSelector: w.selector(), WatchList: kind == watchListFeed}
	feed := informerset.Reflector(f.client.CoreV1().ConfigMaps, opts)
	switch kind {
	case listFeed:
		feed = informerset.Reflector(func(namespace string) pagingClient {
			return pagingClient{f.client.CoreV1().ConfigMaps(namespace)}
		}, opts)
	case clusterWideFeed:
		feed = informerset.ClusterWide(f.client.CoreV1().ConfigMaps, opts)
	}
	view := watch(f.fixture, feed)
	mirror := &handlerMirror{t: w.T, name: f.name, objects: map[string]*corev1.ConfigMap{}}
	view.Handle(mirror.handle)
	for _, namespace := range w.namespaces {
		must(w.T, f.manual.Add(namespace))
	}
	f.run()
	f.agrees = func(want versions) error {
		objs, err := view.ListAll()
		for _, namespace := range w.namespaces {
			if status, _ := f.lc.Status(namespace); status.Phase != lifecycle.Active {
				err = errors.Join(err, fmt.Errorf("%s is not Active: %+v", namespace, status))
			}
		}
		return errors.Join(
			err,
			differVersions("its View", want, versionsOf(objs)),
			differVersions("its handler", want, mirror.versions()),
		)
	}
	return f
}

// differVersions is differ for maps that are polled, and too large to compare by reflection.
func differVersions(what string, want, got versions) error {
	var wrong []string
	all := maps.Clone(want)
	maps.Copy(all, got)
	for key := range all {
		if want[key] != got[key] {
			wrong = append(wrong, fmt.Sprintf("%s at %q, want %q", key, got[key], want[key]))
		}
	}
	if len(wrong) == 0 {
		return nil
	}
	slices.Sort(wrong)
	return fmt.Errorf("%s differs from the server in %d objects, such as %v", what, len(wrong), wrong[:min(len(wrong), 5)])
}

// A handlerMirror rebuilds a View from its events, and fails the test on an
// event that does not follow from the earlier ones.
type handlerMirror struct {
	t    *testing.T
	name string

	mu      sync.Mutex
	objects map[string]*corev1.ConfigMap
}

func (m *handlerMirror) handle(_ context.Context, e informerset.Event[string, *corev1.ConfigMap]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := path.Join(e.Key, e.Object.Name)
	last, held := m.objects[key]
	follows := func() bool {
		isSameObject := e.Object.UID == last.UID && e.Old.ResourceVersion == last.ResourceVersion
		return isSameObject && revision(e.Object) > revision(last)
	}
	switch {
	case e.Type == informerset.LeftScope, held == (e.Type == informerset.Added):
		m.t.Errorf("%s: %v %s, and the handler holds it: %t", m.name, e.Type, key, held)
	case e.Type == informerset.Updated && !follows():
		m.t.Errorf("%s: %s is Updated from %s to %s (UID %s), but the handler last received %s (UID %s)",
			m.name, key, e.Old.ResourceVersion, e.Object.ResourceVersion, e.Object.UID, last.ResourceVersion, last.UID)
	}
	if e.Type == informerset.Deleted {
		delete(m.objects, key)
	} else {
		m.objects[key] = e.Object
	}
}

func (m *handlerMirror) versions() versions {
	m.mu.Lock()
	defer m.mu.Unlock()
	return versionsOf(slices.Collect(maps.Values(m.objects)))
}

func revision(obj *corev1.ConfigMap) uint64 {
	// The versions that come from etcd are always numbers.
	n, _ := strconv.ParseUint(obj.ResourceVersion, 10, 64)
	return n
}

// A randomWriter changes a few names in each of its namespaces. In the first,
// those are spread among enough others to fill more than a page.
type randomWriter struct {
	*testing.T
	cluster    *testcluster.Cluster
	random     *rand.Rand
	id         string
	namespaces []string
}

const (
	changingNames = 20
	nameStride    = pageSize/changingNames + 3
)

func newRandomWriter(t *testing.T, cluster *testcluster.Cluster, seed uint64) *randomWriter {
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // not a secret
	w := &randomWriter{T: t, cluster: cluster, random: random, id: cluster.Name("writer")}
	for range 3 {
		namespace := cluster.Name("tenant")
		_, err := cluster.CreateNamespace(t.Context(), namespace, nil)
		must(t, err)
		w.namespaces = append(w.namespaces, namespace)
	}
	createConfigMaps(t, cluster, w.namespaces[0], changingNames*nameStride, map[string]string{selectedLabel: w.id})
	return w
}

func (w *randomWriter) selector() string { return selectedLabel + "=" + w.id }

// write creates, updates, deletes and re-creates objects, and moves them in and out of the selector.
func (w *randomWriter) write() {
	w.Helper()
	for range 40 {
		configMaps := w.cluster.Client.CoreV1().ConfigMaps(w.namespaces[w.random.IntN(len(w.namespaces))])
		obj := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: configMapName(nameStride * w.random.IntN(changingNames))},
			Data:       map[string]string{"value": fmt.Sprint(w.random.Uint64())},
		}
		if w.random.IntN(4) > 0 {
			obj.Labels = map[string]string{selectedLabel: w.id}
		}
		const remove, recreate = 0, 1
		action := w.random.IntN(5)
		if action == remove || action == recreate {
			if err := configMaps.Delete(w.Context(), obj.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				must(w.T, err)
			}
		}
		if action != remove {
			_, err := configMaps.Update(w.Context(), obj, metav1.UpdateOptions{})
			if apierrors.IsNotFound(err) {
				_, err = configMaps.Create(w.Context(), obj, metav1.CreateOptions{})
			}
			must(w.T, err)
		}
	}
}

func (w *randomWriter) onServer() versions {
	w.Helper()
	list, err := w.cluster.Client.CoreV1().ConfigMaps(metav1.NamespaceAll).
		List(w.Context(), metav1.ListOptions{LabelSelector: w.selector()})
	must(w.T, err)
	var objs []*corev1.ConfigMap
	for i := range list.Items {
		objs = append(objs, &list.Items[i])
	}
	return versionsOf(objs)
}
