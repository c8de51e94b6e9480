package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

type configMapOptions = informerset.FeedOptions[*corev1.ConfigMap]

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

func TestLabelStartsANamespace(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	runs := f.recordRuns()
	early, bystander := f.tenant(), f.tenant()
	f.label(early)
	f.run()

	late := shared.Name("tenant")
	uid, err := shared.CreateNamespace(t.Context(), late, map[string]string{tenantLabel: f.id})
	must(t, err)
	must(t, differ("version", string(uid), f.await(late, lifecycle.Active).Version))
	f.await(early, lifecycle.Active)
	must(t, errors.Join(runs.heard(early, "start"), runs.heard(late, "start"), runs.heard(bystander)))
	must(t, differ("live", []bool{true, true, false}, []bool{f.live.Has(early), f.live.Has(late), f.live.Has(bystander)}))

	// The list has as many pages as the other tests' namespaces fill.
	isLaterPage := func(r testcluster.Request) bool { return r.Query.Has("continue") }
	requests := slices.DeleteFunc(f.proxy.Requests(), isLaterPage)
	must(t, differ("requests for namespaces, a list and a watch", 2, len(requests)))

	must(t, f.shutDown())
	must(t, runs.heard(late, "start", "stop: shutdown"))
}

func TestRelabelledNamespaceStartsAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	runs, configMaps := f.recordRuns(), f.watchConfigMaps(configMapOptions{})
	ns := f.tenant("old")
	f.run()
	f.label(ns)
	f.await(ns, lifecycle.Active)

	f.unlabel(ns)
	f.await(ns, lifecycle.Stopped)
	must(t, differ("snapshot", nil, f.live.Snapshot()))
	if _, err := configMaps.Get(ns, "old"); !errors.Is(err, informerset.ErrNotWatched) {
		t.Errorf("Get after removal returned %v, want ErrNotWatched", err)
	}
	f.delete(ns, "old") // fails if the removal deleted it
	f.put(ns, "new", nil)

	f.label(ns)
	f.await(ns, lifecycle.Active)
	eventually(t, func() error { return configMaps.holds(ns, "new") })
	must(t, runs.heard(ns, "start", "stop: removed", "start"))
}

func TestRecreatedNamespaceInheritsNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	runs, configMaps := f.recordRuns(), f.watchConfigMaps(configMapOptions{WatchList: true})
	ns := f.tenant("old")
	f.label(ns)
	f.run()
	f.await(ns, lifecycle.Active)

	// The program sees neither the deletion nor the creation, only the new UID.
	must(t, f.proxy.Set(testcluster.Refuse))
	must(t, shared.DeleteNamespace(t.Context(), ns))
	uid := f.createNamespace(ns, "new")
	f.grant(ns)
	f.label(ns)
	must(t, f.proxy.Set(testcluster.Gone))
	eventually(t, func() error { return runs.heard(ns, "start", "stop: restarted", "start") })
	must(t, f.proxy.Set(testcluster.Pass))

	must(t, differ("version", uid, f.await(ns, lifecycle.Active).Version))
	must(t, configMaps.holds(ns, "new"))
}

func TestTerminatingNamespaceRunsUntilItIsGone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	runs := f.recordRuns()
	ns, marker := f.tenant(), f.tenant()
	f.label(ns)
	f.run()

	must(t, shared.Client.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))
	f.label(marker) // on the same watch, so it arrives after the above
	f.await(marker, lifecycle.Active)
	must(t, differ("live", true, f.live.Has(ns)))
	must(t, runs.heard(ns, "start"))

	must(t, shared.DeleteNamespace(t.Context(), ns))
	f.await(ns, lifecycle.Stopped)
	must(t, runs.heard(ns, "start", "stop: removed"))
}

func TestTrackOnlyKeepsAnUnlabelledNamespaceUntilItIsDeleted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{Removal: lifecycle.TrackOnly})
	runs, configMaps := f.recordRuns(), f.watchConfigMaps(configMapOptions{})
	ns := f.tenant()
	f.label(ns)
	f.run()
	f.await(ns, lifecycle.Active)

	f.unlabel(ns)
	eventually(t, func() error {
		status, _ := f.lc.Status(ns)
		return differ("retained", true, status.Retained)
	})
	must(t, differ("snapshot", nil, f.live.Snapshot()))
	f.put(ns, "heard", nil)
	eventually(t, func() error { return configMaps.holds(ns, "heard") })

	must(t, shared.DeleteNamespace(t.Context(), ns))
	f.await(ns, lifecycle.Stopped)
	f.awaitWatches(ns, 0)
	must(t, runs.heard(ns, "start", "stop: removed"))
}

