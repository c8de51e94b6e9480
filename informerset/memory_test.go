package informerset_test

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

const mebibyte = 1 << 20

func liveHeap() int {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.GC() // the second empties the pools
	goruntime.ReadMemStats(&stats)
	return int(stats.HeapAlloc) //nolint:gosec // it fits
}

func withData(id string, data string) *object {
	obj := newObject(id, "1")
	obj.Data = map[string]string{"data": data}
	return obj
}

// withAndWithoutWatchList runs test with client-go's gate in each state.
func withAndWithoutWatchList(t *testing.T, test func(t *testing.T, streams bool)) {
	for _, streams := range []bool{false, true} {
		t.Run(fmt.Sprint("streams: ", streams), func(t *testing.T) {
			featuretesting.SetFeatureDuringTest(t, features.WatchListClient, streams)
			test(t, streams)
		})
	}
}

// A trimmer drops the data of objects, and notes by how much the heap has grown meanwhile.
type trimmer struct{ before, peak, seen int }

func (t *trimmer) trim(raw runtime.Object) (*object, error) {
	if t.seen%24 == 0 {
		// The server shares the heap, so it must come to rest first.
		time.Sleep(time.Millisecond)
		t.peak = max(t.peak, liveHeap()-t.before)
	}
	t.seen++
	return &object{ObjectMeta: raw.(*object).ObjectMeta}, nil
}

func TestAListOfLargeObjectsHoldsFewOfThemAtOnce(t *testing.T) {
	withAndWithoutWatchList(t, func(t *testing.T, streams bool) {
		onWire(t, memserver.HTTP2, noLimit, func(w *wired) {
			const size = mebibyte / 8
			data := strings.Repeat("x", size)
			for i := range 120 {
				w.api.Put(withData(fmt.Sprint("tenant-0/large-", i), data))
			}
			if streams { // a page cannot know what follows
				for i := range 100 {
					w.api.Put(newObject(fmt.Sprint("tenant-0/a-small-", i), "1"))
				}
			}
			ours := &trimmer{before: liveHeap()}
			w.declare(informerset.Reflector(w.client.ConfigMaps, feedOptions{Transform: ours.trim}))
			w.boot(1)
			w.equal("the last object", w.valueOf("tenant-0", "large-99"), "1")
			w.atMost("objects' worth of memory at the peak", ours.peak/size, 50)
		})
	})
}

// This uses HTTP/1.1, because HTTP/2's receive buffer would be most of both peaks.
func TestAListOfLargeObjectsPeaksNearAStockInformers(t *testing.T) {
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, true)
	onWire(t, memserver.HTTP1, noLimit, func(w *wired) {
		const size = mebibyte / 8
		data := strings.Repeat("x", size)
		for i := range 80 {
			w.api.Put(withData(fmt.Sprint("tenant-0/large-", i), data))
		}
		informer, stock := w.stockInformer(w.client, "tenant-0"), &trimmer{before: liveHeap()}
		w.ok(informer.SetTransform(func(raw any) (any, error) { return stock.trim(raw.(*object)) }))
		w.runStock(informer)
		time.Sleep(time.Second)
		w.equal("stock has synced", informer.HasSynced(), true)
		stockPeak := stock.peak / size

		ours := &trimmer{before: liveHeap()}
		w.declare(informerset.Reflector(w.client.ConfigMaps, feedOptions{Transform: ours.trim}))
		w.boot(1)
		w.equal("the last object", w.valueOf("tenant-0", "large-79"), "1")
		w.Logf("the peak is %d objects' worth of memory, and stock's %d", ours.peak/size, stockPeak)
		w.atMost("objects' worth of memory at the peak", ours.peak/size, 3*stockPeak+32)
	})
}

