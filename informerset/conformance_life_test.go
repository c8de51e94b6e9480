package informerset_test

import (
	"context"
	"fmt"
	"runtime"
	"testing/synctest"
	"time"
	"weak"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func aSetWorksAlone(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("b/x", "1")
	v := w.watch(w.maps, feedOptions{})
	r := record(v)
	w.Cleanup(func() { w.ok(w.set.Close()) })
	ctx := w.Context()
	w.ok(w.set.Remove(ctx, "a"))
	for _, key := range []string{"a", "a", "b"} {
		w.ok(w.set.Add(ctx, key))
	}
	w.isNow("a", lifecycle.Active)
	w.ok(w.set.Remove(ctx, "a"))
	w.unknown(v, "a", informerset.ErrNotWatched)
	all, err := v.ListAll()
	w.ok(err)
	w.equal("all", describeAll(all), []string{"b/x=1"})

	w.ok(w.set.Close())
	w.heard(r, "Added a/x=1 initial", "Added b/x=1 initial", "LeftScope a/x=1 removed")
	w.is(w.set.Add(ctx, "a"), lifecycle.ErrShutdown)
	_, err = v.ListAll()
	w.is(err, informerset.ErrNotSynced)
}

func syncIsNotPolledSlowly(w *world) {
	w.maps.put("a/x", "1")
	time.AfterFunc(5*time.Millisecond, w.maps.hold(""))
	w.watch(w.maps, feedOptions{})
	w.run()
	began := time.Now()
	w.add("a")
	if took := time.Since(began); took < 5*time.Millisecond || took > 8*time.Millisecond {
		w.Errorf("data that arrived after 5ms took %v to sync", took)
	}
}

func consumersShareOneWatch(w *world) {
	first := w.watch(w.maps, feedOptions{})
	w.run()
	w.add("a")
	second := w.watch(w.maps, feedOptions{})
	synctest.Wait()
	w.equal("same View", first == second, true)
	w.equal("watches", w.maps.watching("a"), 1)
	w.equal("same View for another selector", first == w.watch(w.maps, feedOptions{LabelSelector: "value"}), false)
}

func aRestartInheritsNothing(w *world) {
	w.maps.put("a/x", "1")
	v := w.watch(w.maps, feedOptions{})
	r := record(v)
	w.run()
	w.add("a")
	w.remove("a")
	w.maps.delete("a/x")
	w.maps.put("a/y", "1")
	synctest.Wait()
	w.add("a")
	w.holds(v, "a", "a/y=1")
	w.heard(r, "Added a/x=1 initial", "LeftScope a/x=1 removed", "Added a/y=1 initial")
}

func removeEndsTheKeysWatches(w *world) {
	w.watch(w.maps, feedOptions{})
	w.watch(w.secrets, feedOptions{})
	w.run()
	w.add("a", "b")
	synctest.Wait()
	watches := func(key string) int { return w.maps.watching(key) + w.secrets.watching(key) }
	w.equal("watches of a", watches("a"), 2)
	w.remove("a")
	w.equal("watches of a by the time Remove returns", watches("a"), 0)
	w.equal("watches of b", watches("b"), 2)
}

func removeFreesTheKeysObjects(w *world) {
	w.maps.put("a/x", "1")
	v := w.watch(w.maps, feedOptions{})
	w.ok(v.AddIndex("value", byValue))
	registration := v.Handle(func(context.Context, event) {})
	var heldScope weak.Pointer[scope]
	w.run(func(ctx context.Context, s *scope) error {
		if s.Key() == "a" {
			heldScope = weak.Make(s)
		}
		return handleScope(v, func(context.Context, event) {})(ctx, s)
	})
	w.add("a", "b")
	objs, err := v.ByIndex("a", "value", "1")
	w.ok(err)
	held := weak.Make(objs[0])
	objs[0] = nil
	runtime.GC()
	w.equal("reachable while the key runs", held.Value() != nil, true)

	collect := func() {
		time.Sleep(6 * time.Second) // the runtime may hold a stopped timer's function until it was due
		synctest.Wait()
		runtime.GC()
	}
	w.remove("a")
	collect()
	w.equal("scope is reachable", heldScope.Value() != nil, false)
	if w.row.traits&perNamespace == 0 { // one watch holds all namespaces while any key runs
		w.remove("b")
		collect()
	}
	w.equal("object is reachable", held.Value() != nil, false)
	runtime.KeepAlive(registration)
	runtime.KeepAlive(v)
}

func removeInterruptsAHungList(w *world) {
	w.maps.hold("")
	w.watch(w.maps, feedOptions{})
	w.run()
	w.is(w.lc.Add(w.briefly(), "a"), context.DeadlineExceeded)
	w.ok(w.lc.Remove(w.briefly(), "a"))
}

func aFailedStartIsUndoneAndHeals(w *world) {
	w.maps.put("a/x", "1")
	w.secrets.fail("", errForbidden)
	maps := w.watch(w.maps, feedOptions{})
	w.watch(w.secrets, feedOptions{})
	r := record(maps)
	w.run()
	err := w.lc.Add(w.briefly(), "a")
	w.is(err, errForbidden)
	w.says(err, "key a", "secrets")
	w.unknown(maps, "a", informerset.ErrNotSynced)
	w.heard(r)
	if w.row.traits&perNamespace != 0 {
		w.equal("watches of the healthy kind", w.maps.watching("a"), 0)
	}

	w.secrets.heal()
	w.ok(w.reaches("a", lifecycle.Active))
	w.heard(r, "Added a/x=1 initial")
}

func aForbiddenKeyFailsAlone(w *world) {
	w.maps.put("a/x", "1")
	w.maps.fail("b", errForbidden)
	v := w.watch(w.maps, feedOptions{})
	w.run()
	w.is(w.lc.Add(w.Context(), "b"), errForbidden)
	w.add("a")
	w.holds(v, "a", "a/x=1")
	w.unknown(v, "b", errForbidden)
	_, err := v.ListAll()
	w.is(err, informerset.ErrNotSynced)
	w.maps.heal()
	w.ok(w.reaches("b", lifecycle.Active))
}

func aMissingKindIsNoMissingObject(w *world) {
	w.maps.fail("", errNoKind)
	gating := w.watch(w.maps, feedOptions{})
	w.run()
	w.says(w.lc.Add(w.briefly(), "a"), "not found")
	w.unknown(gating, "a", informerset.ErrNotSynced)

	w.maps.heal()
	w.ok(w.reaches("a", lifecycle.Active))
	w.secrets.fail("", errNoKind)
	late := w.watch(w.secrets, feedOptions{})
	w.says(late.Wait(w.briefly(), "a"), "not found")
	w.unknown(late, "a", informerset.ErrNotSynced)
}

func lostRightsDegradeAndHeal(w *world) { breakAndHeal(w, errForbidden) }

func outagesAreReportedAndKeepTheCache(w *world) { breakAndHeal(w, errRefused, errThrottled) }

func breakAndHeal(w *world, faults ...error) {
	w.maps.put("a/x", "1")
	v := w.watch(w.maps, feedOptions{})
	r := record(v)
	w.run()
	w.add("a")
	w.heard(r, "Added a/x=1 initial")
	for _, fault := range faults {
		time.Sleep(2 * time.Second)
		w.maps.fail("", fault)
		w.is(w.reaches("a", lifecycle.Degraded), fault)
		w.maps.put("a/y", "1")
		for range 100 {
			time.Sleep(time.Second)
			w.isNow("a", lifecycle.Degraded)
		}
		w.holds(v, "a", "a/x=1")
		w.heard(r)

		w.maps.heal()
		w.ok(w.reaches("a", lifecycle.Active))
		w.maps.delete("a/y")
		w.heard(r, "Added a/y=1", "Deleted a/y=1")
	}
}

func stopsAreImmediateInAnOutage(w *world) {
	w.watch(w.maps, feedOptions{})
	w.run()
	immediate := func(stop func()) {
		w.Helper()
		began := time.Now()
		stop()
		w.equal("time to stop", time.Since(began), time.Duration(0))
	}
	for _, fault := range []error{errRefused, errThrottled} {
		// A watch that breaks at once is followed by a list, an older one by a watch.
		for _, age := range []time.Duration{0, time.Minute} {
			w.add("a")
			time.Sleep(age)
			w.maps.fail("", fault)
			time.Sleep(20 * time.Second)
			w.is(w.reaches("a", lifecycle.Degraded), fault)
			immediate(func() { w.remove("a") })
			immediate(func() { w.is(w.lc.Add(w.Context(), "a"), fault) })
			immediate(func() { w.remove("a") })
			w.maps.heal()
		}
	}
	w.add("a")
	w.maps.fail("", errRefused)
	time.Sleep(20 * time.Second)
	immediate(w.shutDown)
}

func aLateKindGatesOnlyItself(w *world) {
	w.maps.put("a/x", "1")
	w.secrets.put("a/x", "s")
	maps := w.watch(w.maps, feedOptions{})
	w.run()
	w.add("a")
	release := w.secrets.hold("")
	secrets := w.watch(w.secrets, feedOptions{})
	r := record(secrets)
	err := secrets.Wait(w.briefly(), "a")
	w.is(err, informerset.ErrNotSynced)
	w.is(err, context.DeadlineExceeded)
	w.unknown(secrets, "a", informerset.ErrNotSynced)
	w.holds(maps, "a", "a/x=1")
	w.isNow("a", lifecycle.Active)
	w.is(w.lc.Add(w.briefly(), "b"), context.DeadlineExceeded)

	release()
	w.ok(secrets.Wait(w.Context(), "a"))
	w.heard(r, "Added a/x=s initial")
	w.add("b")
}

func lateKindsArePacedButNotHeldUp(w *world) {
	w.run()
	for i := range 100 {
		w.add(fmt.Sprint("key", i))
	}
	w.maps.hold("")
	w.watch(w.maps, feedOptions{})
	synctest.Wait()
	if n := len(w.maps.seen()); n < 8 || n > 64 {
		w.Fatalf("%d requests at once", n)
	}
	time.Sleep(25 * time.Second)
	w.equal("requests", len(w.maps.seen()), 100)
}

func anOptionalKindDegradesInsteadOfFailing(w *world) {
	w.maps.put("a/x", "1")
	w.secrets.put("a/x", "s")
	w.secrets.fail("", errForbidden)
	maps, secrets := w.watch(w.maps, feedOptions{}), w.watch(w.secrets, feedOptions{Optional: true})
	r := &recorder{}
	registration := secrets.Handle(r.hear)
	w.run()
	w.add("a")
	w.is(secrets.Wait(w.Context(), "a"), errForbidden)
	w.is(registration.Wait(w.Context()), errForbidden)
	w.is(w.reaches("a", lifecycle.Degraded), errForbidden)
	w.unknown(secrets, "a", informerset.ErrNotSynced)
	w.holds(maps, "a", "a/x=1")

	w.secrets.heal()
	w.ok(w.reaches("a", lifecycle.Active))
	w.heard(r, "Added a/x=s initial")
}

func closingAViewEndsOnlyThatKind(w *world) {
	w.maps.put("a/x", "1")
	w.secrets.put("a/x", "s")
	maps, secrets := w.watch(w.maps, feedOptions{}), w.watch(w.secrets, feedOptions{})
	r := record(secrets)
	secrets.Handle(func(context.Context, event) { panic("boom") })
	w.run(handleScope(secrets, r.hear))
	w.add("a")
	w.isNow("a", lifecycle.Degraded)
	r.take()

	w.says(secrets.Close(w.Context()), "boom")
	w.equal("events by the time Close returns", r.take(), []string{"LeftScope a/x=s removed", "LeftScope a/x=s removed"})
	w.ok(secrets.Close(w.Context()))
	w.isNow("a", lifecycle.Active)
	w.unknown(secrets, "a", informerset.ErrNotWatched)
	_, err := secrets.ListAll()
	w.is(err, informerset.ErrNotWatched)
	w.holds(maps, "a", "a/x=1")
	if w.row.traits&ownRequests != 0 {
		w.equal("watches", w.secrets.watching(""), 0)
	}

	again := w.watch(w.secrets, feedOptions{})
	w.ok(again.Wait(w.Context(), "a"))
	w.holds(again, "a", "a/x=s")
	w.remove("a")
	w.heard(r)
}

func closingAViewReleasesTheStartThatWaitsForIt(w *world) {
	w.secrets.hold("")
	w.watch(w.maps, feedOptions{})
	secrets := w.watch(w.secrets, feedOptions{})
	w.run()
	w.is(w.lc.Add(w.briefly(), "a"), context.DeadlineExceeded)
	w.ok(secrets.Close(w.Context()))
	w.isNow("a", lifecycle.Active)
}

func closingAViewWaitsForAKeyThatIsStopping(w *world) {
	w.maps.put("a/x", "1")
	v, r := w.watch(w.maps, feedOptions{}), &recorder{}
	v.Handle(func(ctx context.Context, e event) {
		if e.Type == informerset.LeftScope {
			time.Sleep(5 * time.Second)
			r.hear(ctx, e)
		}
	})
	w.run()
	w.add("a")
	w.is(w.lc.Remove(w.briefly(), "a"), context.DeadlineExceeded)
	w.ok(v.Close(w.Context()))
	w.equal("events by the time Close returns", r.take(), []string{"LeftScope a/x=1 removed"})
}
