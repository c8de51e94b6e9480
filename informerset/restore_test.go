package informerset_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

func TestEverythingRelistsAfterARestoreOfEtcd(t *testing.T) {
	for _, name := range []string{"refused", "accepted and closed", "502"} {
		for _, after := range []string{"nothing", "held headers, no bookmarks"} {
			t.Run(name+", then "+after, func(t *testing.T) {
				withEachWiredFeed(t, func(w *wired) {
					w.api.Put(newObject("tenant-0/changed", "old"))
					w.api.Put(newObject("tenant-0/deleted", "old"))
					w.boot(20)
					restore := w.api.Snapshot()
					w.api.Put(newObject("tenant-0/changed", "new"))
					w.api.Put(newObject("tenant-0/created", "new"))
					w.api.Remove(newObject("tenant-0/deleted", ""))
					for i := range 100 {
						w.api.Put(newObject("tenant-1/busy", fmt.Sprint(i)))
					}
					time.Sleep(time.Second)

					w.wire.Put(outages()[name])
					w.wire.Cut()
					time.Sleep(20 * time.Second)
					restore()
					w.wire.Traffic()
					w.wire.Put(proxies()[after])
					time.Sleep(30 * time.Second)

					for name, want := range map[string]string{"changed": "old", "deleted": "old", "created": ""} {
						w.equal(name, w.valueOf("tenant-0", name), want)
					}
					w.equal("busy", w.valueOf("tenant-1", "busy"), "")
					w.catchesUp(time.Second)
					traffic := w.wire.Traffic()
					w.atMost("checks", traffic.Checks, 3)
					w.atMost("lists", traffic.Lists, 2*len(w.keys))
				})
			})
		}
	}
}

// A hidingClient keeps the real one where it cannot be found.
type hidingClient struct {
	real func() typedcorev1.ConfigMapInterface
}

func (c hidingClient) List(ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
	return c.real().List(ctx, opts)
}

func (c hidingClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return c.real().Watch(ctx, opts)
}

func TestARestoreOfOneClusterIsNoticedThereAlone(t *testing.T) {
	for _, hidden := range []bool{false, true} {
		t.Run(fmt.Sprint("hidden clients: ", hidden), func(t *testing.T) {
			onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
				other := memserver.New("other")
				otherWire, otherClient := w.connect(other, memserver.HTTP2, noLimit)
				for i := range 1000 { // so that its revision is far ahead
					other.Put(newObject("elsewhere/x", fmt.Sprint(i)))
				}
				w.declare(informerset.Reflector(func(key string) informerset.Client[*corev1.ConfigMapList] {
					client := w.client.ConfigMaps(key)
					if key == "elsewhere" {
						client = otherClient.ConfigMaps(key)
					}
					if hidden {
						return hidingClient{func() typedcorev1.ConfigMapInterface { return client }}
					}
					return client
				}, feedOptions{}))
				w.boot(1)
				w.source.Add("elsewhere", "")
				restore := w.api.Snapshot()
				w.api.Put(newObject("tenant-0/lost", "1"))
				time.Sleep(time.Minute)
				otherWire.Traffic()

				otherWire.Put(outages()["refused"])
				otherWire.Cut()
				time.AfterFunc(5*time.Second, func() { otherWire.Put(middlebox{}) })
				time.AfterFunc(5*time.Second, restore)
				w.outage(outages()["refused"], 20*time.Second)
				time.Sleep(time.Minute)
				w.equal("the lost object", w.valueOf("tenant-0", "lost"), "")
				traffic := otherWire.Traffic()
				w.equal("the other cluster's lists and checks", []int{traffic.Lists, traffic.Checks}, []int{0, 1})
			})
		})
	}
}

func TestACheckThatFailsIsRepeatedSlowlyUntilItIsAnswered(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusServiceUnavailable} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
				var failed atomic.Int32
				var isHealed atomic.Bool
				w.intercept(noLimit, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
					if req.URL.Query().Get("limit") == "1" && !isHealed.Load() {
						failed.Add(1)
						return answer(code, "")
					}
					return next.RoundTrip(req)
				})
				w.boot(100)
				restore := w.api.Snapshot()
				w.api.Put(newObject("tenant-0/lost", "1"))
				time.AfterFunc(5*time.Second, restore)
				time.Sleep(time.Second)
				w.outage(outages()["refused"], 10*time.Second)
				time.Sleep(time.Minute)
				w.atMost("checks in a minute", int(failed.Load()), 15)
				isHealed.Store(true)
				time.Sleep(15 * time.Second)
				w.equal("the lost object", w.valueOf("tenant-0", "lost"), "")
			})
		})
	}
}

func TestARestoreWhileADialHangsIsNoticed(t *testing.T) {
	withEachProtocol(t, noLimit, func(w *wired) {
		w.boot(1)
		restore := w.api.Snapshot()
		w.api.Put(newObject("tenant-0/lost", "1"))
		time.AfterFunc(5*time.Second, restore)
		time.Sleep(time.Second)
		w.outage(middlebox{DialTime: 25 * time.Second}, 10*time.Second)
		time.Sleep(30 * time.Second)
		w.equal("the lost object", w.valueOf("tenant-0", "lost"), "")
	})
}

func TestARestoreToBeforeAJoinIsNoticedAlthoughTheWatchIsOlder(t *testing.T) {
	onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
		w.declare(informerset.ClusterWide(w.client.ConfigMaps, feedOptions{}))
		w.wire.Put(proxies()["held headers, no bookmarks"])
		src := w.runSourced()
		src.Add("a", "")
		w.ok(w.reaches("a", lifecycle.Active))
		restore := w.api.Snapshot()
		w.api.Advance(300)
		src.Add("b", "")
		w.ok(w.reaches("b", lifecycle.Active))

		w.wire.Put(outages()["refused"])
		w.wire.Cut()
		time.Sleep(20 * time.Second)
		restore()
		w.wire.Put(proxies()["nothing"])
		time.Sleep(30 * time.Second)
		w.api.Put(newObject("b/x", "1"))
		w.holds(w.view, "b", "b/x=1")
	})
}
