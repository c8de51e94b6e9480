package informerset_test

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A tracker knows which objects are still in memory.
type tracker struct {
	mu      sync.Mutex
	objects []weak.Pointer[object]
}

func (t *tracker) track(obj *object) *object {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.objects = append(t.objects, weak.Make(obj))
	return obj
}

func (t *tracker) alive() (n int) {
	synctest.Wait()
	goruntime.GC()
	goruntime.GC()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, obj := range t.objects {
		if obj.Value() != nil {
			n++
		}
	}
	return n
}

// tenth makes each object take a little under a tenth of a mebibyte.
func (t *tracker) tenth(raw runtime.Object) (*object, error) {
	obj := raw.(*object).DeepCopy()
	obj.Data = map[string]string{"data": strings.Repeat("x", mebibyte/10-2048)}
	return t.track(obj), nil
}

func (w *world) isTooLarge(err error, resource string) {
	w.Helper()
	var tooLarge *informerset.TooLargeError
	if !errors.As(err, &tooLarge) {
		w.Fatalf("got error %v, want a TooLargeError", err)
	}
	w.equal("the error", *tooLarge, informerset.TooLargeError{Resource: resource, Limit: mebibyte})
	w.says(err, resource, "MaxBytesPerKey", "1Mi")
}

func TestAKeyThatOutgrowsTheLimitFailsAloneAndHealsWhenItShrinks(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.useSet(setOptions{MaxBytesPerKey: mebibyte})
		held := &tracker{}
		maps, secrets := w.watch(w.maps, feedOptions{Transform: held.tenth}), w.watch(w.secrets, feedOptions{Transform: held.tenth})
		w.maps.putMany("big", 4)
		w.secrets.putMany("big", 6)
		w.maps.putMany("small", 2)
		w.run()
		w.add("big", "small")
		status, _ := w.lc.Status("big")
		if status.Usage.Objects != 10 || status.Usage.Bytes < mebibyte*9/10 || status.Usage.Bytes > mebibyte {
			w.Errorf("its usage is %+v", status.Usage)
		}

		w.maps.put("big/straw", "1")
		w.isTooLarge(w.reaches("big", lifecycle.Failed), "secrets")
		w.unknown(maps, "big", informerset.ErrNotSynced)
		_, err := secrets.List("big")
		w.isTooLarge(err, "secrets")
		w.isNow("small", lifecycle.Active)
		w.equal("objects in memory", held.alive(), 2)

		time.Sleep(10 * time.Minute)
		if status, _ := w.lc.Status("big"); status.Phase != lifecycle.Failed || status.Failures > 61 {
			w.Errorf("it is %v after %d failures", status.Phase, status.Failures)
		}
		w.secrets.delete("big/object-0")
		w.ok(w.reaches("big", lifecycle.Active))
		objs, err := maps.List("big")
		w.ok(err)
		w.equal("objects", len(objs), 5)
	})
}

func TestAListWithoutEndStopsAtTheLimit(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		var pages atomic.Int64
		f.list = func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
			if c.namespace == "small" {
				return c.List(ctx, opts)
			}
			time.Sleep(time.Millisecond)
			page := fmt.Sprint("big/", pages.Add(1))
			return &corev1.ConfigMapList{ListMeta: metav1.ListMeta{Continue: page}, Items: []object{*newObject(page, "1")}}, ctx.Err()
		}
		w.useSet(setOptions{MaxBytesPerKey: mebibyte})
		held := &tracker{}
		w.watch(w.maps, feedOptions{Transform: held.tenth})
		w.bootWith([]string{"big", "small"})
		w.isTooLarge(w.reaches("big", lifecycle.Failed), "configmaps")
		w.isNow("small", lifecycle.Active)
		w.equal("objects in memory", held.alive(), 0)
		if pages.Load() > 100 {
			w.Errorf("it read %d pages", pages.Load())
		}
	})
}

func TestTheDefaultLimitIsAGibibyteAndItsRetriesAreRare(t *testing.T) {
	inBubble(t, func(w *world) {
		data := strings.Repeat("x", 64*mebibyte) // the objects share it, which the scale cannot tell
		w.maps.putMany("a", 17)
		w.watch(w.maps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			raw.(*object).Data = map[string]string{"data": data}
			return raw.(*object), nil
		}})
		w.bootWith([]string{"a"})
		w.says(w.reaches("a", lifecycle.Failed), "1Gi")
		w.maps.listed()
		time.Sleep(time.Hour)
		w.equal("lists in an hour", len(w.maps.listed()), 14)

		w.maps.delete("a/object-0")
		w.maps.delete("a/object-1")
		w.lc.Resync("a")
		w.isNow("a", lifecycle.Active)
	})
}

