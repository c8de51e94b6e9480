package informerset_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

const (
	defaultQPS = rest.DefaultQPS
	noLimit    = -1

	forbiddenStatus = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Forbidden","message":"no rights","code":403}`
	expiredEvent    = `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}`
)

// A transport answers a real client from memory, with empty lists and quiet
// watches. Namespaces called "tenant-…" can be forbidden, or hang.
type transport struct {
	traced  bool // it calls the httptrace hooks, as net/http does
	latency time.Duration

	mu              sync.Mutex
	forbidden, hung bool
	watches         map[*io.PipeWriter]bool
	lists, requests gauge
}

// A gauge counts what is in flight.
type gauge struct{ now, peak int }

func (g *gauge) add(n int) {
	g.now += n
	g.peak = max(g.peak, g.now)
}

func (tr *transport) locked(f func()) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	f()
}

func (tr *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if trace := httptrace.ContextClientTrace(req.Context()); tr.traced && trace != nil {
		if trace.GetConn != nil {
			trace.GetConn(req.URL.Host)
		}
		if trace.GotConn != nil {
			trace.GotConn(httptrace.GotConnInfo{Reused: true})
		}
	}
	query, tenant := req.URL.Query(), strings.Contains(req.URL.Path, "/tenant-")
	var forbidden, hung bool
	count := func(n int) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		if tr.requests.add(n); !query.Has("watch") {
			tr.lists.add(n)
		}
		forbidden, hung = tenant && tr.forbidden, tenant && tr.hung
	}
	count(1)
	defer count(-1)
	var answered <-chan time.Time
	if !hung {
		answered = time.After(tr.latency)
	}
	select {
	case <-answered:
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Request: req}
	switch {
	case forbidden:
		resp.StatusCode, resp.Body = http.StatusForbidden, io.NopCloser(strings.NewReader(forbiddenStatus))
	case query.Has("watch"):
		timeout, err := time.ParseDuration(query.Get("timeoutSeconds") + "s")
		if err != nil {
			return nil, fmt.Errorf("a watch needs a timeout: %w", err)
		}
		resp.Body = tr.openWatch(req.Context(), timeout)
	default:
		resp.Body = io.NopCloser(strings.NewReader(`{"metadata":{"resourceVersion":"1"}}`))
	}
	return resp, nil
}

func (tr *transport) openWatch(ctx context.Context, timeout time.Duration) io.ReadCloser {
	body, w := io.Pipe()
	tr.locked(func() { tr.watches[w] = true })
	ctx, cancel := context.WithTimeout(ctx, timeout)
	context.AfterFunc(ctx, func() {
		cancel()
		tr.locked(func() { delete(tr.watches, w) })
		_ = w.Close()
	})
	return body
}

// endWatches ends every watch at the same moment, after sending last.
func (tr *transport) endWatches(last string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for w := range tr.watches {
		go func() {
			_, _ = io.WriteString(w, last) // fails if the client has left
			_ = w.Close()
		}()
	}
	clear(tr.watches)
}

func (tr *transport) watching() (n int) {
	tr.locked(func() { n = len(tr.watches) })
	return n
}

// A fleet is a world whose Set watches three kinds through one real client.
type fleet struct {
	*world
	api    *transport
	client *typedcorev1.CoreV1Client
	source *manualSource

	mu         sync.Mutex
	active     map[string]bool
	lastActive time.Time
	failure    error // the first of any key
}

func transportModes() map[string]bool { return map[string]bool{"traced": true, "untraced": false} }

func withEachTransport(t *testing.T, qps float32, test func(*fleet)) {
	for name, traced := range transportModes() {
		t.Run(name, func(t *testing.T) { inFleet(t, traced, qps, test) })
	}
}

func inFleet(t *testing.T, traced bool, qps float32, test func(*fleet)) {
	inBubble(t, func(w *world) {
		api := &transport{traced: traced, latency: 5 * time.Millisecond, watches: map[*io.PipeWriter]bool{}}
		client, err := typedcorev1.NewForConfigAndClient(&rest.Config{Host: "http://memory.invalid", QPS: qps}, &http.Client{Transport: api})
		w.ok(err)
		f := &fleet{world: w, api: api, client: client, active: map[string]bool{}}
		declareKind[*corev1.ConfigMap](f, "configmaps", client.ConfigMaps)
		declareKind[*corev1.Secret](f, "secrets", client.Secrets)
		declareKind[*corev1.Service](f, "services", client.Services)
		w.lc.Observe(f.observe)
		f.source = w.runSourced()
		test(f)
	})
}

func declareKind[T metav1.Object, L runtime.Object, C informerset.Client[L]](f *fleet, resource string, clientFor func(string) C) {
	_, err := informerset.Watch(f.set, resource, informerset.Reflector(clientFor, informerset.FeedOptions[T]{}))
	f.ok(err)
}

func (f *fleet) observe(e lifecycle.Event[string]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if e.Subscriber != "" {
		return
	}
	if f.failure == nil && (e.New.Phase == lifecycle.Failed || e.New.Failures > 0) {
		f.failure = fmt.Errorf("%s: %w", e.Key, e.New.Err)
	}
	if e.New.Phase != lifecycle.Active {
		delete(f.active, e.Key)
	} else if !f.active[e.Key] {
		f.active[e.Key], f.lastActive = true, e.New.Since
	}
}

func (f *fleet) addTenants(n int) {
	for i := range n {
		f.source.Add(fmt.Sprint("tenant-", i), "")
	}
	f.source.Synced()
}

// allActive waits for n Active keys, and returns when the last became so.
func (f *fleet) allActive(n int, limit time.Duration) time.Time {
	f.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(time.Second) {
		synctest.Wait()
		f.mu.Lock()
		active, last := len(f.active), f.lastActive
		f.mu.Unlock()
		if active == n {
			return last
		}
		if time.Now().After(deadline) {
			f.Fatalf("%d of %d keys are Active after %v", active, n, limit)
		}
	}
}

func (f *fleet) noneFailed() {
	f.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure != nil {
		f.Fatalf("a key failed on the way: %v", f.failure)
	}
}

// fewSeconds is time enough to get past the lists in the client's limiter, of
// which there must be more if the transport does not say when it sends one.
func (f *fleet) fewSeconds() time.Duration {
	if f.api.traced {
		return 3 * time.Second
	}
	return 10 * time.Second
}

func (f *fleet) admitsANewcomer(key string, limit time.Duration) {
	f.Helper()
	f.source.Add(key, "")
	f.reachesWithin(limit, key, lifecycle.Active)
}

// reachesWithin waits up to limit until key is in phase, for a reason that has parts.
func (w *world) reachesWithin(limit time.Duration, key string, phase lifecycle.Phase, parts ...string) {
	w.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		synctest.Wait()
		status, _ := w.set.Status(key)
		if status.Phase == phase {
			w.says(status.Err, parts...)
			return
		}
		if !time.Now().Before(deadline) {
			w.Fatalf("%s is %v (%v) after %v, want %v", key, status.Phase, status.Err, limit, phase)
		}
	}
}
