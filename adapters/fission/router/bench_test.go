package router_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
)

const routesPerNamespace = 10

// silentHost's handlers only set the status, so that the router is what is measured.
type silentHost struct{ fixture.Calls }

func (*silentHost) FunctionHandler(context.Context, *fission.Function) (http.Handler, error) {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }), nil
}

// A statusWriter has deadlines, as net/http's has.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) { w.status = status }

func (*statusWriter) SetReadDeadline(time.Time) error  { return nil }
func (*statusWriter) SetWriteDeadline(time.Time) error { return nil }

func (w *statusWriter) ask(h http.Handler, req *http.Request) int {
	h.ServeHTTP(w, req)
	return w.status
}

// A fakeCluster is client-go's fake, with resource versions. BenchmarkRouter cannot use package
// fixture's Cluster, whose server wakes the watch of every namespace for each write. That would be
// most of the time that a change takes.
type fakeCluster struct {
	b       *testing.B
	client  *fake.FakeDynamicClient
	version int
}

func newFakeCluster(b *testing.B) *fakeCluster {
	lists := map[schema.GroupVersionResource]string{
		{Group: "fission.io", Version: "v1", Resource: "functions"}:    "FunctionList",
		{Group: "fission.io", Version: "v1", Resource: "httptriggers"}: "HTTPTriggerList",
	}
	return &fakeCluster{b: b, client: fake.NewSimpleDynamicClientWithCustomListKinds(kruntime.NewScheme(), lists)}
}

func (c *fakeCluster) store(kind, namespace, name, body string) {
	version := schema.GroupVersion{Group: "fission.io", Version: "v1"}
	resource := version.WithResource(strings.ToLower(kind) + "s")
	obj := fixture.Object(c.b, version.WithKind(kind), namespace, name, body)
	c.version++
	obj.SetResourceVersion(strconv.Itoa(c.version))
	err := c.client.Tracker().Update(resource, obj, namespace)
	if apierrors.IsNotFound(err) {
		err = c.client.Tracker().Create(resource, obj, namespace)
	}
	assert.NoError(c.b, err)
}

// BenchmarkRouter serves and changes a table that is half literal routes and
// half prefixes.
func BenchmarkRouter(b *testing.B) {
	const trigger = "spec: {functionref: {type: name, name: f}, method: %s, %s: %s}"
	for _, routes := range []int{100, 10_000} {
		cluster := newFakeCluster(b)
		set, err := router.New(fission.Cluster{Client: cluster.client}, &silentHost{}, router.Options{})
		assert.NoError(b, err)
		var targets []string
		for n := range routes / routesPerNamespace {
			namespace := fmt.Sprint("tenant-", n)
			cluster.store("Function", namespace, "f", "spec: {}")
			for i := range routesPerNamespace {
				path, field, below := fmt.Sprintf("/%s/route-%d", namespace, i), "relativeurl", ""
				if i%2 == 1 {
					field, below = "prefix", "/some/thing"
				}
				cluster.store("HTTPTrigger", namespace, fmt.Sprint("t", i), fmt.Sprintf(trigger, "GET", field, path))
				targets = append(targets, path+below)
			}
			fixture.Add(b, set, namespace)
		}
		w, req := &statusWriter{ResponseWriter: httptest.NewRecorder()}, httptest.NewRequest(http.MethodGet, "/", nil)

		// "hot" asks for 100 routes from all over the table. "all" asks for each in
		// turn, so that the large table does not stay in the processor's cache.
		for _, spread := range []struct {
			name string
			step int
		}{{"hot", routes / 100}, {"all", 1}} {
			var paths []string
			for n := range routes / spread.step {
				paths = append(paths, strings.Clone(targets[n*spread.step+n%spread.step]))
			}
			b.Run(fmt.Sprintf("lookup-%s/routes=%d", spread.name, routes), func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					req.URL.Path = paths[i%len(paths)]
					if !set.LookUp(req) {
						b.Fatal("no route")
					}
				}
			})
			b.Run(fmt.Sprintf("request-%s/routes=%d", spread.name, routes), func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					req.URL.Path = paths[i%len(paths)]
					if w.ask(set, req) != http.StatusNoContent {
						b.Fatal(w.status)
					}
				}
			})
		}
		req.URL.Path = targets[0]
		// This measures the time from a write until a request sees it.
		b.Run(fmt.Sprintf("change/routes=%d", routes), func(b *testing.B) {
			for b.Loop() {
				for _, step := range []struct {
					method string
					want   int
				}{{"PUT", http.StatusMethodNotAllowed}, {"GET", http.StatusNoContent}} {
					cluster.store("HTTPTrigger", "tenant-0", "t0",
						fmt.Sprintf(trigger, step.method, "relativeurl", targets[0]))
					for w.ask(set, req) != step.want {
						runtime.Gosched()
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(2*b.N), "ns/op")
		})
		if err := set.Close(); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkTemplates has one tenant's templates under one directory.
func BenchmarkTemplates(b *testing.B) {
	for _, n := range []int{1_000, 10_000} {
		r := &rig{Cluster: fixture.New(b), t: b}
		r.storeTemplates("big", "/api/{version}/r%d", n)
		r.storeTemplates("other", "/api/{version}/other%d", 1)
		set, err := router.New(r.Fission(), &silentHost{}, router.Options{})
		assert.NoError(b, err)
		fixture.Add(b, set, "other")
		req := httptest.NewRequest(http.MethodGet, "/api/v1/other0", nil)
		out := &statusWriter{ResponseWriter: httptest.NewRecorder()}
		request := func() {
			if out.ask(set, req) != http.StatusNoContent {
				b.Error("no route")
			}
		}
		b.Run(fmt.Sprint("start-and-stop/templates=", n), func(b *testing.B) {
			defer fixture.Meanwhile(b, request)()
			for b.Loop() {
				assert.NoError(b, set.AddNamespace(b.Context(), "big"))
				assert.NoError(b, set.RemoveNamespace(b.Context(), "big"))
			}
		})
		fixture.Add(b, set, "big")
		b.Run(fmt.Sprint("request/templates=", n), func(b *testing.B) {
			for b.Loop() {
				request()
			}
		})
	}
}
