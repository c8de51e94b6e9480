package informerset_test

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestAReplayThatMakesProgressMayOutlastStartTimeout(t *testing.T) {
	const objects, each = 200, 750 * time.Millisecond
	for name, run := range map[string]func(*fixture, *objectView, handler){
		"Handle": func(f *fixture, view *objectView, h handler) {
			view.Handle(h)
			f.run()
		},
		"HandleScope": func(f *fixture, view *objectView, h handler) { f.run(handleScope(view, h)) },
	} {
		t.Run(name, func(t *testing.T) {
			withEachFeed(t, func(f *fixture) {
				f.configMaps.putMany("a", objects)
				var replayed atomic.Int32
				run(f, f.watch(f.configMaps, feedOptions{}), func(_ context.Context, e event) {
					if e.Initial {
						time.Sleep(each)
						replayed.Add(1)
					}
				})
				f.add("a")
				assert.Equal(f, objects, replayed.Load(), "objects replayed")
				f.expectPhaseWithin(5*time.Second, "a", lifecycle.Active)
			})
		})
	}
}

func TestAnIdleKeyHasNoGoroutineForItsHandlers(t *testing.T) {
	withEachFeedThatHas(t, ownRequests, func(f *fixture) {
		const keys = 50
		view := f.watch(f.configMaps, feedOptions{})
		f.run()
		for i := range keys {
			f.add(fmt.Sprint("key-", i))
		}
		synctest.Wait()
		before := goruntime.NumGoroutine()
		rec := record(view)
		for i := range keys {
			f.configMaps.put(fmt.Sprint("key-", i, "/x"), "1")
		}
		synctest.Wait()
		assert.Equal(f, keys, len(rec.take()), "events")
		assert.AtMost(f, keys/5, goruntime.NumGoroutine()-before, "goroutines that the handler has added")
	})
}

func TestAHandlerMayRemoveItsKeyWhileItsViewCloses(t *testing.T) {
	for _, scoped := range []bool{false, true} {
		t.Run(fmt.Sprint("scoped=", scoped), func(t *testing.T) {
			withEachFeed(t, func(f *fixture) {
				type callerKey struct{}
				f.configMaps.put("a/x", "1")
				view := f.watch(f.configMaps, feedOptions{})
				remove := func(ctx context.Context, e event) {
					if e.Type != informerset.LeftScope {
						return
					}
					if err := f.lc.Remove(ctx, e.Key); errors.Is(err, context.DeadlineExceeded) {
						f.Errorf("Remove waited for its own caller: %v", err)
					}
					if ctx.Value(callerKey{}) == nil {
						f.Error("the context lacks the values given to Close")
					}
				}
				if scoped {
					f.run(handleScope(view, remove))
				} else {
					view.Handle(remove)
					f.run()
				}
				f.add("a")
				assert.NoError(f, view.Close(context.WithValue(f.shortContext(), callerKey{}, true)))
				f.expectPhase("a", lifecycle.Stopped)
			})
		})
	}
}

func TestAKeyIsDegradedUntilAHandlerGetsPastEveryObjectThatItPanickedOn(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.watch(f.configMaps, feedOptions{}).Handle(func(_ context.Context, e event) {
			if e.Object.Labels["value"] == "bad" {
				panic("boom")
			}
		})
		f.run()
		f.add("a")
		f.configMaps.put("a/x", "bad")
		f.configMaps.put("a/y", "bad")
		f.configMaps.put("a/y", "good")
		assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "a/x: panic")
		f.configMaps.put("a/x", "good")
		f.expectPhase("a", lifecycle.Active)

		// A deleted object may never come back, so only the last one is kept.
		for _, id := range []string{"a/x", "a/y"} {
			f.configMaps.put(id, "bad")
			f.configMaps.delete(id)
		}
		assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "a/y: panic")
		f.configMaps.put("a/y", "good")
		f.expectPhase("a", lifecycle.Active)
	})
}

