package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestARestoreOfEtcdIsNoticed(t *testing.T) {
	t.Parallel()
	cluster, err := testcluster.Start()
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	f := newFixture(t, cluster, lifecycle.Options{})
	f.grant("")
	f.connect(f.account.Config)
	view := watch(f, informerset.Reflector(f.client.CoreV1().ConfigMaps, configMapOptions{}))
	var gone atomic.Int32
	must(t, f.lc.Register("cleaner", lifecycle.Funcs[string]{Remove: func(ctx context.Context, _ string) error {
		if lifecycle.Gone(ctx) {
			gone.Add(1)
		}
		return nil
	}}))
	kept := f.tenant("deleted")
	f.label(kept)
	restore, err := cluster.SnapshotEtcd()
	must(t, err)

	f.run()
	createConfigMaps(t, cluster, f.tenant(), 300, nil) // more writes than a starting server makes
	lost := f.tenant()
	f.label(lost)
	f.delete(kept, "deleted")
	f.put(kept, "created", nil)
	f.await(lost, lifecycle.Active)
	eventually(t, func() error { return view.holds(kept, "created") })

	must(t, restore())
	eventually(t, func() error { return view.holds(kept, "deleted") })
	f.await(lost, lifecycle.Stopped)
	f.put(kept, "later", nil)
	eventually(t, func() error { return view.holds(kept, "deleted", "later") })
	f.await(kept, lifecycle.Active)
	if gone.Load() != 0 {
		t.Error("the namespace that the restore lost was taken for deleted")
	}
}

// An expiringClient ends every watch with a 410 at once, so that the feed keeps listing.
type expiringClient struct{ dynamic.ResourceInterface }

func (c expiringClient) Watch(ctx context.Context, opts metav1.ListOptions) (apiwatch.Interface, error) {
	opts.ResourceVersion = "1"
	return c.ResourceInterface.Watch(ctx, opts)
}

func TestARelistTakesTheNewDefaultOfACRD(t *testing.T) {
	t.Parallel()
	f, kind := newFixture(t, shared, lifecycle.Options{}), newTimers(t)
	tenant := f.tenant()
	kind.install()
	kind.put(tenant, "hourly", "1h")
	resource := shared.Dynamic.Resource(schema.GroupVersionResource{Group: kind.group, Version: "v1", Resource: "timers"})
	set := informerset.New(informerset.Options[string]{})
	view, err := informerset.Watch(set, "timers", informerset.Reflector(
		func(namespace string) expiringClient { return expiringClient{resource.Namespace(namespace)} },
		informerset.FeedOptions[*unstructured.Unstructured]{}))
	must(t, errors.Join(err, f.lc.Register("informers", set), f.manual.Add(tenant)))
	f.run()
	var before *unstructured.Unstructured
	eventually(t, func() (err error) {
		before, err = view.Get(tenant, "hourly")
		return err
	})

	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	patch := `[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/zone","value":{"type":"string","default":"UTC"}}]`
	_, err = shared.Dynamic.Resource(crds).Patch(t.Context(), "timers."+kind.group, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	must(t, err)
	eventually(t, func() error {
		after, err := view.Get(tenant, "hourly")
		if err == nil && (after.Object["zone"] != "UTC" || after.GetResourceVersion() != before.GetResourceVersion()) {
			err = fmt.Errorf("the View holds %v", after.Object)
		}
		return err
	})
}

func TestADeprecationWarningReachesTheLog(t *testing.T) {
	t.Parallel()
	var warned atomic.Bool
	log := funcr.New(func(_, line string) {
		if strings.Contains(line, "v1 Endpoints is deprecated") {
			warned.Store(true)
		}
	}, funcr.Options{})
	set, lc := informerset.New(informerset.Options[string]{}), lifecycle.New[string](lifecycle.Options{})
	_, err := informerset.Watch(set, "endpoints", informerset.Reflector(shared.Client.CoreV1().Endpoints,
		informerset.FeedOptions[*corev1.Endpoints]{})) //nolint:staticcheck // that is the point
	must(t, errors.Join(err, lc.Register("informers", set)))
	ctx, cancel := context.WithCancel(logr.NewContext(t.Context(), log))
	done := make(chan error)
	go func() { done <- lc.Run(ctx, resolver.Static(metav1.NamespaceDefault)) }()
	must(t, lc.WaitReady(ctx))
	cancel()
	must(t, <-done)
	if !warned.Load() {
		t.Error("the warning was not logged")
	}
}

func TestALongListIsStreamedAndAShortOneIsNot(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	short, long := f.tenant("a"), f.tenant()
	createConfigMaps(t, shared, long, 100, nil)
	var streams, laterPages atomic.Int32
	config := rest.CopyConfig(f.account.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.URL.Query().Has("sendInitialEvents") {
				streams.Add(1)
			}
			if req.URL.Query().Has("continue") && strings.HasSuffix(req.URL.Path, "/configmaps") {
				laterPages.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	f.connect(config)
	view := watch(f, informerset.Reflector(f.client.CoreV1().ConfigMaps, configMapOptions{}))
	f.label(short)
	f.label(long)
	f.run()
	f.await(short, lifecycle.Active)
	f.await(long, lifecycle.Active)
	all, err := view.ListAll()
	must(t, err)
	if len(all) != 101 || streams.Load() != 1 || laterPages.Load() != 0 {
		t.Errorf("got %d objects from %d streams and %d later pages", len(all), streams.Load(), laterPages.Load())
	}
}
