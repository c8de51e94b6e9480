package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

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
	must(t, errors.Join(runs.recorded(early, "start"), runs.recorded(late, "start"), runs.recorded(bystander)))
	must(t, differ("live", []bool{true, true, false}, []bool{f.live.Has(early), f.live.Has(late), f.live.Has(bystander)}))

	// The list has as many pages as the other tests' namespaces fill.
	isLaterPage := func(r testcluster.Request) bool { return r.Query.Has("continue") }
	requests := slices.DeleteFunc(f.proxy.Requests(), isLaterPage)
	must(t, differ("requests for namespaces, a list and a watch", 2, len(requests)))

	must(t, f.shutDown())
	must(t, runs.recorded(late, "start", "stop: shutdown"))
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
	// This fails if the removal has deleted the object.
	f.delete(ns, "old")
	f.put(ns, "new", nil)

	f.label(ns)
	f.await(ns, lifecycle.Active)
	eventually(t, func() error { return configMaps.holds(ns, "new") })
	must(t, runs.recorded(ns, "start", "stop: removed", "start"))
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
	f.put(ns, "later", nil)
	eventually(t, func() error { return configMaps.holds(ns, "later") })

	must(t, shared.DeleteNamespace(t.Context(), ns))
	f.await(ns, lifecycle.Stopped)
	f.awaitWatches(ns, 0)
	must(t, runs.recorded(ns, "start", "stop: removed"))
}

// Not parallel: goleak would see the other tests' goroutines.
func TestNoGoroutineOrWatchSurvivesRemoveNamespace(t *testing.T) {
	f := newFixture(t, shared, lifecycle.Options{})
	first, ns := f.tenant(), f.tenant()
	for _, tenant := range []string{first, ns} {
		grantRule(t, f.account, tenant, testcluster.ListWatch("fission.io", "functions", "httptriggers"))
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
		// The stacks are read at once, because goleak would wait for stragglers.
		for _, stack := range stacksOf(t, ns) {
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

type silentHost struct{}

func (silentHost) NamespaceStopped(context.Context, string, lifecycle.Cause) error { return nil }

func (silentHost) FunctionHandler(context.Context, *fission.Function) (http.Handler, error) {
	return http.NotFoundHandler(), nil
}
