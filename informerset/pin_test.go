package informerset_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/informerset"
)

func TestAPinnedKeyIsWatchedUntilTheRootStops(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("own/x", "1")
		w.secrets.fail("", errForbidden)
		synced := make(chan string, 10)
		w.useSet(setOptions{Synced: func(key string) { synced <- key }})
		maps, secrets := w.watch(w.maps, feedOptions{}), w.watch(w.secrets, feedOptions{})
		w.runWith(nil)
		w.ok(errors.Join(w.set.Pin(w.lc.Root(), "own"), w.set.Pin(w.lc.Root(), "own")))
		time.Sleep(time.Minute)
		w.holds(maps, "own", "own/x=1")
		all, err := maps.ListAll()
		w.ok(err)
		w.equal("in all keys", len(all), 1)
		w.is(secrets.Check("own"), informerset.ErrNotSynced)
		w.says(w.lc.Health().SourceErr, "secrets in own")

		for len(synced) > 0 {
			<-synced
		}
		w.secrets.heal()
		w.equal("the key that has synced", <-synced, "own")
		w.eventually("the trouble ends", func() bool { return w.lc.Health().SourceErr == nil })
		w.shutDown()
		w.is(maps.Check("own"), informerset.ErrNotSynced)
	})
}

func TestAFrozenViewIsReadAfterTheShutdown(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		w.secrets.fail("", errForbidden)
		maps, secrets := w.watch(w.maps, feedOptions{}), w.watch(w.secrets, feedOptions{Optional: true})
		w.run()
		w.add("a")
		maps.Freeze()
		secrets.Freeze()
		w.shutDown()
		objs, err := maps.List("a")
		w.ok(err)
		w.equal("objects", describeAll(objs), []string{"a/x=1"})
		w.is(secrets.Check("a"), informerset.ErrNotSynced)
	})
}

func TestFlushWaitsForTheEventsSoFarAndAReplayIsMarked(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		v := w.watch(w.maps, feedOptions{})
		replayed := 0
		v.HandleIndependently(func(_ context.Context, e event) {
			if e.Replayed {
				time.Sleep(time.Second)
				replayed++
			}
		})
		w.run()
		w.add("a")
		x, gone := newObject("a/x", "outdated"), newObject("a/gone", "")
		v.Replay("a", x, gone, x)
		time.AfterFunc(time.Millisecond, func() { v.Replay("a", x) })
		began := time.Now()
		w.ok(v.Flush(w.Context(), "a"))
		w.equal("the wait", time.Since(began), 2*time.Second)
		w.ok(v.Flush(w.Context(), "a"))
		synctest.Wait()
		w.equal("replayed", replayed, 3)
	})
}