func TestABacklogCountsTowardsTheLimit(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.useSet(setOptions{MaxBytesPerKey: mebibyte})
		v := w.watch(w.maps, feedOptions{Transform: (&tracker{}).tenth})
		v.Handle(func(ctx context.Context, e event) {
			if e.Type == informerset.Updated {
				<-ctx.Done()
			}
		})
		w.maps.putMany("a", 7)
		w.run()
		w.add("a")
		for i := range 50 { // these can be coalesced
			w.maps.put("a/object-0", fmt.Sprint(i))
			w.isNow("a", lifecycle.Active)
		}
		for i := range 7 {
			w.maps.put(fmt.Sprint("a/object-", i), "new")
		}
		w.isTooLarge(w.reaches("a", lifecycle.Failed), "configmaps")
	})
}

func TestPinnedKeysAndANegativeValueHaveNoLimit(t *testing.T) {
	inBubble(t, func(w *world) {
		w.maps.putMany("a", 20)
		pinned := informerset.New(setOptions{MaxBytesPerKey: mebibyte})
		v, err := informerset.Watch(pinned, "configmaps", w.feed(w.maps, feedOptions{Transform: (&tracker{}).tenth}))
		w.ok(err)
		w.useSet(setOptions{MaxBytesPerKey: -1})
		w.watch(w.maps, feedOptions{Transform: (&tracker{}).tenth})
		w.run()
		w.add("a")
		w.ok(pinned.Pin(w.lc.Root(), "a"))
		w.ok(v.Wait(w.Context(), "a"))
	})
}

func TestSubscribersThatShareARunCountItOnce(t *testing.T) {
	inBubble(t, func(w *world) {
		w.maps.putMany("a", 3)
		w.watch(w.maps, feedOptions{})
		w.run(w.set.Start)
		w.add("a")
		status, _ := w.lc.Status("a")
		w.equal("objects", status.Usage.Objects, int64(3))
	})
}

func TestAKeyThatStaysUnderTheLimitSurvivesAnyBurst(t *testing.T) {
	for name, burst := range map[string]func(*world){
		"it deletes everything": func(w *world) {
			for i := range 8 {
				w.maps.delete(fmt.Sprint("a/object-", i))
			}
		},
		"a relist finds everything changed": func(w *world) { w.maps.gap(func() { w.maps.putMany("a", 8) }) },
		"everything changes during a list": func(w *world) {
			w.maps.slowDown(4 * time.Second)
			w.maps.gap(func() {})
			for range 5 {
				time.Sleep(2 * time.Second)
				w.maps.putMany("a", 8)
			}
		},
		"objects come and go during a list": func(w *world) {
			w.maps.slowDown(4 * time.Second)
			w.maps.gap(func() {})
			for i := range 40 {
				time.Sleep(250 * time.Millisecond)
				w.maps.put(fmt.Sprint("a/job-", i), "1")
				w.maps.delete(fmt.Sprint("a/job-", i))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachFeed(t, ownRequests, func(w *world) {
				w.useSet(setOptions{MaxBytesPerKey: mebibyte})
				v := w.watch(w.maps, feedOptions{Transform: (&tracker{}).tenth})
				v.Handle(func(context.Context, event) { time.Sleep(100 * time.Millisecond) })
				w.maps.putMany("a", 8)
				w.run()
				w.add("a")
				burst(w)
				time.Sleep(time.Minute)
				status, _ := w.lc.Status("a")
				w.equal("state", fmt.Sprint(status.Phase, status.Failures), "Active 0")
			})
		})
	}
}

func TestKeysWithOneAliasPauseTogether(t *testing.T) {
	inBubble(t, func(w *world) {
		w.useSet(setOptions{MaxBytesPerKey: mebibyte, Alias: func(string) string { return "big" }})
		w.watch(w.maps, feedOptions{Transform: (&tracker{}).tenth})
		w.maps.putMany("big", 11)
		w.bootWith(tenantKeys(50))
		time.Sleep(10 * time.Minute)
		w.atMost("lists in ten minutes", len(w.maps.listed()), 61)
		w.maps.delete("big/object-0")
		for _, key := range tenantKeys(50) {
			w.ok(w.reaches(key, lifecycle.Active))
		}
	})
}

func TestNoPageCanHoldMoreThanTheLimit(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		var longest atomic.Int64
		f.list = func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
			longest.Store(max(longest.Load(), opts.Limit))
			return listFromHistory(0)(c, ctx, opts)
		}
		w.useSet(setOptions{MaxBytesPerKey: 64 * mebibyte})
		w.maps.putMany("a", 300)
		w.watch(w.maps, feedOptions{})
		w.bootWith([]string{"a"})
		w.equal("the longest page", longest.Load(), int64(32))
	})
}
