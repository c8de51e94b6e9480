package informerset_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/lifecycle"
)

// lagBehind makes watch-lists end as on a server whose cache is behind, for as
// long as the result is true. Plain lists fail the test.
func lagBehind(w *world, f *front) *atomic.Bool {
	var behind atomic.Bool
	f.list = func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
		w.Error("fell back to a plain list")
		return c.List(ctx, opts)
	}
	f.watch = func(c client, ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		if !behind.Load() || opts.SendInitialEvents == nil {
			return c.Watch(ctx, opts)
		}
		tooLarge := apierrors.NewTimeoutError("Too large resource version: 9, current: 1", 1).ErrStatus
		tooLarge.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}}
		events := make(chan watch.Event, 1)
		time.AfterFunc(3*time.Second, func() { events <- watch.Event{Type: watch.Error, Object: &tooLarge} })
		return watch.NewProxyWatcher(events), nil
	}
	return &behind
}

func TestAWatchListThatIsRefusedAsTooLargeDegradesTheKey(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		behind := lagBehind(w, f)
		w.maps.put("a/x", "1")
		v := w.watch(w.maps, feedOptions{WatchList: true})
		w.run()
		w.add("a")
		time.Sleep(time.Minute)
		behind.Store(true)
		w.maps.gap(func() { w.maps.put("a/x", "2") })
		time.Sleep(10 * time.Second)
		for range 60 {
			w.reachesWithin(0, "a", lifecycle.Degraded, "Too large resource version")
			time.Sleep(time.Second)
		}
		w.holds(v, "a", "a/x=1")
		behind.Store(false)
		w.reachesWithin(time.Minute, "a", lifecycle.Active)
		w.holds(v, "a", "a/x=2")
	})
}

func TestAFirstWatchListThatIsRefusedAsTooLargeFailsTheStart(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		behind := lagBehind(w, f)
		behind.Store(true)
		w.watch(w.maps, feedOptions{WatchList: true})
		w.runSourced().Add("a", "")
		w.reachesWithin(4*time.Second, "a", lifecycle.Failed, "Too large resource version")
		behind.Store(false)
		w.reachesWithin(time.Minute, "a", lifecycle.Active)
	})
}

func TestAServerWithoutWatchListsIsListedInstead(t *testing.T) {
	for name, answer := range map[string]func() (watch.Interface, error){
		"it refuses": func() (watch.Interface, error) {
			return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "ListOptions"}, "", nil)
		},
		"it never ends the list": func() (watch.Interface, error) {
			stream := watch.NewRaceFreeFake()
			stream.Add(newObject("a/gone", "1"))
			return stream, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			behindAFront(t, func(w *world, f *front) {
				f.watch = func(c client, ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
					if opts.SendInitialEvents != nil {
						return answer()
					}
					return c.Watch(ctx, opts)
				}
				w.maps.put("a/x", "1")
				v := w.watch(w.maps, feedOptions{WatchList: true})
				w.runSourced().Add("a", "")
				w.reachesWithin(11*time.Second, "a", lifecycle.Active)
				status, _ := w.set.Status("a")
				w.equal("failures", status.Failures, 0)
				w.maps.put("a/y", "1")
				w.holds(v, "a", "a/x=1", "a/y=1")
			})
		})
	}
}

func TestAWatchListIsTransformedAsItArrives(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		stream := watch.NewRaceFreeFake()
		f.watch = func(c client, ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			if opts.SendInitialEvents == nil {
				return c.Watch(ctx, opts)
			}
			return stream, nil
		}
		var transformed atomic.Int32
		v := w.watch(w.maps, feedOptions{WatchList: true, Transform: countTransforms(&transformed)})
		w.runSourced().Add("a", "")
		for i := range int32(3) {
			stream.Add(newObject(fmt.Sprint("a/x", i), "1"))
			synctest.Wait()
			w.equal("objects transformed", transformed.Load(), i+1)
		}
		w.isNow("a", lifecycle.Starting)
		stream.Action(watch.Bookmark, &object{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: "9", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
		w.holds(v, "a", "a/x0=1", "a/x1=1", "a/x2=1")
		w.equal("objects transformed in the end", transformed.Load(), int32(3))
	})
}
