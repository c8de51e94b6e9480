package informerset_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

// A wired is a world whose Set watches ConfigMaps through a real client and net/http.
type wired struct {
	*world
	api     *memserver.Server
	wire    *memserver.Wire
	client  *typedcorev1.CoreV1Client
	newFeed func(feedOptions) feed
	view    *view
	source  *manualSource
	keys    []string
}

func protocols() []memserver.Protocol { return []memserver.Protocol{memserver.HTTP1, memserver.HTTP2} }

func withEachProtocol(t *testing.T, qps float32, test func(*wired)) {
	for _, protocol := range protocols() {
		t.Run(string(protocol), func(t *testing.T) { onWire(t, protocol, qps, test) })
	}
}

func onWire(t *testing.T, protocol memserver.Protocol, qps float32, test func(*wired)) {
	inBubble(t, func(base *world) {
		w := &wired{world: base, api: memserver.New("cluster")}
		w.wire, w.client = w.connect(w.api, protocol, qps)
		w.newFeed = func(opts feedOptions) feed { return informerset.Reflector(w.client.ConfigMaps, opts) }
		test(w)
	})
}

// withEachWiredFeed runs test on each feed that makes its own requests.
func withEachWiredFeed(t *testing.T, test func(*wired)) {
	t.Run("Reflector", func(t *testing.T) { onWire(t, memserver.HTTP2, noLimit, test) })
	t.Run("ClusterWide", func(t *testing.T) {
		onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
			w.newFeed = func(opts feedOptions) feed { return informerset.ClusterWide(w.client.ConfigMaps, opts) }
			test(w)
		})
	})
}

func (w *world) connect(api *memserver.Server, protocol memserver.Protocol, qps float32) (*memserver.Wire, *typedcorev1.CoreV1Client) {
	wire := api.Serve(protocol)
	w.Cleanup(wire.Close)
	client, err := typedcorev1.NewForConfig(wire.Config(qps))
	w.ok(err)
	return wire, client
}

// start desires n tenants. Unless the test has declared a View, it declares a plain one.
func (w *wired) start(n int) {
	if w.view == nil {
		w.declare(w.newFeed(feedOptions{}))
	}
	w.source = w.runSourced()
	for i := range n {
		w.keys = append(w.keys, fmt.Sprint("tenant-", i))
		w.source.Add(w.keys[i], "")
	}
	w.source.Synced()
}

func (w *wired) declare(f feed) {
	var err error
	w.view, err = informerset.Watch(w.set, "configmaps", f)
	w.ok(err)
}

// boot starts n tenants, lets their watches settle, and forgets the traffic so far.
func (w *wired) boot(n int) {
	w.start(n)
	w.catchesUp(10 * time.Minute)
	time.Sleep(10 * time.Second)
	w.wire.Traffic()
}

// outage cuts the connections, and has box in the way for d.
func (w *wired) outage(box memserver.Middlebox, d time.Duration) {
	w.wire.Put(box)
	w.wire.Cut()
	time.Sleep(d)
	w.wire.Put(memserver.Middlebox{})
}

// catchesUp changes an object in every tenant, and returns how long it took until all had that
// change and were Active. It fails after limit.
func (w *wired) catchesUp(limit time.Duration) time.Duration {
	w.Helper()
	began := time.Now()
	for _, key := range w.keys {
		w.api.Put(newObject(key+"/marker", fmt.Sprint(began.UnixNano())))
	}
	for _, key := range w.keys {
		for synctest.Wait(); w.valueOf(key, "marker") != fmt.Sprint(began.UnixNano()) || !w.isActive(key); synctest.Wait() {
			if time.Since(began) >= limit {
				status, _ := w.lc.Status(key)
				w.Fatalf("%s has not caught up in %v; it is %v (%v)", key, limit, status.Phase, status.Err)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	return time.Since(began)
}

func (w *wired) valueOf(key, name string) string {
	obj, err := w.view.Get(key, name)
	if err != nil {
		return ""
	}
	return obj.Labels["value"]
}

func (w *wired) isActive(key string) bool {
	status, _ := w.lc.Status(key)
	return status.Phase == lifecycle.Active
}

func (w *world) atMost(what string, got, most int) {
	w.Helper()
	if got > most {
		w.Errorf("%s: got %d, want at most %d", what, got, most)
	}
}