func TestARelistOfUnchangedObjectsKeepsNoSecondCopy(t *testing.T) {
	withAndWithoutWatchList(t, func(t *testing.T, _ bool) {
		withEachWiredFeed(t, func(w *wired) {
			const n = 600
			data := strings.Repeat("x", 24<<10)
			for i := range n {
				w.api.Put(withData(fmt.Sprint("tenant-0/object-", i), data))
			}
			var seen, peak atomic.Int64
			empty := liveHeap()
			w.declare(w.newFeed(feedOptions{Transform: func(raw runtime.Object) (*object, error) {
				if seen.Add(1)%n == 0 {
					peak.Store(int64(liveHeap()))
				}
				return raw.(*object), nil
			}}))
			events := record(w.view)
			w.boot(1)
			events.take()
			held := liveHeap() - empty

			seen.Store(0)
			w.api.Bump(1)
			time.Sleep(time.Minute)
			w.equal("whole lists", seen.Load()/n, int64(1))
			w.atMost("percent of the heap at the end of the relist", 100*(int(peak.Load())-empty)/held, 130)
			w.heard(events)
		})
	})
}

func TestABacklogIsBoundedInBytes(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		const size = mebibyte / 4
		var version atomic.Int32
		v := w.watch(w.maps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			obj := raw.(*object).DeepCopy()
			obj.BinaryData = map[string][]byte{"data": make([]byte, size)}
			return obj, nil
		}})
		v.Handle(func(_ context.Context, e event) {
			time.Sleep(200 * time.Millisecond)
			var seen int32
			_, _ = fmt.Sscan(e.Object.Labels["value"], &seen)
			version.Store(seen)
		})
		w.run()
		w.add("a")
		before, peak := liveHeap(), 0
		for i := 1; i <= 600; i++ {
			w.maps.put("a/x", fmt.Sprint(i))
			time.Sleep(50 * time.Millisecond)
			if i%40 == 0 {
				peak = max(peak, liveHeap())
			}
		}
		w.atMost("mebibytes at the peak", (peak-before)/mebibyte, 20)
		w.eventually("the handler has the last version", func() bool { return version.Load() == 600 })
		w.remove("a")
	})
}

func TestALongErrorIsCutWhenItIsStored(t *testing.T) {
	errInvalid := errors.New("invalid value")
	long := func() error { return fmt.Errorf("%w %q", errInvalid, strings.Repeat("x", mebibyte)) }
	for name, declare := range map[string]func(*world){
		"Transform": func(w *world) {
			w.watch(w.maps, feedOptions{Transform: func(runtime.Object) (*object, error) { return nil, long() }})
		},
		"handler": func(w *world) {
			w.watch(w.maps, feedOptions{}).Handle(func(_ context.Context, e event) {
				if e.Type == informerset.Added {
					panic(long())
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(w *world) {
				w.maps.putMany("a", 40)
				declare(w)
				before := liveHeap()
				w.run()
				w.add("a")
				w.is(w.reaches("a", lifecycle.Degraded), errInvalid)
				w.atMost("mebibytes kept", (liveHeap()-before)/mebibyte, 1)
			})
		})
	}
}

func TestBuildingAnIndexHoldsUpNoEvent(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		for _, id := range []string{"big/kept", "big/changed", "big/deleted"} {
			w.maps.put(id, "1")
		}
		v := w.watch(w.maps, feedOptions{})
		blocked, release := w.blocker()
		w.ok(v.AddIndex("value", func(obj *object) []string {
			<-blocked
			return byValue(obj)
		}))
		w.run()
		w.add("big", "small")
		found := make(chan []*object)
		for range 2 {
			go func() {
				objs, _ := v.ByIndex("big", "value", "1")
				found <- objs
			}()
		}
		synctest.Wait()

		w.maps.put("big/changed", "2")
		w.maps.delete("big/deleted")
		w.maps.put("big/created", "1")
		w.maps.put("small/x", "1")
		w.holds(v, "small", "small/x=1")
		release()
		for range 2 {
			w.equal("found", describeAll(<-found), []string{"big/created=1", "big/kept=1"})
		}
	})
}
