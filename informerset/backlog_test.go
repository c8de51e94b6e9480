package informerset_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestReadsStayCurrentWhileAHandlerBlocksAndStatusNamesIt(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/old", "1")
		view := f.watch(f.configMaps, feedOptions{})
		rec := &recorder{}
		f.run()
		f.add("a", "b")
		blocked, release := f.blocker()
		view.Handle(func(ctx context.Context, e event) {
			rec.handle(ctx, e)
			if e.Object.Name == "blocker" {
				<-blocked
			}
		})
		f.expectEvents(rec, "Added a/old=1 initial")
		f.configMaps.put("a/blocker", "1")
		f.expectEvents(rec, "Added a/blocker=1")
		f.configMaps.put("a/new", "1")
		f.configMaps.delete("a/old")
		f.expectObjects(view, "a", "a/blocker=1", "a/new=1")
		_, err := view.Get("a", "old")
		assert.Equal(f, true, apierrors.IsNotFound(err), "the deleted object is not found")

		time.Sleep(4 * time.Second)
		f.expectPhase("a", lifecycle.Active)
		f.expectPhaseWithin(2*time.Second, "a", lifecycle.Degraded, "configmaps handler 1")
		f.expectPhase("b", lifecycle.Active)
		release()
		f.expectEvents(rec, "Added a/new=1", "Deleted a/old=1")
		f.expectPhaseWithin(2*time.Second, "a", lifecycle.Active)
	})
}

func TestASlowHandlersBacklogIsBoundedAndShows(t *testing.T) {
	withEachFeedThatHas(t, ownRequests, func(f *fixture) {
		const perSecond, writes, mostBehind = 100, 6000, 1500
		f.configMaps.put("a/hot", "0")
		view := f.watch(f.configMaps, feedOptions{})
		received := newMirror(f)
		var latest atomic.Int64
		view.Handle(func(ctx context.Context, e event) {
			received.handle(ctx, e)
			latest.Store(int64(valueOf(e.Object)))
			time.Sleep(20 * time.Millisecond)
		})
		f.run()
		f.add("a")
		shown := false
		for i := 1; i <= writes; i++ {
			time.Sleep(time.Second / perSecond)
			f.configMaps.put("a/hot", strconv.Itoa(i))
			if i%perSecond != 0 {
				continue
			}
			f.expectValue(view, "a", "hot", strconv.Itoa(i))
			assert.AtMost(f, mostBehind, int64(i)-latest.Load(), "writes by which the handler is behind")
			if status, _ := f.set.Status("a"); status.Phase == lifecycle.Degraded {
				assert.ErrorContains(f, status.Err, "configmaps handler 1")
				shown = shown || strings.Contains(status.Err.Error(), "events behind")
			}
		}
		assert.Equal(f, true, shown, "status showed the backlog")
		time.Sleep(mostBehind * 20 * time.Millisecond)
		f.expectPhase("a", lifecycle.Active)
		assert.Equal(f, writes, latest.Load(), "the last value received")
	})
}

// churnObjects creates, changes and deletes twenty objects of the key "a". It
// checks that reads follow, and returns what exists in the end.
func churnObjects(f *fixture, view *objectView, writes int) []string {
	f.Helper()
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The sequence is fixed on purpose.
	exist := map[string]string{}
	for i := range writes {
		id := fmt.Sprint("a/object-", random.IntN(20))
		if exist[id] != "" && random.IntN(4) == 0 {
			f.configMaps.delete(id)
			delete(exist, id)
		} else {
			f.configMaps.put(id, strconv.Itoa(i))
			exist[id] = id + "=" + strconv.Itoa(i)
		}
		if i%100 == 99 {
			f.expectObjects(view, "a", slices.Sorted(maps.Values(exist))...)
		}
	}
	return slices.Sorted(maps.Values(exist))
}

