package informerset_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

// These are the rate limits of clients.
const (
	defaultQPS = rest.DefaultQPS
	noLimit    = -1
)

// limitNeeds returns how long the default rate limit takes to let that many lists through.
func limitNeeds(lists int) time.Duration {
	return time.Duration(lists-rest.DefaultBurst) * time.Second / time.Duration(defaultQPS)
}

// protocols returns those that have real connections.
func protocols() []memserver.Protocol { return []memserver.Protocol{memserver.HTTP1, memserver.HTTP2} }

// outages returns the middleboxes that make requests fail, by name.
func outages() map[string]middlebox {
	return map[string]middlebox{
		"refused":               {Refuse: true},
		"accepted and closed":   {HangUp: true},
		"429":                   {Status: http.StatusTooManyRequests, RetryAfter: time.Second},
		"429 for longer":        {Status: http.StatusTooManyRequests, RetryAfter: 8 * time.Second},
		"429 without a time":    {Status: http.StatusTooManyRequests},
		"502":                   {Status: http.StatusBadGateway},
		"503 with a time":       {Status: http.StatusServiceUnavailable, RetryAfter: time.Second},
		"403":                   {Status: http.StatusForbidden},
		"502 for watches alone": {Status: http.StatusBadGateway, OnlyWatches: true},
		"403 for watches alone": {Status: http.StatusForbidden, OnlyWatches: true},
	}
}

// proxies returns the middleboxes that let every request through, by name.
func proxies() map[string]middlebox {
	return map[string]middlebox{
		"nothing":                      {},
		"slow dials":                   {DialTime: 150 * time.Millisecond},
		"held headers":                 {HoldHeaders: true},
		"held headers, no bookmarks":   {HoldHeaders: true, NoBookmarks: true},
		"resets after 30 s":            {ResetAfter: 30 * time.Second},
		"resets after 50 s":            {ResetAfter: 50 * time.Second},
		"closes after 20 s":            {CloseAfter: 20 * time.Second},
		"held headers, then a reset":   {HoldHeaders: true, ResetAfter: 30 * time.Second},
		"held headers, then it closes": {HoldHeaders: true, CloseAfter: 20 * time.Second},
	}
}

// A wireFixture is a fixture whose Set reads the ConfigMaps' server through a real client and a memserver.Wire.
// The faults are those of the Wire's Middlebox.
type wireFixture struct {
	*fixture
	protocol memserver.Protocol
	wire     *memserver.Wire
	client   *typedcorev1.CoreV1Client

	// start sets these. A test may declare the View before that.
	view   *objectView
	source *manualSource
	keys   []string
}

// onWire runs test with a Reflector, whose client has the rate limit qps.
func onWire(t *testing.T, protocol memserver.Protocol, qps float32, test func(*wireFixture)) {
	withReflector(t, func(base *fixture) {
		f := &wireFixture{fixture: base, protocol: protocol}
		f.wire, f.client = f.connect(f.configMaps.Server, protocol, qps)
		f.newFeed = func(_ *server, opts feedOptions) feed { return informerset.Reflector(f.client.ConfigMaps, opts) }
		test(f)
	})
}

// withEachProtocol runs test over HTTP/1.1 and HTTP/2.
func withEachProtocol(t *testing.T, qps float32, test func(*wireFixture)) {
	for _, protocol := range protocols() {
		t.Run(string(protocol), func(t *testing.T) { onWire(t, protocol, qps, test) })
	}
}

// withEachFeedOnWire runs test over HTTP/2, with each feed that makes its own requests.
func withEachFeedOnWire(t *testing.T, test func(*wireFixture)) {
	t.Run("Reflector", func(t *testing.T) { onWire(t, memserver.HTTP2, noLimit, test) })
	t.Run("ClusterWide", func(t *testing.T) {
		onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
			f.newFeed = func(_ *server, opts feedOptions) feed {
				return informerset.ClusterWide(f.client.ConfigMaps, opts)
			}
			test(f)
		})
	})
}

