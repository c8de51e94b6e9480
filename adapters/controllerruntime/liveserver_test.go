package controllerruntime_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

// A liveServer is a transport whose ConfigMaps change, and whose Secrets are
// forbidden. A namespace that begins with "hung" never gets an answer, and one
// that begins with "slow" gets it once the channel is closed.
type liveServer struct {
	slow chan struct{}

	mu      sync.Mutex
	version int
	objects map[string]map[string]string // JSON by namespace and name
	watches map[*stream]string
	asked   map[string]bool
	failing map[string]int // the status code that a namespace answers with
}

func (s *liveServer) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, query, path := req.Context(), req.URL.Query(), strings.Split(req.URL.Path, "/")
	namespace := path[4]
	s.mu.Lock()
	s.asked[namespace] = true
	s.mu.Unlock()
	switch {
	case strings.HasPrefix(namespace, "hung"):
		<-ctx.Done()
	case strings.HasPrefix(namespace, "slow"):
		select {
		case <-s.slow:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	objects := slices.Sorted(maps.Values(s.objects[namespace]))
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	switch code := s.failing[namespace]; {
	case code != 0:
		reason := strings.ReplaceAll(http.StatusText(code), " ", "")
		response.StatusCode, response.Body = code, io.NopCloser(strings.NewReader(failure(reason, code)))
	case path[5] == "secrets":
		response.StatusCode, response.Body = http.StatusForbidden, io.NopCloser(strings.NewReader(failure("Forbidden", 403)))
	case !query.Has("watch"):
		response.Body = io.NopCloser(strings.NewReader(fmt.Sprintf(
			`{"apiVersion":"v1","kind":"ConfigMapList","metadata":{"resourceVersion":"%d"},"items":[%s]}`, s.version, strings.Join(objects, ","))))
	default:
		w := &stream{events: make(chan string, 64)}
		w.ctx, w.cancel = context.WithCancel(ctx)
		if query.Has("sendInitialEvents") {
			for _, object := range objects {
				w.send("ADDED", object)
			}
			w.send("BOOKMARK", s.configMap(`"annotations":{"k8s.io/initial-events-end":"true"}`))
		}
		s.watches[w], response.Body = namespace, w
	}
	return response, nil
}

// fail makes new requests in a namespace fail, or succeed again for zero.
func (s *liveServer) fail(namespace string, code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failing[namespace] = code
}

func failure(reason string, code int) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","reason":%q,"code":%d}`, reason, code)
}

func (s *liveServer) configMap(metadata string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"resourceVersion":"%d",%s}}`, s.version, metadata)
}

// change takes a watch event's type. "EXPIRED" deletes the object unheard, and
// ends the namespace's watches with a 410.
func (s *liveServer) change(event, namespace, name string) {
	defer synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	object := s.configMap(fmt.Sprintf(`"namespace":%q,"name":%q,"uid":%[2]q`, namespace, name))
	if s.objects[namespace] == nil {
		s.objects[namespace] = map[string]string{}
	}
	s.objects[namespace][name] = object
	if event != "ADDED" {
		delete(s.objects[namespace], name)
	}
	if event == "EXPIRED" {
		event, object = "ERROR", failure("Expired", 410)
	}
	for w, watched := range s.watches {
		if watched == namespace {
			w.send(event, object)
		}
	}
}

func (s *liveServer) openWatches(namespace string) (open int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w, watched := range s.watches {
		if watched == namespace && w.ctx.Err() == nil {
			open++
		}
	}
	return open
}

// A stream is the body of a watch.
type stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	events chan string
	unread string
}

func (w *stream) send(event, object string) {
	w.events <- fmt.Sprintf(`{"type":%q,"object":%s}`, event, object)
}

func (w *stream) Read(p []byte) (int, error) {
	if w.unread == "" {
		select {
		case w.unread = <-w.events:
		case <-w.ctx.Done():
			return 0, io.EOF
		}
	}
	n := copy(p, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *stream) Close() error {
	w.cancel()
	return nil
}

// A liveFixture is a fixture on a liveServer.
type liveFixture struct {
	*fixture
	*liveServer
}

func newLiveServer() *liveServer {
	return &liveServer{
		slow: make(chan struct{}), version: 1,
		objects: map[string]map[string]string{}, watches: map[*stream]string{}, asked: map[string]bool{}, failing: map[string]int{},
	}
}

func (s *liveServer) config() *rest.Config {
	return &rest.Config{Host: "stub.invalid", Transport: s, QPS: -1}
}

func liveMapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []string{"ConfigMap", "Secret"} {
		mapper.Add(corev1.SchemeGroupVersion.WithKind(kind), meta.RESTScopeNamespace)
	}
	return mapper
}

func withLiveServer(t *testing.T, opts lifecycle.Options, test func(*testing.T, liveFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := liveFixture{&fixture{T: t}, newLiveServer()}
		opts.Logger = slog.New(slog.DiscardHandler)
		var err error
		f.tenants, err = controllerruntime.New(controllerruntime.Options{Source: &f.wanted, Lifecycle: opts})
		must(t, err)
		f.Cache, err = f.tenants.NewCache(f.config(), cache.Options{Mapper: liveMapper()})
		must(t, err)
		test(t, f)
	})
}

func (f liveFixture) reaches(namespace string, phase lifecycle.Phase) lifecycle.Status[string] {
	f.Helper()
	synctest.Wait()
	return lifecycletest.WaitForPhase(f.T, f.tenants.Lifecycle(), namespace, phase)
}

func (f liveFixture) isNow(namespace string, phase lifecycle.Phase) {
	f.Helper()
	synctest.Wait()
	if status, _ := f.tenants.Lifecycle().Status(namespace); status.Phase != phase {
		f.Errorf("%s is %v (%v), want %v", namespace, status.Phase, status.Err, phase)
	}
}

func (f liveFixture) lists(opt client.ListOption, want ...string) {
	f.Helper()
	var list corev1.ConfigMapList
	must(f.T, f.List(f.Context(), &list, opt))
	var got []string
	for _, item := range list.Items {
		got = append(got, item.Name)
	}
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); diff != "" {
		f.Errorf("objects (-want +got):\n%s", diff)
	}
}

// A listener is a handler that keeps its events as text.
type listener struct {
	t            *testing.T
	registration toolscache.ResourceEventHandlerRegistration
	mu           sync.Mutex
	events       []string
}

// listen adds a listener, which calls each hook after it has noted an event.
func (f liveFixture) listen(hooks ...func(event string)) *listener {
	l := &listener{t: f.T}
	note := func(verb string, obj any) {
		event := verb + " " + obj.(client.Object).GetName()
		l.mu.Lock()
		l.events = append(l.events, event)
		l.mu.Unlock()
		for _, hook := range hooks {
			hook(event)
		}
	}
	informer, err := f.GetInformer(f.Context(), &corev1.ConfigMap{}, cache.BlockUntilSynced(false))
	must(f.T, err)
	l.registration, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { note("add", obj) },
		UpdateFunc: func(_, obj any) { note("update", obj) },
		DeleteFunc: func(obj any) { note("delete", obj) },
	})
	must(f.T, err)
	return l
}

// heard checks the events since the last check.
func (l *listener) heard(want ...string) {
	l.t.Helper()
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	if diff := cmp.Diff(want, l.events); diff != "" {
		l.t.Errorf("events (-want +got):\n%s", diff)
	}
	l.events = nil
}
