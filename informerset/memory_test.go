package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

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
type trimmer struct {
	// pause lets the server, which shares the heap, fill HTTP/2's buffers and come to rest before a measurement.
	// It must be zero for a stock informer, which may call its Transform under a lock and so stop the bubble's clock.
	pause time.Duration

	before, peak, seen int
}

// trim is a Transform.
func (t *trimmer) trim(raw runtime.Object) (*object, error) {
	if t.seen%24 == 0 {
		time.Sleep(t.pause)
		t.peak = max(t.peak, liveHeap()-t.before)
	}
	t.seen++
	return &object{ObjectMeta: raw.(*object).ObjectMeta}, nil
}

func TestAListOfLargeObjectsHoldsFewOfThemAtOnce(t *testing.T) {
	withAndWithoutWatchList(t, func(t *testing.T, streams bool) {
		onWire(t, memserver.HTTP2, noLimit, func(f *wireFixture) {
			const size = mebibyte / 8
			data := strings.Repeat("x", size)
			for i := range 120 {
				f.configMaps.Put(withData(fmt.Sprint("tenant-0/large-", i), data))
			}
			// Small objects come first, and would make a page too long. A stream must not be misled by them.
			if streams {
				for i := range 100 {
					f.configMaps.put(fmt.Sprint("tenant-0/a-small-", i), "1")
				}
			}
			ours := &trimmer{pause: time.Millisecond, before: liveHeap()}
			f.view = f.watch(f.configMaps, feedOptions{Transform: ours.trim})
			f.boot(1)
			assert.Equal(f, "1", f.read("tenant-0", "large-99"), "the last object")
			assert.AtMost(f, 50, ours.peak/size, "objects' worth of memory at the peak")
		})
	})
}

// This uses HTTP/1.1, because HTTP/2's receive buffer would be most of both peaks.
func TestAListOfLargeObjectsPeaksNearAStockInformers(t *testing.T) {
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, true)
	onWire(t, memserver.HTTP1, noLimit, func(f *wireFixture) {
		const size = mebibyte / 8
		data := strings.Repeat("x", size)
		for i := range 80 {
			f.configMaps.Put(withData(fmt.Sprint("tenant-0/large-", i), data))
		}
		informer := f.stockInformer(f.client, "tenant-0")
		stock := &trimmer{before: liveHeap()}
		assert.NoError(f, informer.SetTransform(func(raw any) (any, error) { return stock.trim(raw.(*object)) }))
		f.runStock(informer)
		time.Sleep(time.Second)
		assert.Equal(f, true, informer.HasSynced(), "stock has synced")
		stockPeak := stock.peak / size

		ours := &trimmer{before: liveHeap()}
		f.view = f.watch(f.configMaps, feedOptions{Transform: ours.trim})
		f.boot(1)
		assert.Equal(f, "1", f.read("tenant-0", "large-79"), "the last object")
		f.Logf("the peak is %d objects' worth of memory, and stock's %d", ours.peak/size, stockPeak)
		assert.AtMost(f, 3*stockPeak+32, ours.peak/size, "objects' worth of memory at the peak")
	})
}

func TestARelistOfUnchangedObjectsKeepsNoSecondCopy(t *testing.T) {
	withAndWithoutWatchList(t, func(t *testing.T, _ bool) {
		withEachFeedOnWire(t, func(f *wireFixture) {
			const n = 600
			data := strings.Repeat("x", 24<<10)
			for i := range n {
				f.configMaps.Put(withData(fmt.Sprint("tenant-0/object-", i), data))
			}
			var seen, peak atomic.Int64
			empty := liveHeap()
			f.view = f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
				if seen.Add(1)%n == 0 {
					peak.Store(int64(liveHeap()))
				}
				return raw.(*object), nil
			}})
			events := record(f.view)
			f.boot(1)
			events.take()
			held := liveHeap() - empty

			seen.Store(0)
			f.configMaps.Bump(1)
			time.Sleep(time.Minute)
			assert.Equal(f, 1, seen.Load()/n, "whole lists")
			assert.AtMost(f, 130, 100*(int(peak.Load())-empty)/held, "percent of the heap at the end of the relist")
			f.expectEvents(events)
		})
	})
}

func TestALongErrorIsCutWhenItIsStored(t *testing.T) {
	errInvalid := errors.New("invalid value")
	long := func() error { return fmt.Errorf("%w %s", errInvalid, strings.Repeat("x", mebibyte/4)) }
	for name, declare := range map[string]func(*fixture){
		"Transform": func(f *fixture) {
			f.watch(f.configMaps, feedOptions{Transform: func(runtime.Object) (*object, error) { return nil, long() }})
		},
		"handler": func(f *fixture) {
			f.watch(f.configMaps, feedOptions{}).Handle(func(_ context.Context, e event) {
				if e.Type == informerset.Added {
					panic(long())
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withReflector(t, func(f *fixture) {
				f.configMaps.putMany("a", 40)
				declare(f)
				before := liveHeap()
				f.run()
				f.add("a")
				assert.ErrorIs(f, f.awaitPhase("a", lifecycle.Degraded), errInvalid)
				assert.AtMost(f, 1, (liveHeap()-before)/mebibyte, "mebibytes kept")
			})
		})
	}
}
