package informerset_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// expectOnlyConsistentLists fails the test if a list names a resource version. A real server may answer such a
// list from a cache that lags, or with exactly that old version.
func expectOnlyConsistentLists(f *fixture) {
	f.configMaps.onList = func(req request) (*objectList, error) {
		assert.Equal(f, "", req.ResourceVersion, "the resource version of a list")
		return req.list()
	}
}

func TestARelistIsCurrentAlsoAfterANamespaceWasRecreated(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		expectOnlyConsistentLists(f)
		f.configMaps.putMany("big", 600)
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		source := f.runWithSource()
		source.Add("big", "1")
		source.Add("a", "1")
		source.Synced()
		time.Sleep(time.Minute)
		source.Add("a", "2")
		time.Sleep(time.Minute)
		f.configMaps.Gap(func() { f.configMaps.put("big/object-7", "2") })
		time.Sleep(5 * time.Second)
		f.expectValue(view, "big", "object-7", "2")
		all, err := view.ListAll()
		assert.NoError(f, err)
		assert.Equal(f, 601, len(all), "objects")
	})
}

func TestAKeyThatReturnsDoesNotGoBackInTime(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		f.configMaps.put("a/gone", "1")
		expectOnlyConsistentLists(f)
		// Watches bring no events, so the View can be current only through its lists.
		f.configMaps.Lag(true)
		f.configMaps.put("a/x", "2")
		f.configMaps.delete("a/gone")
		view := f.watch(f.configMaps, feedOptions{})
		f.run()
		for range 2 {
			f.add("a")
			f.expectObjects(view, "a", "a/x=2")
			f.remove("a")
		}
	})
}

func TestListsAreConsistentAndTransformedPageByPage(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		f.configMaps.putMany("a", 1100)
		var transformed atomic.Int32
		pages := &recorder{}
		f.configMaps.interceptLists(func(req request) (*objectList, error) {
			pages.note(fmt.Sprintf("%d at %q after %d", req.Limit, req.ResourceVersion, transformed.Load()))
			return req.list()
		})
		f.watch(f.configMaps, feedOptions{Transform: countTransforms(&transformed)})
		f.run()
		f.add("a")
		want := []string{`24 at "" after 0`, `192 at "" after 24`, `500 at "" after 216`, `500 at "" after 716`}
		f.expectEvents(pages, want...)
		transformed.Store(0)
		f.configMaps.Gap(func() {})
		time.Sleep(5 * time.Second)
		f.expectEvents(pages, want...)
	})
}

func TestAWholeListIsTheLastResortWhenContinueTokensExpire(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		f.configMaps.putMany("a", 600)
		// The object is on the first page, so it must not survive from an attempt that is given up.
		deleteOnce := sync.OnceFunc(func() { f.configMaps.delete("a/object-0") })
		pages := &recorder{}
		f.configMaps.interceptLists(func(req request) (*objectList, error) {
			pages.note(fmt.Sprintf("%d at %q", req.Limit, req.ResourceVersion))
			if req.Continue != "" {
				deleteOnce()
				return nil, apierrors.NewResourceExpired("the continue token is too old")
			}
			return req.list()
		})
		view := f.watch(f.configMaps, feedOptions{})
		f.run()
		f.add("a")
		f.expectEvents(pages, append(slices.Repeat([]string{`24 at ""`, `192 at ""`}, 3), `0 at ""`)...)
		objs, err := view.List("a")
		assert.NoError(f, err)
		assert.Equal(f, 599, len(objs), "objects")
	})
}

func TestARelistWithoutAnAnswerIsGivenUpAndRetriedWithMorePatience(t *testing.T) {
	for name, c := range map[string]struct {
		takes  []time.Duration // for each list in turn
		healed time.Duration
	}{
		"never answered": {takes: []time.Duration{0, 1000 * time.Hour, 0}, healed: 95 * time.Second},
		"then slow":      {takes: []time.Duration{0, 1000 * time.Hour, 150 * time.Second}, healed: 245 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withReflectorAndClusterWide(t, func(f *fixture) {
				var lists atomic.Int32
				f.configMaps.interceptLists(func(req request) (*objectList, error) {
					nth := min(lists.Add(1), 3)
					select {
					case <-time.After(c.takes[nth-1]):
						return req.list()
					case <-req.ctx.Done():
						return nil, req.ctx.Err()
					}
				})
				f.configMaps.put("a/x", "1")
				view := f.watch(f.configMaps, feedOptions{})
				f.run()
				f.add("a")
				time.Sleep(time.Minute)
				f.configMaps.Gap(func() { f.configMaps.put("a/x", "2") })
				f.expectPhaseWithin(10*time.Second, "a", lifecycle.Degraded, "no answer")
				f.expectObjects(view, "a", "a/x=1")
				f.expectPhaseWithin(c.healed, "a", lifecycle.Active)
				f.expectObjects(view, "a", "a/x=2")
				assert.Equal(f, 3, lists.Load(), "lists")
			})
		})
	}
}

func TestARelistTakesContentThatChangedUnderTheSameVersion(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		f.configMaps.put("a/defaulted", "1")
		f.configMaps.put("a/untouched", "1")
		var hasDefault atomic.Bool
		f.configMaps.interceptLists(func(req request) (*objectList, error) {
			list, err := req.list()
			if !hasDefault.Load() {
				return list, err
			}
			for i := range list.Items {
				obj := &list.Items[i]
				// A list of custom resources has the kind in each item, which is no change of content.
				obj.Kind = "ConfigMap"
				if obj.Name == "defaulted" {
					obj.Labels["value"] = "default"
				}
			}
			return list, err
		})
		rec := record(f.watch(f.configMaps, feedOptions{}))
		f.run()
		f.add("a")
		synctest.Wait()
		rec.take()
		hasDefault.Store(true)
		f.configMaps.Gap(func() {})
		time.Sleep(5 * time.Second)
		f.expectEvents(rec, "Updated a/defaulted=default was 1")
	})
}

func TestAListThatMakesProgressOutlastsTheStartTimeout(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		const pages = 300
		f.useSetAlone()
		f.configMaps.DelayLists(time.Second)
		f.configMaps.putMany("a", pages)
		f.configMaps.interceptLists(func(req request) (*objectList, error) {
			req.Limit = 1
			return req.list()
		})
		f.watch(f.configMaps, feedOptions{})
		assert.NoError(f, f.set.Add(f.Context(), "a"))
		assert.Equal(f, []string{"a"}, f.configMaps.takeLists(), "lists")
	})
}
