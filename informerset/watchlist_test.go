package informerset_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// lagWatchLists makes watch-lists end as on a server whose cache is behind, for as long as the result is true.
// Plain lists fail the test.
func lagWatchLists(f *fixture) *atomic.Bool {
	f.configMaps.interceptLists(func(req request) (*objectList, error) {
		f.Error("fell back to a plain list")
		return req.list()
	})
	var isBehind atomic.Bool
	f.configMaps.interceptWatchLists(func(req request) (watch.Interface, error) {
		if !isBehind.Load() {
			return req.watch()
		}
		tooLarge := apierrors.NewTimeoutError("Too large resource version: 9, current: 1", 1).ErrStatus
		tooLarge.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}}
		events := make(chan watch.Event, 1)
		time.AfterFunc(3*time.Second, func() { events <- watch.Event{Type: watch.Error, Object: &tooLarge} })
		return watch.NewProxyWatcher(events), nil
	})
	return &isBehind
}

func TestAWatchListThatIsRefusedAsTooLargeDegradesTheKey(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		behind := lagWatchLists(f)
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{WatchList: true})
		f.run()
		f.add("a")
		time.Sleep(time.Minute)
		behind.Store(true)
		f.configMaps.Gap(func() { f.configMaps.put("a/x", "2") })
		time.Sleep(10 * time.Second)
		for range 60 {
			f.expectPhase("a", lifecycle.Degraded, "Too large resource version")
			time.Sleep(time.Second)
		}
		f.expectObjects(view, "a", "a/x=1")
		behind.Store(false)
		f.expectPhaseWithin(time.Minute, "a", lifecycle.Active)
		f.expectObjects(view, "a", "a/x=2")
	})
}

func TestAFirstWatchListThatIsRefusedAsTooLargeFailsTheStart(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		behind := lagWatchLists(f)
		behind.Store(true)
		f.watch(f.configMaps, feedOptions{WatchList: true})
		f.runWithSource().Add("a", "")
		f.expectPhaseWithin(4*time.Second, "a", lifecycle.Failed, "Too large resource version")
		behind.Store(false)
		f.expectPhaseWithin(time.Minute, "a", lifecycle.Active)
	})
}

func TestAServerWithoutWatchListsIsListedInstead(t *testing.T) {
	for name, hook := range map[string]watchHook{
		"it refuses": func(request) (watch.Interface, error) {
			return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "ListOptions"}, "", nil)
		},
		"it never ends the list": func(request) (watch.Interface, error) {
			stream := watch.NewRaceFreeFake()
			stream.Add(newObject("a/gone", "1"))
			return stream, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			withReflectorAndClusterWide(t, func(f *fixture) {
				f.configMaps.interceptWatchLists(hook)
				f.configMaps.put("a/x", "1")
				view := f.watch(f.configMaps, feedOptions{WatchList: true})
				f.runWithSource().Add("a", "")
				f.expectPhaseWithin(11*time.Second, "a", lifecycle.Active)
				status, _ := f.set.Status("a")
				assert.Equal(f, 0, status.Failures, "failures")
				f.configMaps.put("a/y", "1")
				f.expectObjects(view, "a", "a/x=1", "a/y=1")
			})
		})
	}
}

func TestAWatchListIsTransformedAsItArrives(t *testing.T) {
	withReflectorAndClusterWide(t, func(f *fixture) {
		stream := watch.NewRaceFreeFake()
		f.configMaps.interceptWatchLists(func(request) (watch.Interface, error) { return stream, nil })
		var transformed atomic.Int32
		view := f.watch(f.configMaps, feedOptions{WatchList: true, Transform: countTransforms(&transformed)})
		f.runWithSource().Add("a", "")
		for i := range int32(3) {
			stream.Add(newObject(fmt.Sprint("a/x", i), "1"))
			synctest.Wait()
			assert.Equal(f, i+1, transformed.Load(), "objects transformed")
		}
		f.expectPhase("a", lifecycle.Starting)
		stream.Action(watch.Bookmark, &object{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: "9", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
		f.expectObjects(view, "a", "a/x0=1", "a/x1=1", "a/x2=1")
		assert.Equal(f, 3, transformed.Load(), "objects transformed in the end")
	})
}
