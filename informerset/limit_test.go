package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// expectTooLarge checks that err blames resource for passing a limit of one mebibyte.
func (f *fixture) expectTooLarge(err error, resource string) {
	f.Helper()
	var tooLarge *informerset.TooLargeError
	if !errors.As(err, &tooLarge) {
		f.Fatalf("got error %v, want a TooLargeError", err)
	}
	assert.Equal(f, informerset.TooLargeError{Resource: resource, Limit: mebibyte}, *tooLarge, "the error")
	assert.ErrorContains(f, err, resource, "MaxBytesPerKey", "1Mi")
}

func TestAKeyThatOutgrowsTheLimitFailsAloneAndHealsWhenItShrinks(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.useSet(setOptions{MaxBytesPerKey: mebibyte})
		held := &tracker{}
		configMaps := f.watch(f.configMaps, feedOptions{Transform: held.trackTenths})
		secrets := f.watch(f.secrets, feedOptions{Transform: held.trackTenths})
		f.configMaps.putMany("big", 4)
		f.secrets.putMany("big", 6)
		f.configMaps.putMany("small", 2)
		f.run()
		f.add("big", "small")
		status, _ := f.lc.Status("big")
		if status.Usage.Objects != 10 || status.Usage.Bytes < mebibyte*9/10 || status.Usage.Bytes > mebibyte {
			f.Errorf("its usage is %+v", status.Usage)
		}

		f.configMaps.put("big/one-too-many", "1")
		f.expectTooLarge(f.awaitPhase("big", lifecycle.Failed), "secrets")
		f.expectReadsFail(configMaps, "big", informerset.ErrNotSynced)
		_, err := secrets.List("big")
		f.expectTooLarge(err, "secrets")
		f.expectPhase("small", lifecycle.Active)
		assert.Equal(f, 2, held.alive(), "objects in memory")

		time.Sleep(10 * time.Minute)
		if status, _ := f.lc.Status("big"); status.Phase != lifecycle.Failed || status.Failures > 61 {
			f.Errorf("it is %v after %d failures", status.Phase, status.Failures)
		}
		f.secrets.delete("big/object-0")
		assert.NoError(f, f.awaitPhase("big", lifecycle.Active))
		objs, err := configMaps.List("big")
		assert.NoError(f, err)
		assert.Equal(f, 5, len(objs), "objects")
	})
}

func TestAListWithoutEndStopsAtTheLimit(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		var pages atomic.Int64
		f.configMaps.interceptLists(func(req request) (*objectList, error) {
			if req.namespace() == "small" {
				return req.list()
			}
			time.Sleep(time.Millisecond)
			page := fmt.Sprint("big/", pages.Add(1))
			list := &objectList{ListMeta: metav1.ListMeta{Continue: page}, Items: []object{*newObject(page, "1")}}
			return list, req.ctx.Err()
		})
		f.useSet(setOptions{MaxBytesPerKey: mebibyte})
		held := &tracker{}
		f.watch(f.configMaps, feedOptions{Transform: held.trackTenths})
		f.runWithKeys([]string{"big", "small"})
		f.expectTooLarge(f.awaitPhase("big", lifecycle.Failed), "configmaps")
		f.expectPhase("small", lifecycle.Active)
		assert.Equal(f, 0, held.alive(), "objects in memory")
		assert.AtMost(f, 100, pages.Load(), "pages read")
	})
}

func TestTheDefaultLimitIsAGibibyteAndItsRetriesAreRare(t *testing.T) {
	withReflector(t, func(f *fixture) {
		// The objects share this string, but the estimate counts it for each of them.
		data := strings.Repeat("x", 64*mebibyte)
		f.configMaps.putMany("a", 17)
		f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			raw.(*object).Data = map[string]string{"data": data}
			return raw.(*object), nil
		}})
		f.runWithKeys([]string{"a"})
		assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Failed), "1Gi")
		f.configMaps.takeLists()
		time.Sleep(time.Hour)
		assert.Equal(f, 14, len(f.configMaps.takeLists()), "lists in an hour")

		f.configMaps.delete("a/object-0")
		f.configMaps.delete("a/object-1")
		f.lc.Resync("a")
		f.expectPhase("a", lifecycle.Active)
	})
}