func TestForbiddenNamespaceFailsAloneAndHeals(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	configMaps := f.watchConfigMaps(configMapOptions{})
	healthy, forbidden := f.tenant(), shared.Name("tenant")
	f.createNamespace(forbidden, "a")
	f.label(healthy)
	f.label(forbidden)
	f.run()

	f.await(healthy, lifecycle.Active)
	if err := f.await(forbidden, lifecycle.Failed).Err; !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "configmaps") {
		t.Errorf("the status holds %v, want the 403 and the resource", err)
	}
	if _, err := configMaps.List(forbidden); !errors.Is(err, informerset.ErrNotSynced) {
		t.Errorf("List returned %v, want ErrNotSynced", err)
	}

	f.grant(forbidden)
	f.await(forbidden, lifecycle.Active)
	must(t, configMaps.holds(forbidden, "a"))
}

// Not parallel: goleak would see the other tests' goroutines.
func TestNoGoroutineOrWatchSurvivesRemoveNamespace(t *testing.T) {
	f := newFixture(t, shared, lifecycle.Options{})
	first, ns := f.tenant(), f.tenant()
	for _, tenant := range []string{first, ns} {
		_, err := f.account.Grant(t.Context(), tenant, testcluster.ListWatch("fission.io", "functions", "httptriggers"))
		must(t, err)
		must(t, shared.ApplyFile(t.Context(), tenant, "examples/fission/deploy/hello.yaml"))
	}
	// Without the proxy, whose goroutines are in this process too.
	client, err := dynamic.NewForConfig(f.account.Config)
	must(t, err)
	routes, err := router.New(fission.Cluster{Client: client}, silentHost{}, router.Options{})
	must(t, err)
	defer func() { must(t, routes.Close()) }()
	// The first tenant opens the connection, and keeps the Lifecycle busy.
	must(t, routes.AddNamespace(t.Context(), first))
	f.awaitServerWatches("httptriggers", 1)
	before := goleak.IgnoreCurrent()

	for range 3 {
		must(t, routes.AddNamespace(t.Context(), ns))
		f.awaitServerWatches("httptriggers", 2)
		if len(stacksOf(t, ns)) == 0 {
			t.Fatal("a running namespace shows no goroutines, so the check below proves nothing")
		}
		must(t, routes.RemoveNamespace(t.Context(), ns))
		for _, stack := range stacksOf(t, ns) { // at once: goleak would wait for stragglers
			if strings.Contains(stack, "tenure/internal/listwatch.") || strings.Contains(stack, "tenure/informerset.") {
				t.Errorf("still running when RemoveNamespace returned:\n%s", stack)
			}
		}
		f.awaitServerWatches("httptriggers", 1)
		eventually(t, func() error { return differ("goroutines", nil, stacksOf(t, ns)) })
	}
	goleak.VerifyNone(t, before)
}

// awaitServerWatches asks the server itself how many watches within a namespace
// it has on a resource, of all its clients.
func (f *fixture) awaitServerWatches(resource string, want int) {
	f.Helper()
	eventually(f.T, func() error {
		metrics, err := f.cluster.Client.RESTClient().Get().AbsPath("/metrics").DoRaw(f.Context())
		if err != nil {
			return err
		}
		for line := range strings.Lines(string(metrics)) {
			if strings.HasPrefix(line, "apiserver_longrunning_requests{") &&
				strings.Contains(line, fmt.Sprintf(`resource=%q,scope="namespace"`, resource)) {
				return differ("the server's watches", fmt.Sprint(want), strings.Fields(line)[1])
			}
		}
		return fmt.Errorf("the server has had no watch on %s", resource)
	})
}

// stacksOf returns the stacks of the goroutines that key's scopes began.
func stacksOf(t *testing.T, key string) (stacks []string) {
	t.Helper()
	var profile strings.Builder
	must(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	return stacksIn(profile.String(), key)
}

func stacksIn(profile, key string) (stacks []string) {
	for stack := range strings.SplitSeq(profile, "\n\n") {
		if strings.Contains(stack, fmt.Sprintf("%q:%q", lifecycle.ProfileLabelKey, key)) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

type silentHost struct{}

func (silentHost) NamespaceStopped(context.Context, string, lifecycle.Cause) error { return nil }

func (silentHost) FunctionHandler(context.Context, *fission.Function) (http.Handler, error) {
	return http.NotFoundHandler(), nil
}