func TestAStartThatPanicsHalfwayTakesItsHandlerBack(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		rec := &recorder{}
		starts := 0
		f.run(func(ctx context.Context, s *scope) error {
			err := handleScope(view, rec.handle)(ctx, s)
			starts++
			if starts == 1 {
				panic("half made")
			}
			return err
		})
		assert.ErrorContains(f, f.lc.Add(f.Context(), "a"), "half made")
		lifecycletest.WaitForPhase(f.T, f.lc, "a", lifecycle.Active)
		f.configMaps.put("a/x", "2")
		f.expectEvents(rec, "Added a/x=1 initial", "LeftScope a/x=1 failed",
			"Added a/x=1 initial", "Updated a/x=2 was 1")
	})
}

func TestAnIndependentHandlerHoldsUpNeitherTheOthersNorTheStart(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		slow := &recorder{}
		var blocked <-chan struct{}
		view.HandleIndependently(func(ctx context.Context, e event) {
			<-blocked
			slow.handle(ctx, e)
		})
		other := record(view)
		f.run()
		blocked, release := f.blocker()
		f.add("a")
		synctest.Wait()
		f.configMaps.put("a/x", "2")
		f.expectEvents(other, "Added a/x=1 initial", "Updated a/x=2 was 1")
		release()
		f.expectEvents(slow, "Added a/x=1 initial", "Updated a/x=2 was 1")
	})
}

func TestFlushWaitsForTheEventsSoFarAndAReplayIsMarked(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		replayed := 0
		view.HandleIndependently(func(_ context.Context, e event) {
			if e.Replayed {
				time.Sleep(time.Second)
				replayed++
			}
		})
		f.run()
		f.add("a")
		x := newObject("a/x", "outdated")
		gone := newObject("a/gone", "")
		view.Replay("a", x, gone, x)
		time.AfterFunc(time.Millisecond, func() { view.Replay("a", x) })
		began := time.Now()
		assert.NoError(f, view.Flush(f.Context(), "a"))
		assert.Equal(f, 2*time.Second, time.Since(began), "the wait")
		assert.NoError(f, view.Flush(f.Context(), "a"))
		synctest.Wait()
		assert.Equal(f, 3, replayed, "replayed")
	})
}

func TestAnUnknownEventTypePrintsItsNumber(t *testing.T) {
	assert.Equal(t, "EventType(0) EventType(5)", fmt.Sprint(informerset.EventType(0), informerset.LeftScope+1))
}

// plainHandler returns a client-go handler that records its calls.
func (r *recorder) plainHandler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(obj any, initial bool) { r.note(fmt.Sprint("add ", describe(obj.(*object)), " ", initial)) },
		UpdateFunc: func(old, obj any) { r.note("update " + describe(old.(*object)) + " " + describe(obj.(*object))) },
		DeleteFunc: func(obj any) { r.note("delete " + describe(obj.(*object))) },
	}
}

func TestABridgePassesEventsOnAndTreatsLeftScopeAsItIsTold(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		ignores := &recorder{}
		deletes := &recorder{}
		own := &recorder{}
		view.Handle(view.Bridge(ignores.plainHandler(), informerset.IgnoreLeftScope))
		noteCause := func(ctx context.Context, _ cache.ResourceEventHandler, obj metav1.Object) {
			own.note(describe(obj) + " " + lifecycle.CauseOf(ctx).String())
		}
		view.Handle(view.Bridge(own.plainHandler(), noteCause))
		f.run(handleScope(view, view.Bridge(deletes.plainHandler(), informerset.LeftScopeAsDelete)))
		f.add("a")
		f.configMaps.put("a/x", "2")
		f.configMaps.put("a/y", "1")
		f.configMaps.delete("a/y")
		for _, rec := range []*recorder{ignores, deletes, own} {
			f.expectEvents(rec, "add a/x=1 true", "update a/x=1 a/x=2", "add a/y=1 false", "delete a/y=1")
		}
		f.remove("a")
		f.expectEvents(ignores)
		f.expectEvents(deletes, "delete a/x=2")
		f.expectEvents(own, "a/x=2 removed")
	})
}

func TestABridgeMustBeToldWhatLeftScopeMeans(t *testing.T) {
	withReflector(t, func(f *fixture) {
		view := f.watch(f.configMaps, feedOptions{})
		f.run(handleScope(view, view.Bridge(cache.ResourceEventHandlerFuncs{}, nil)))
		assert.ErrorContains(f, f.lc.Add(f.Context(), "a"), "Handler is nil")
	})
}
