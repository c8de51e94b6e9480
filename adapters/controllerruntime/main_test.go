package controllerruntime_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/resolver"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	// Go 1.26's race detector crashes if two processors fire a bubble's timers at once.
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}

// A stubServer is a transport on which each namespace holds one ConfigMap,
// "settings". It refuses the namespace "forbidden", and answers for "slow" once
// the channel is closed.
type stubServer struct{ slow chan struct{} }

func (s stubServer) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, query := req.Context(), req.URL.Query()
	_, below, _ := strings.Cut(req.URL.Path, "/namespaces/")
	namespace, _, _ := strings.Cut(below, "/")
	if namespace == "slow" {
		select {
		case <-s.slow:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	const head = `"apiVersion":"v1","kind":"ConfigMap"`
	object := fmt.Sprintf(`{%s,"metadata":{"namespace":%q,"name":"settings","uid":"1","resourceVersion":"1"}}`, head, namespace)
	code, body := http.StatusOK, ""
	switch {
	case namespace == "forbidden":
		code, body = http.StatusForbidden, `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Forbidden","code":403}`
	case !query.Has("watch"):
		body = `{"apiVersion":"v1","kind":"ConfigMapList","metadata":{"resourceVersion":"1"},"items":[` + object + `]}`
	case query.Has("sendInitialEvents"):
		body = `{"type":"ADDED","object":` + object + `}`
		if query.Has("allowWatchBookmarks") {
			body += `{"type":"BOOKMARK","object":{` + head +
				`,"metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}}`
		}
	}
	response := &http.Response{
		StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(strings.NewReader(body)),
	}
	if code == http.StatusOK && query.Has("watch") {
		tail, end := io.Pipe()
		context.AfterFunc(ctx, func() { end.CloseWithError(ctx.Err()) })
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(response.Body, tail), tail}
	}
	return response, nil
}

func (s stubServer) config() *rest.Config {
	return &rest.Config{Host: "stub.invalid", Transport: s, QPS: -1}
}

func stubMapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)
	return mapper
}

// A fixture is a cache on a stubServer. It needs a synctest bubble.
type fixture struct {
	*testing.T
	cache.Cache
	tenants *controllerruntime.Tenants
	server  stubServer
	wanted  resolver.Manual[string]
}

func newFixture(t *testing.T, opts controllerruntime.Options, cacheOpts cache.Options, edits ...func(*rest.Config)) *fixture {
	t.Helper()
	f := &fixture{T: t, server: stubServer{make(chan struct{})}}
	opts.Lifecycle.Logger = slog.New(slog.DiscardHandler)
	if opts.Source == nil {
		opts.Source = &f.wanted
	}
	cacheOpts.Mapper = cmp.Or(cacheOpts.Mapper, stubMapper())
	var err error
	f.tenants, err = controllerruntime.New(opts)
	must(t, err)
	config := f.server.config()
	for _, edit := range edits {
		edit(config)
	}
	f.Cache, err = f.tenants.NewCache(config, cacheOpts)
	must(t, err)
	return f
}

// run starts the cache with an informer for ConfigMaps, until the test ends.
func (f *fixture) run(namespaces ...string) cache.Informer {
	f.Helper()
	informer, err := f.GetInformer(f.Context(), &corev1.ConfigMap{})
	must(f.T, err)
	f.start(namespaces...)
	return informer
}

func (f *fixture) start(namespaces ...string) {
	f.Helper()
	for _, namespace := range namespaces {
		must(f.T, f.wanted.Add(namespace))
	}
	done := make(chan error)
	go func() { done <- f.Start(f.Context()) }()
	f.Cleanup(func() { must(f.T, <-done) })
	synctest.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}