// connect returns a new Wire to cluster, which lasts until the test ends, and a client that uses it.
func (f *wireFixture) connect(
	cluster *memserver.Server, protocol memserver.Protocol, qps float32,
) (*memserver.Wire, *typedcorev1.CoreV1Client) {
	wire := cluster.Serve(protocol)
	f.Cleanup(wire.Close)
	return wire, typedcorev1.NewForConfigOrDie(wire.Config(qps))
}

// intercept replaces the client with one whose requests go to hook, which may pass them to next.
func (f *wireFixture) intercept(qps float32, hook func(*http.Request, http.RoundTripper) (*http.Response, error)) {
	config := f.wire.Config(qps)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) { return hook(req, next) })
	})
	f.client = typedcorev1.NewForConfigOrDie(config)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// answer returns a response for a hook of intercept, with a body in JSON.
func answer(code int, body string) (*http.Response, error) {
	header := http.Header{"Content-Type": {runtime.ContentTypeJSON}}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// start desires n tenants, and does not wait for them. Unless the test has declared a View, it declares a plain one.
func (f *wireFixture) start(n int) {
	if f.view == nil {
		f.view = f.watch(f.configMaps, feedOptions{})
	}
	f.keys = tenantKeys(n)
	f.source = f.runWithSource()
	f.source.addAll(f.keys)
	f.source.Synced()
}

// boot starts n tenants, lets their watches settle, and forgets the traffic so far.
func (f *wireFixture) boot(n int) {
	f.Helper()
	f.start(n)
	f.expectCatchUp(10 * time.Minute)
	time.Sleep(10 * time.Second)
	f.wire.Traffic()
}

// beginOutage cuts the connections, and puts box in the way.
func (f *wireFixture) beginOutage(box middlebox) {
	f.wire.Put(box)
	f.wire.Cut()
}

// outage cuts the connections, and has box in the way for d.
func (f *wireFixture) outage(box middlebox, d time.Duration) {
	f.beginOutage(box)
	time.Sleep(d)
	f.wire.Put(middlebox{})
}

// expectCatchUp changes an object in every tenant, and checks that all have that change and are Active within limit.
func (f *wireFixture) expectCatchUp(limit time.Duration) {
	f.Helper()
	deadline := time.Now().Add(limit)
	value := fmt.Sprint(time.Now().UnixNano())
	for _, key := range f.keys {
		f.configMaps.put(key+"/marker", value)
	}
	for _, key := range f.keys {
		hasCaughtUp := func() bool { return f.read(key, "marker") == value && f.isActive(key) }
		if !holdsWithin(time.Until(deadline), hasCaughtUp) {
			status, _ := f.lc.Status(key)
			f.Fatalf("%s has not caught up in %v; it is %v (%v)", key, limit, status.Phase, status.Err)
		}
	}
}

// read returns an object's value in the View, or "" if the read fails.
func (f *wireFixture) read(key, name string) string {
	obj, err := f.view.Get(key, name)
	if err != nil {
		return ""
	}
	return obj.Labels["value"]
}

func (f *wireFixture) isActive(key string) bool {
	status, _ := f.lc.Status(key)
	return status.Phase == lifecycle.Active
}

// timeOwnRequest makes a list that is not the Set's with the Set's client, and returns how long that took.
func (f *wireFixture) timeOwnRequest() time.Duration {
	f.Helper()
	began := time.Now()
	_, err := f.client.ConfigMaps("own").List(f.Context(), metav1.ListOptions{})
	assert.NoError(f, err)
	return time.Since(began)
}

// A hidingClient keeps the real client in a function, where tenure cannot find its server and rate limiter.
type hidingClient struct {
	real func() typedcorev1.ConfigMapInterface
}

func hide(client typedcorev1.ConfigMapInterface) hidingClient {
	return hidingClient{real: func() typedcorev1.ConfigMapInterface { return client }}
}

func (c hidingClient) List(ctx context.Context, opts metav1.ListOptions) (*objectList, error) {
	return c.real().List(ctx, opts)
}

func (c hidingClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return c.real().Watch(ctx, opts)
}
