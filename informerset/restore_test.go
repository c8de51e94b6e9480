package informerset_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

func TestEverythingRelistsAfterARestoreOfEtcd(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"refused", "accepted and closed", "502"} {
		for _, after := range []string{"nothing", "held headers, no bookmarks"} {
			t.Run(name+", then "+after, func(t *testing.T) {
				withEachFeedOnWire(t, func(f *wireFixture) {
					f.configMaps.put("tenant-0/changed", "old")
					f.configMaps.put("tenant-0/deleted", "old")
					f.boot(20)
					restore := f.configMaps.Snapshot()
					f.configMaps.put("tenant-0/changed", "new")
					f.configMaps.put("tenant-0/created", "new")
					f.configMaps.delete("tenant-0/deleted")
					for i := range 100 {
						f.configMaps.put("tenant-1/busy", fmt.Sprint(i))
					}
					time.Sleep(time.Second)

					f.beginOutage(outages()[name])
					time.Sleep(20 * time.Second)
					restore()
					f.wire.Traffic()
					f.wire.Put(proxies()[after])
					time.Sleep(30 * time.Second)

					for name, want := range map[string]string{"changed": "old", "deleted": "old", "created": ""} {
						assert.Equal(f, want, f.read("tenant-0", name), name)
					}
					assert.Equal(f, "", f.read("tenant-1", "busy"), "busy")
					f.expectCatchUp(time.Second)
					traffic := f.wire.Traffic()
					assert.AtMost(f, 3, traffic.Checks, "checks")
					assert.AtMost(f, 2*len(f.keys), traffic.Lists, "lists")
				})
			})
		}
	}
}

func TestARestoreOfOneClusterIsNoticedThereAlone(t *testing.T) {
	for _, hidden := range []bool{false, true} {
		t.Run(fmt.Sprint("hidden clients: ", hidden), func(t *testing.T) {
			onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
				other := memserver.New("other")
				otherWire, otherClient := f.connect(other, memserver.HTTP2, noLimit)
				// These writes put the other cluster's revision far ahead.
				for i := range 1000 {
					other.Put(newObject("elsewhere/x", fmt.Sprint(i)))
				}
				f.view = f.watchFeed(informerset.Reflector(func(key string) informerset.Client[*objectList] {
					client := f.client.ConfigMaps(key)
					if key == "elsewhere" {
						client = otherClient.ConfigMaps(key)
					}
					if hidden {
						return hide(client)
					}
					return client
				}, feedOptions{}))
				f.boot(1)
				f.source.Add("elsewhere", "")
				restore := f.configMaps.Snapshot()
				f.configMaps.put("tenant-0/lost", "1")
				time.Sleep(time.Minute)
				otherWire.Traffic()

				otherWire.Put(outages()["refused"])
				otherWire.Cut()
				time.AfterFunc(5*time.Second, func() { otherWire.Put(middlebox{}) })
				time.AfterFunc(5*time.Second, restore)
				f.outage(outages()["refused"], 20*time.Second)
				time.Sleep(time.Minute)
				assert.Equal(f, "", f.read("tenant-0", "lost"), "the lost object")
				traffic := otherWire.Traffic()
				assert.Equal(f, 0, traffic.Lists, "the other cluster's lists")
				assert.Equal(f, 1, traffic.Checks, "the other cluster's checks")
			})
		})
	}
}

func TestACheckThatFailsIsRepeatedSlowlyUntilItIsAnswered(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusForbidden, http.StatusServiceUnavailable} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
				var failed atomic.Int32
				var isHealed atomic.Bool
				f.intercept(noLimit, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
					if req.URL.Query().Get("limit") == "1" && !isHealed.Load() {
						failed.Add(1)
						return answer(code, "")
					}
					return next.RoundTrip(req)
				})
				f.boot(100)
				restore := f.configMaps.Snapshot()
				f.configMaps.put("tenant-0/lost", "1")
				time.AfterFunc(5*time.Second, restore)
				time.Sleep(time.Second)
				f.outage(outages()["refused"], 10*time.Second)
				time.Sleep(time.Minute)
				assert.AtMost(f, 15, int(failed.Load()), "checks in a minute")
				isHealed.Store(true)
				time.Sleep(15 * time.Second)
				assert.Equal(f, "", f.read("tenant-0", "lost"), "the lost object")
			})
		})
	}
}

func TestARestoreWhileADialHangsIsNoticed(t *testing.T) {
	withEachProtocol(t, noLimit, func(f *wireFixture) {
		f.boot(1)
		restore := f.configMaps.Snapshot()
		f.configMaps.put("tenant-0/lost", "1")
		time.AfterFunc(5*time.Second, restore)
		time.Sleep(time.Second)
		f.outage(middlebox{DialTime: 25 * time.Second}, 10*time.Second)
		time.Sleep(30 * time.Second)
		assert.Equal(f, "", f.read("tenant-0", "lost"), "the lost object")
	})
}

func TestARestoreToBeforeAJoinIsNoticedAlthoughTheWatchIsOlder(t *testing.T) {
	onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
		f.view = f.watchFeed(informerset.ClusterWide(f.client.ConfigMaps, feedOptions{}))
		f.wire.Put(proxies()["held headers, no bookmarks"])
		source := f.runWithSource()
		source.Add("a", "")
		assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
		restore := f.configMaps.Snapshot()
		f.configMaps.Advance(300)
		source.Add("b", "")
		assert.NoError(f, f.awaitPhase("b", lifecycle.Active))

		f.beginOutage(outages()["refused"])
		time.Sleep(20 * time.Second)
		restore()
		f.wire.Put(proxies()["nothing"])
		time.Sleep(30 * time.Second)
		f.configMaps.put("b/x", "1")
		f.expectObjects(f.view, "b", "b/x=1")
	})
}
