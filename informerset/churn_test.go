package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

// runSourced runs the Set on keys that the test sends without waiting.
func (w *world) runSourced() *manualSource {
	w.ok(w.lc.Register("informers", w.set))
	src := &manualSource{}
	w.runWith(src)
	return src
}

func TestAKeyThatReturnsDuringASlowFailingCleanupKeepsItsNewCache(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		v := w.watch(w.maps, feedOptions{})
		r, tries := record(v), 0
		w.run(func(_ context.Context, s *scope) error {
			s.Defer(func(context.Context) error {
				time.Sleep(2 * time.Second)
				tries++
				if r.note(fmt.Sprint("cleanup ", tries)); tries < 3 {
					return errors.New("not yet")
				}
				return nil
			})
			return nil
		})
		w.add("a")
		w.is(w.lc.Remove(w.briefly(), "a"), context.DeadlineExceeded)
		w.add("a")
		time.Sleep(time.Minute)
		w.maps.put("a/x", "2")
		w.heard(r, "Added a/x=1 initial", "cleanup 1", "cleanup 2", "cleanup 3",
			"LeftScope a/x=1 removed", "Added a/x=1 initial", "Updated a/x=2 was 1")
		w.holds(v, "a", "a/x=2")
	})
}

func TestListsKnowOfAKeyThatHasNotReachedTheSet(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		w.maps.put("b/x", "2")
		v, proceed := w.watch(w.maps, feedOptions{}), make(chan struct{})
		w.ok(w.lc.Register("earlier", lifecycle.Funcs[string]{Add: func(ctx context.Context, key string) error {
			if key == "b" {
				select {
				case <-proceed:
				case <-ctx.Done():
				}
			}
			return nil
		}}))
		w.ok(w.lc.Register("informers", w.set, "earlier"))
		w.runWith(nil)
		w.add("a")
		w.is(w.lc.Add(w.briefly(), "b"), context.DeadlineExceeded)
		_, err := v.ListAll()
		w.is(err, informerset.ErrNotSynced)
		objs, missing := v.ListSynced()
		w.equal("synced", describeAll(objs), []string{"a/x=1"})
		w.equal("missing", missing, []string{"b"})

		close(proceed)
		w.add("b")
		objs, err = v.ListAll()
		w.ok(err)
		w.equal("all", describeAll(objs), []string{"a/x=1", "b/x=2"})
	})
}

func TestAFactorysTombstoneWithoutAnObjectStillDeletes(t *testing.T) {
	inBubble(t, func(w *world) {
		w.maps.put("a/x", "1")
		informer := &tappedInformer{}
		pick := func(f namespaceFactory) cache.SharedIndexInformer {
			informer.SharedIndexInformer = w.maps.pick(f)
			return informer
		}
		v, err := informerset.Watch(w.set, "configmaps", informerset.FromFactory(informerset.NewFactories(newNamespaceFactory), pick, feedOptions{}))
		w.ok(err)
		r := record(v)
		w.run()
		w.add("a")
		informer.handler.OnDelete(cache.DeletedFinalStateUnknown{Key: "a/x"})
		w.heard(r, "Added a/x=1 initial", "Deleted a/x=1")
		w.holds(v, "a")
	})
}

func TestHungListsDelayANewcomerByOneSlotAndARemovalNotAtAll(t *testing.T) {
	withEachFeed(t, perNamespace, func(w *world) {
		w.watch(w.maps, feedOptions{})
		src := w.runSourced()
		src.Add("healthy", "")
		lifecycletest.WaitForPhase(w.T, w.lc, "healthy", lifecycle.Active)
		for i := range 100 {
			w.maps.hold(fmt.Sprint("hung", i))
			src.Add(fmt.Sprint("hung", i), "")
		}
		src.Add("newcomer", "")
		src.Remove("healthy", lifecycle.Deleted)
		w.isNow("healthy", lifecycle.Stopped)
		time.Sleep(260 * time.Millisecond) // a slot, and an informer's first polls
		w.isNow("newcomer", lifecycle.Active)
	})
}

func TestAListThatNeverAnswersHoldsUpReadinessForOneAttempt(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.lc = lifecycle.New[string](lifecycle.Options{StartTimeout: time.Minute})
		w.maps.hold("hung")
		w.watch(w.maps, feedOptions{})
		src := w.runSourced()
		src.Add("a", "")
		src.Add("hung", "")
		src.Synced()
		w.is(w.lc.WaitReady(w.briefly()), context.DeadlineExceeded)
		time.Sleep(time.Minute)
		w.ok(w.lc.WaitReady(w.briefly()))
		status, _ := w.lc.Status("hung")
		w.equal("failures", status.Failures, 1)
	})
}

func TestWatchesThatBreakTogetherRetryApart(t *testing.T) {
	withEachFeed(t, perNamespace, func(w *world) {
		const keys = 500
		w.watch(w.maps, feedOptions{})
		src := w.runSourced()
		for i := range keys {
			src.Add(fmt.Sprint("key", i), "")
		}
		src.Synced()
		w.ok(w.lc.WaitSettled(w.Context()))
		time.Sleep(time.Minute)
		w.maps.fail("", errThrottled)
		synctest.Wait() // each watch is renewed at once, and refused
		first := len(w.maps.seen())
		for seen, began := first, time.Now(); seen < first+keys; {
			time.Sleep(10 * time.Millisecond)
			synctest.Wait()
			now := len(w.maps.seen())
			if now-seen > keys/4 || time.Since(began) > 5*time.Second {
				w.Fatalf("%d retries in the 10 ms up to %v, and %d in all", now-seen, time.Since(began), now-first)
			}
			seen = now
		}
	})
}

func TestAStartThatPanicsHalfwayTakesItsHandlerBack(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		v, r, starts := w.watch(w.maps, feedOptions{}), &recorder{}, 0
		w.run(func(ctx context.Context, s *scope) error {
			err := handleScope(v, r.hear)(ctx, s)
			if starts++; starts == 1 {
				panic("half made")
			}
			return err
		})
		w.says(w.lc.Add(w.Context(), "a"), "half made")
		lifecycletest.WaitForPhase(w.T, w.lc, "a", lifecycle.Active)
		w.maps.put("a/x", "2")
		w.heard(r, "Added a/x=1 initial", "LeftScope a/x=1 failed", "Added a/x=1 initial", "Updated a/x=2 was 1")
	})
}
