package informerset_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestATolerantKeyFaresTheSameWheneverItsKindsAreDeclared(t *testing.T) {
	for name, c := range map[string]struct {
		breakIt  func(*world)
		phase    lifecycle.Phase
		readable bool
	}{
		"one forbidden": {func(w *world) { w.secrets.fail("", errForbidden) }, lifecycle.Degraded, true},
		"one hung":      {func(w *world) { w.secrets.hold("") }, lifecycle.Degraded, true},
		"all forbidden": {func(w *world) { w.secrets.fail("", errForbidden); w.maps.fail("", errForbidden) }, lifecycle.Failed, false},
	} {
		for _, late := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", late=", late), func(t *testing.T) {
				withEachFeed(t, ownRequests, func(w *world) {
					w.useSet(setOptions{Tolerant: true})
					w.maps.put("a/x", "1")
					c.breakIt(w)
					src := w.runSourced()
					if late {
						src.Add("a", "")
						w.isNow("a", lifecycle.Active)
					}
					maps, secrets := w.watch(w.maps, feedOptions{}), w.watch(w.secrets, feedOptions{})
					src.Add("a", "")
					time.Sleep(10 * time.Second)
					w.isNow("a", c.phase)
					w.says(secrets.Wait(w.Context(), "a"), "not synced", "secrets")
					if c.readable {
						w.holds(maps, "a", "a/x=1")
					} else {
						w.unknown(maps, "a", errForbidden)
					}
				})
			})
		}
	}
}

func TestAFeedForSomeKeysLeavesTheOthersAlone(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		w.maps.put("b/x", "1")
		v, err := informerset.Watch(w.set, "configmaps", w.feed(w.maps, feedOptions{}).Only(func(key string) bool { return key == "a" }))
		w.ok(err)
		r := record(v)
		w.run()
		w.add("a", "b")
		w.heard(r, "Added a/x=1 initial")
		w.unknown(v, "b", informerset.ErrNotWatched)
		all, err := v.ListAll()
		w.ok(err)
		w.equal("all", describeAll(all), []string{"a/x=1"})
		if w.row.traits&perNamespace != 0 {
			w.equal("watches of b", w.maps.watching("b"), 0)
		}
	})
}

func TestAnIndependentHandlerHoldsUpNeitherTheOthersNorTheStart(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		v, slow := w.watch(w.maps, feedOptions{}), &recorder{}
		var blocked <-chan struct{}
		v.HandleIndependently(func(ctx context.Context, e event) {
			<-blocked
			slow.hear(ctx, e)
		})
		other := record(v)
		w.run()
		blocked, release := w.blocker()
		w.add("a")
		synctest.Wait()
		w.maps.put("a/x", "2")
		w.heard(other, "Added a/x=1 initial", "Updated a/x=2 was 1")
		release()
		w.heard(slow, "Added a/x=1 initial", "Updated a/x=2 was 1")
	})
}
