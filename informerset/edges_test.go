package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/cache"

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

func TestAKindWithoutAnAnswerIsNamedAndAwaited(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		release := w.maps.hold("")
		r := &recorder{}
		registration := w.watch(w.maps, feedOptions{Optional: true}).Handle(r.hear)
		w.run()
		w.add("a")
		w.says(w.reaches("a", lifecycle.Degraded), "configmaps")
		time.AfterFunc(time.Minute, release)
		w.ok(registration.Wait(w.Context())) // slow is not failed
		w.heard(r, "Added a/x=1 initial")
		w.isNow("a", lifecycle.Active)
	})
}

func TestWaitDoesNotHangOnAKindThatFailedAndThenGotNoAnswer(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.fail("", errForbidden)
		v := w.watch(w.maps, feedOptions{Optional: true})
		registration := v.Handle(func(context.Context, event) {})
		w.run()
		w.add("a")
		w.is(v.Wait(w.Context(), "a"), errForbidden)
		w.maps.hold("")
		time.Sleep(time.Minute)
		for _, err := range []error{v.Wait(w.briefly(), "a"), registration.Wait(w.briefly())} {
			w.is(err, informerset.ErrNotSynced)
			w.equal("Wait hung", errors.Is(err, context.DeadlineExceeded), false)
		}
	})
}

func TestALateKindWhoseErrorsGoElsewhereStillDegradesTheKey(t *testing.T) {
	inBubble(t, func(w *world) {
		factories := informerset.NewFactories(func(namespace string) (namespaceFactory, error) {
			f, _ := newNamespaceFactory(namespace)
			// The default handler compares the bubble's clock with the real one, and sleeps.
			return f, w.secrets.pick(f).SetWatchErrorHandler(func(*cache.Reflector, error) {})
		})
		w.feed = func(s *server, opts feedOptions) feed { return informerset.FromFactory(factories, s.pick, opts) }
		w.secrets.fail("", errForbidden)
		w.watch(w.maps, feedOptions{})
		w.run()
		w.add("a")
		late := w.watch(w.secrets, feedOptions{})
		w.says(w.reaches("a", lifecycle.Degraded), "secrets")
		err := late.Wait(w.briefly(), "a")
		w.is(err, informerset.ErrNotSynced)
		w.equal("Wait hung", errors.Is(err, context.DeadlineExceeded), false)
		w.secrets.heal()
		w.ok(w.reaches("a", lifecycle.Active))
	})
}
