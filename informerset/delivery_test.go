package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestAReplayDoesNotWaitForABacklogToDrain(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		v := w.watch(w.maps, feedOptions{})
		v.Handle(func(context.Context, event) { time.Sleep(time.Second) })
		w.run()
		w.add("a")
		for i := range 200 {
			w.maps.put("a/x", strconv.Itoa(i))
		}
		for range 10 {
			synctest.Wait()
			began := time.Now()
			w.ok(v.Handle(func(context.Context, event) {}).Wait(w.Context()))
			if took := time.Since(began); took > time.Second {
				w.Fatalf("the replay waited %v, but the call in flight took a second", took)
			}
		}
	})
}

func TestAHandlerMayRemoveItsKeyWhileItsViewCloses(t *testing.T) {
	for _, scoped := range []bool{false, true} {
		t.Run(fmt.Sprint("scoped=", scoped), func(t *testing.T) {
			withEachFeed(t, 0, func(w *world) {
				type callerKey struct{}
				w.maps.put("a/x", "1")
				v := w.watch(w.maps, feedOptions{})
				remove := func(ctx context.Context, e event) {
					if e.Type != informerset.LeftScope {
						return
					}
					if err := w.lc.Remove(ctx, e.Key); errors.Is(err, context.DeadlineExceeded) {
						w.Errorf("Remove waited for its own caller: %v", err)
					}
					if ctx.Value(callerKey{}) == nil {
						w.Error("the context lacks the values given to Close")
					}
				}
				if scoped {
					w.run(handleScope(v, remove))
				} else {
					v.Handle(remove)
					w.run()
				}
				w.add("a")
				w.ok(v.Close(context.WithValue(w.briefly(), callerKey{}, true)))
				w.isNow("a", lifecycle.Stopped)
			})
		})
	}
}

func TestAKeyIsDegradedUntilAHandlerGetsPastEveryObjectThatItPanickedOn(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.watch(w.maps, feedOptions{}).Handle(func(_ context.Context, e event) {
			if e.Object.Labels["value"] == "bad" {
				panic("boom")
			}
		})
		w.run()
		w.add("a")
		w.maps.put("a/x", "bad")
		w.maps.put("a/y", "bad")
		w.maps.put("a/y", "good")
		w.says(w.reaches("a", lifecycle.Degraded), "a/x: panic")
		w.maps.put("a/x", "good")
		w.isNow("a", lifecycle.Active)

		// A deleted object may never come back, so only the last one is kept.
		for _, id := range []string{"a/x", "a/y"} {
			w.maps.put(id, "bad")
			w.maps.delete(id)
		}
		w.says(w.reaches("a", lifecycle.Degraded), "a/y: panic")
		w.maps.put("a/y", "good")
		w.isNow("a", lifecycle.Active)
	})
}