func TestACoalescedBacklogKeepsEachObjectsEventsConsistent(t *testing.T) {
	for name, c := range map[string]struct {
		writes      int
		lasts       time.Duration
		removeFirst bool
	}{
		"long for a second":    {writes: 1500, lasts: 2 * time.Second},
		"huge":                 {writes: 10_300},
		"cut short by removal": {writes: 1500, lasts: 2 * time.Second, removeFirst: true},
	} {
		t.Run(name, func(t *testing.T) {
			withEachFeed(t, func(f *fixture) {
				view := f.watch(f.configMaps, feedOptions{})
				received := newMirror(f)
				source := f.runWithSource()
				source.Add("a", "")
				assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
				blocked, release := f.blocker()
				view.Handle(func(ctx context.Context, e event) {
					received.handle(ctx, e)
					// After 50 writes, the handler knows most of the objects.
					if valueOf(e.Object) >= 50 {
						<-blocked
					}
				})
				synctest.Wait()
				exist := churnObjects(f, view, c.writes)
				time.Sleep(c.lasts)
				if !c.removeFirst {
					f.configMaps.put("a/last", "0")
					f.expectValue(view, "a", "last", "0")
					release()
					objects, events := received.state()
					assert.Equal(f, append([]string{"a/last=0"}, exist...), objects, "what the handler knows")
					assert.AtMost(f, 500, events, "events that the handler received")
				}
				removed := source.Remove("a", lifecycle.Deleted)
				synctest.Wait()
				release()
				<-removed
				objects, _ := received.state()
				assert.Equal(f, nil, objects, "objects without a final event")
			})
		})
	}
}

func TestAReplayDoesNotWaitForABacklogToDrain(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		view := f.watch(f.configMaps, feedOptions{})
		view.Handle(func(context.Context, event) { time.Sleep(time.Second) })
		f.run()
		f.add("a")
		for i := range 200 {
			f.configMaps.put("a/x", strconv.Itoa(i))
		}
		for range 10 {
			synctest.Wait()
			began := time.Now()
			assert.NoError(f, view.Handle(func(context.Context, event) {}).Wait(f.Context()))
			assert.AtMost(f, time.Second, time.Since(began), "the wait, which should be for one call at most")
		}
	})
}

func TestAResyncDuringALongBacklogOfAnotherIsNotLost(t *testing.T) {
	withReflector(t, func(f *fixture) {
		const objects = 6000
		view, sink := startOwnFeed(f)
		names := &recorder{}
		registration := view.Handle(func(_ context.Context, e event) {
			names.note(e.Object.Name)
			time.Sleep(10 * time.Millisecond)
		})
		for i := range objects {
			sink.Put(newObject(fmt.Sprint("a/", i), "1"))
		}
		registration.Resync()
		time.Sleep(20 * time.Second)
		synctest.Wait()
		names.take()

		registration.Resync()
		time.Sleep(time.Hour)
		distinct := slices.Compact(slices.Sorted(slices.Values(names.take())))
		assert.Equal(f, objects, len(distinct), "objects received after the second resync")
	})
}

func TestABacklogIsBoundedInBytes(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		const size = mebibyte / 4
		var version atomic.Int64
		view := f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			obj := raw.(*object).DeepCopy()
			obj.BinaryData = map[string][]byte{"data": make([]byte, size)}
			return obj, nil
		}})
		view.Handle(func(_ context.Context, e event) {
			time.Sleep(200 * time.Millisecond)
			version.Store(int64(valueOf(e.Object)))
		})
		f.run()
		f.add("a")
		before := liveHeap()
		peak := 0
		for i := 1; i <= 600; i++ {
			f.configMaps.put("a/x", fmt.Sprint(i))
			time.Sleep(50 * time.Millisecond)
			if i%40 == 0 {
				peak = max(peak, liveHeap())
			}
		}
		assert.AtMost(f, 20, (peak-before)/mebibyte, "mebibytes at the peak")
		f.eventually("the handler has the last version", func() bool { return version.Load() == 600 })
		f.remove("a")
	})
}