func TestABacklogCountsTowardsTheLimit(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.useSet(setOptions{MaxBytesPerKey: mebibyte})
		view := f.watch(f.configMaps, feedOptions{Transform: growToATenth})
		view.Handle(func(ctx context.Context, e event) {
			if e.Type == informerset.Updated {
				<-ctx.Done()
			}
		})
		f.configMaps.putMany("a", 7)
		f.run()
		f.add("a")
		// Updates of one object can be coalesced, so they stay under the limit.
		for i := range 50 {
			f.configMaps.put("a/object-0", fmt.Sprint(i))
			f.expectPhase("a", lifecycle.Active)
		}
		for i := range 7 {
			f.configMaps.put(fmt.Sprint("a/object-", i), "new")
		}
		f.expectTooLarge(f.awaitPhase("a", lifecycle.Failed), "configmaps")
	})
}

func TestPinnedKeysAndANegativeValueHaveNoLimit(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.configMaps.putMany("a", 20)
		pinned := informerset.New(setOptions{MaxBytesPerKey: mebibyte})
		large := feedOptions{Transform: growToATenth}
		view, err := informerset.Watch(pinned, "configmaps", f.newFeed(f.configMaps, large))
		assert.NoError(f, err)
		f.useSet(setOptions{MaxBytesPerKey: -1})
		f.watch(f.configMaps, large)
		f.run()
		f.add("a")
		assert.NoError(f, pinned.Pin(f.lc.Root(), "a"))
		assert.NoError(f, view.Wait(f.Context(), "a"))
	})
}

func TestSubscribersThatShareARunCountItOnce(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.configMaps.putMany("a", 3)
		f.watch(f.configMaps, feedOptions{})
		f.run(f.set.Start)
		f.add("a")
		status, _ := f.lc.Status("a")
		assert.Equal(f, 3, status.Usage.Objects, "objects")
	})
}

func TestAKeyThatStaysUnderTheLimitSurvivesAnyBurst(t *testing.T) {
	for name, burst := range map[string]func(*fixture){
		"it deletes everything": func(f *fixture) {
			for i := range 8 {
				f.configMaps.delete(fmt.Sprint("a/object-", i))
			}
		},
		"a relist finds everything changed": func(f *fixture) {
			f.configMaps.Gap(func() { f.configMaps.putMany("a", 8) })
		},
		"everything changes during a list": func(f *fixture) {
			f.configMaps.DelayLists(4 * time.Second)
			f.configMaps.Gap(func() {})
			for range 5 {
				time.Sleep(2 * time.Second)
				f.configMaps.putMany("a", 8)
			}
		},
		"objects come and go during a list": func(f *fixture) {
			f.configMaps.DelayLists(4 * time.Second)
			f.configMaps.Gap(func() {})
			for i := range 40 {
				time.Sleep(250 * time.Millisecond)
				f.configMaps.put(fmt.Sprint("a/job-", i), "1")
				f.configMaps.delete(fmt.Sprint("a/job-", i))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachFeedThatHas(t, ownRequests, func(f *fixture) {
				f.useSet(setOptions{MaxBytesPerKey: mebibyte})
				view := f.watch(f.configMaps, feedOptions{Transform: growToATenth})
				view.Handle(func(context.Context, event) { time.Sleep(100 * time.Millisecond) })
				f.configMaps.putMany("a", 8)
				f.run()
				f.add("a")
				burst(f)
				time.Sleep(time.Minute)
				status, _ := f.lc.Status("a")
				assert.Equal(f, "Active 0", fmt.Sprint(status.Phase, status.Failures), "state")
			})
		})
	}
}

func TestKeysWithOneAliasPauseTogether(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.useSet(setOptions{MaxBytesPerKey: mebibyte, Alias: func(string) string { return "big" }})
		f.watch(f.configMaps, feedOptions{Transform: growToATenth})
		f.configMaps.putMany("big", 11)
		f.runWithKeys(tenantKeys(50))
		time.Sleep(10 * time.Minute)
		assert.AtMost(f, 61, len(f.configMaps.takeLists()), "lists in ten minutes")
		f.configMaps.delete("big/object-0")
		for _, key := range tenantKeys(50) {
			assert.NoError(f, f.awaitPhase(key, lifecycle.Active))
		}
	})
}

func TestNoPageCanHoldMoreThanTheLimit(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		var longest atomic.Int64
		f.configMaps.interceptLists(func(req request) (*objectList, error) {
			longest.Store(max(longest.Load(), req.Limit))
			return req.list()
		})
		f.useSet(setOptions{MaxBytesPerKey: 64 * mebibyte})
		f.configMaps.putMany("a", 300)
		f.watch(f.configMaps, feedOptions{})
		f.runWithKeys([]string{"a"})
		assert.Equal(f, 32, longest.Load(), "the longest page")
	})
}
