package informerset_test

import (
	"context"
	"fmt"
	goruntime "runtime"
	"testing/synctest"
	"time"
	"weak"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func aSetWorksAlone(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("b/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := record(view)
	f.useSetAlone()
	ctx := f.Context()
	assert.NoError(f, f.set.Remove(ctx, "a"))
	for _, key := range []string{"a", "a", "b"} {
		assert.NoError(f, f.set.Add(ctx, key))
	}
	f.expectPhase("a", lifecycle.Active)
	assert.NoError(f, f.set.Remove(ctx, "a"))
	f.expectReadsFail(view, "a", informerset.ErrNotWatched)
	f.expectAllObjects(view, "b/x=1")

	assert.NoError(f, f.set.Close())
	f.expectEvents(rec, "Added a/x=1 initial", "Added b/x=1 initial", "LeftScope a/x=1 removed")
	assert.ErrorIs(f, f.set.Add(ctx, "a"), lifecycle.ErrShutdown)
	_, err := view.ListAll()
	assert.ErrorIs(f, err, informerset.ErrNotSynced)
}

func syncIsNotPolledSlowly(f *fixture) {
	f.configMaps.put("a/x", "1")
	time.AfterFunc(5*time.Millisecond, f.configMaps.Hold(""))
	f.watch(f.configMaps, feedOptions{})
	f.run()
	began := time.Now()
	f.add("a")
	if took := time.Since(began); took < 5*time.Millisecond || took > 8*time.Millisecond {
		f.Errorf("data that arrived after 5ms took %v to sync", took)
	}
}

func consumersShareOneWatch(f *fixture) {
	first := f.watch(f.configMaps, feedOptions{})
	f.run()
	f.add("a")
	second := f.watch(f.configMaps, feedOptions{})
	synctest.Wait()
	assert.Equal(f, true, first == second, "same View")
	assert.Equal(f, 1, f.configMaps.Watching("a"), "watches")
	selected := f.watch(f.configMaps, feedOptions{LabelSelector: "value"})
	assert.Equal(f, false, first == selected, "same View for another selector")
}

func aRestartInheritsNothing(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := record(view)
	f.run()
	f.add("a")
	f.remove("a")
	f.configMaps.delete("a/x")
	f.configMaps.put("a/y", "1")
	synctest.Wait()
	f.add("a")
	f.expectObjects(view, "a", "a/y=1")
	f.expectEvents(rec, "Added a/x=1 initial", "LeftScope a/x=1 removed", "Added a/y=1 initial")
}

func removeEndsTheKeysWatches(f *fixture) {
	f.watch(f.configMaps, feedOptions{})
	f.watch(f.secrets, feedOptions{})
	f.run()
	f.add("a", "b")
	synctest.Wait()
	watches := func(key string) int { return f.configMaps.Watching(key) + f.secrets.Watching(key) }
	assert.Equal(f, 2, watches("a"), "watches of a")
	f.remove("a")
	assert.Equal(f, 0, watches("a"), "watches of a by the time Remove returns")
	assert.Equal(f, 2, watches("b"), "watches of b")
}

func removeFreesTheKeysObjects(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	assert.NoError(f, view.AddIndex("value", byValue))
	registration := view.Handle(func(context.Context, event) {})
	var heldScope weak.Pointer[scope]
	f.run(func(ctx context.Context, s *scope) error {
		if s.Key() == "a" {
			heldScope = weak.Make(s)
		}
		return handleScope(view, func(context.Context, event) {})(ctx, s)
	})
	f.add("a", "b")
	objs, err := view.ByIndex("a", "value", "1")
	assert.NoError(f, err)
	held := weak.Make(objs[0])
	objs[0] = nil
	goruntime.GC()
	assert.Equal(f, true, held.Value() != nil, "reachable while the key runs")

	collect := func() {
		// The runtime may hold a stopped timer's function until that was due.
		time.Sleep(6 * time.Second)
		synctest.Wait()
		goruntime.GC()
	}
	f.remove("a")
	collect()
	assert.Equal(f, false, heldScope.Value() != nil, "scope is reachable")
	// A shared watch may hold the object for as long as any key runs.
	if !f.traits.has(perNamespace) {
		f.remove("b")
		collect()
	}
	assert.Equal(f, false, held.Value() != nil, "object is reachable")
	goruntime.KeepAlive(registration)
	goruntime.KeepAlive(view)
}

func removeInterruptsAHungList(f *fixture) {
	f.configMaps.Hold("")
	f.watch(f.configMaps, feedOptions{})
	f.run()
	assert.ErrorIs(f, f.lc.Add(f.shortContext(), "a"), context.DeadlineExceeded)
	assert.NoError(f, f.lc.Remove(f.shortContext(), "a"))
}

func aFailedStartIsUndoneAndHeals(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.secrets.Fail(errForbidden)
	configMaps := f.watch(f.configMaps, feedOptions{})
	f.watch(f.secrets, feedOptions{})
	rec := record(configMaps)
	f.run()
	err := f.lc.Add(f.shortContext(), "a")
	assert.ErrorIs(f, err, errForbidden)
	assert.ErrorContains(f, err, "key a", "secrets")
	f.expectReadsFail(configMaps, "a", informerset.ErrNotSynced)
	f.expectEvents(rec)
	if f.traits.has(perNamespace) {
		assert.Equal(f, 0, f.configMaps.Watching("a"), "watches of the healthy kind")
	}

	f.secrets.Heal()
	assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
	f.expectEvents(rec, "Added a/x=1 initial")
}

func aForbiddenKeyFailsAlone(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.FailIn("b", errForbidden)
	view := f.watch(f.configMaps, feedOptions{})
	f.run()
	assert.ErrorIs(f, f.lc.Add(f.Context(), "b"), errForbidden)
	f.add("a")
	f.expectObjects(view, "a", "a/x=1")
	f.expectReadsFail(view, "b", errForbidden)
	_, err := view.ListAll()
	assert.ErrorIs(f, err, informerset.ErrNotSynced)
	f.configMaps.Heal()
	assert.NoError(f, f.awaitPhase("b", lifecycle.Active))
}

func aMissingKindIsNoMissingObject(f *fixture) {
	f.configMaps.Fail(errNoKind)
	gating := f.watch(f.configMaps, feedOptions{})
	f.run()
	assert.ErrorContains(f, f.lc.Add(f.shortContext(), "a"), "not found")
	f.expectReadsFail(gating, "a", informerset.ErrNotSynced)

	f.configMaps.Heal()
	assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
	f.secrets.Fail(errNoKind)
	late := f.watch(f.secrets, feedOptions{})
	assert.ErrorContains(f, late.Wait(f.shortContext(), "a"), "not found")
	f.expectReadsFail(late, "a", informerset.ErrNotSynced)
}

func lostRightsDegradeAndHeal(f *fixture) { breakAndHeal(f, errForbidden) }

func outagesAreReportedAndKeepTheCache(f *fixture) { breakAndHeal(f, errRefused, errThrottled) }

// breakAndHeal checks that each fault degrades a key, which keeps its objects and catches up afterwards.
func breakAndHeal(f *fixture, faults ...error) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := record(view)
	f.run()
	f.add("a")
	f.expectEvents(rec, "Added a/x=1 initial")
	for _, fault := range faults {
		time.Sleep(2 * time.Second)
		f.configMaps.Fail(fault)
		assert.ErrorIs(f, f.awaitPhase("a", lifecycle.Degraded), fault)
		f.configMaps.put("a/y", "1")
		for range 100 {
			time.Sleep(time.Second)
			f.expectPhase("a", lifecycle.Degraded)
		}
		f.expectObjects(view, "a", "a/x=1")
		f.expectEvents(rec)

		f.configMaps.Heal()
		assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
		f.configMaps.delete("a/y")
		f.expectEvents(rec, "Added a/y=1", "Deleted a/y=1")
	}
}

func stopsAreImmediateInAnOutage(f *fixture) {
	f.watch(f.configMaps, feedOptions{})
	f.run()
	immediate := func(stop func()) {
		f.Helper()
		began := time.Now()
		stop()
		assert.Equal(f, 0, time.Since(began), "time to stop")
	}
	for _, fault := range []error{errRefused, errThrottled} {
		// A watch that breaks at once is followed by a list, an older one by a watch.
		for _, age := range []time.Duration{0, time.Minute} {
			f.add("a")
			time.Sleep(age)
			f.configMaps.Fail(fault)
			time.Sleep(20 * time.Second)
			assert.ErrorIs(f, f.awaitPhase("a", lifecycle.Degraded), fault)
			immediate(func() { f.remove("a") })
			immediate(func() { assert.ErrorIs(f, f.lc.Add(f.Context(), "a"), fault) })
			immediate(func() { f.remove("a") })
			f.configMaps.Heal()
		}
	}
	f.add("a")
	f.configMaps.Fail(errRefused)
	time.Sleep(20 * time.Second)
	immediate(f.shutDown)
}

func aLateKindGatesOnlyItself(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.secrets.put("a/x", "s")
	configMaps := f.watch(f.configMaps, feedOptions{})
	f.run()
	f.add("a")
	release := f.secrets.Hold("")
	secrets := f.watch(f.secrets, feedOptions{})
	rec := record(secrets)
	err := secrets.Wait(f.shortContext(), "a")
	assert.ErrorIs(f, err, informerset.ErrNotSynced)
	assert.ErrorIs(f, err, context.DeadlineExceeded)
	f.expectReadsFail(secrets, "a", informerset.ErrNotSynced)
	f.expectObjects(configMaps, "a", "a/x=1")
	f.expectPhase("a", lifecycle.Active)
	assert.ErrorIs(f, f.lc.Add(f.shortContext(), "b"), context.DeadlineExceeded)

	release()
	assert.NoError(f, secrets.Wait(f.Context(), "a"))
	f.expectEvents(rec, "Added a/x=s initial")
	f.add("b")
}

func lateKindsArePacedButNotHeldUp(f *fixture) {
	f.run()
	for i := range 100 {
		f.add(fmt.Sprint("key", i))
	}
	f.configMaps.Hold("")
	f.watch(f.configMaps, feedOptions{})
	synctest.Wait()
	if n := len(f.configMaps.allRequests()); n < 8 || n > 64 {
		f.Fatalf("%d requests at once", n)
	}
	time.Sleep(25 * time.Second)
	assert.Equal(f, 100, len(f.configMaps.allRequests()), "requests")
}

func anOptionalKindDegradesInsteadOfFailing(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.secrets.put("a/x", "s")
	f.secrets.Fail(errForbidden)
	configMaps := f.watch(f.configMaps, feedOptions{})
	secrets := f.watch(f.secrets, feedOptions{Optional: true})
	rec := &recorder{}
	registration := secrets.Handle(rec.handle)
	f.run()
	f.add("a")
	assert.ErrorIs(f, secrets.Wait(f.Context(), "a"), errForbidden)
	assert.ErrorIs(f, registration.Wait(f.Context()), errForbidden)
	assert.ErrorIs(f, f.awaitPhase("a", lifecycle.Degraded), errForbidden)
	f.expectReadsFail(secrets, "a", informerset.ErrNotSynced)
	f.expectObjects(configMaps, "a", "a/x=1")

	f.secrets.Heal()
	assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
	f.expectEvents(rec, "Added a/x=s initial")
}

func closingAViewEndsOnlyThatKind(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.secrets.put("a/x", "s")
	configMaps := f.watch(f.configMaps, feedOptions{})
	secrets := f.watch(f.secrets, feedOptions{})
	rec := record(secrets)
	secrets.Handle(func(context.Context, event) { panic("boom") })
	f.run(handleScope(secrets, rec.handle))
	f.add("a")
	f.expectPhase("a", lifecycle.Degraded)
	rec.take()

	assert.ErrorContains(f, secrets.Close(f.Context()), "boom")
	oneForEachHandler := []string{"LeftScope a/x=s removed", "LeftScope a/x=s removed"}
	assert.Equal(f, oneForEachHandler, rec.take(), "events by the time Close returns")
	assert.NoError(f, secrets.Close(f.Context()))
	f.expectPhase("a", lifecycle.Active)
	f.expectReadsFail(secrets, "a", informerset.ErrNotWatched)
	_, err := secrets.ListAll()
	assert.ErrorIs(f, err, informerset.ErrNotWatched)
	f.expectObjects(configMaps, "a", "a/x=1")
	if f.traits.has(ownRequests) {
		assert.Equal(f, 0, f.secrets.Watching(""), "watches")
	}

	again := f.watch(f.secrets, feedOptions{})
	assert.NoError(f, again.Wait(f.Context(), "a"))
	f.expectObjects(again, "a", "a/x=s")
	f.remove("a")
	f.expectEvents(rec)
}

func closingAViewReleasesTheStartThatWaitsForIt(f *fixture) {
	f.secrets.Hold("")
	f.watch(f.configMaps, feedOptions{})
	secrets := f.watch(f.secrets, feedOptions{})
	f.run()
	assert.ErrorIs(f, f.lc.Add(f.shortContext(), "a"), context.DeadlineExceeded)
	assert.NoError(f, secrets.Close(f.Context()))
	f.expectPhase("a", lifecycle.Active)
}

func closingAViewWaitsForAKeyThatIsStopping(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := &recorder{}
	view.Handle(func(ctx context.Context, e event) {
		if e.Type == informerset.LeftScope {
			time.Sleep(5 * time.Second)
			rec.handle(ctx, e)
		}
	})
	f.run()
	f.add("a")
	assert.ErrorIs(f, f.lc.Remove(f.shortContext(), "a"), context.DeadlineExceeded)
	assert.NoError(f, view.Close(f.Context()))
	assert.Equal(f, []string{"LeftScope a/x=1 removed"}, rec.take(), "events by the time Close returns")
}

func aliasedKeysShareARun(f *fixture) {
	f.useSet(setOptions{Alias: func(string) string { return "shared" }})
	f.configMaps.put("shared/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	scoped := &recorder{}
	global := record(view)
	view.Handle(func(ctx context.Context, e event) {
		if cause := lifecycle.CauseOf(ctx); cause != e.Cause {
			f.Errorf("the context of %v has the cause %v", e.Type, cause)
		}
	})
	f.run(handleScope(view, scoped.handle))
	f.add("a", "b")
	f.expectEvents(global, "Added shared/x=1 initial")
	f.expectEvents(scoped, "Added shared/x=1 initial", "Added shared/x=1 initial")
	assert.Equal(f, 1, f.configMaps.Watching("shared"), "watches")
	f.expectReadsFail(view, "a", informerset.ErrNotWatched)
	f.expectAllObjects(view, "shared/x=1")

	f.remove("a")
	f.configMaps.put("shared/x", "2")
	f.expectEvents(scoped, "LeftScope shared/x=1 removed", "Updated shared/x=2 was 1")
	f.remove("b")
	f.expectEvents(global, "Updated shared/x=2 was 1", "LeftScope shared/x=2 removed")
	f.expectReadsFail(view, "shared", informerset.ErrNotWatched)
}

// A sharer is a subscriber that starts a shared Set in its own scope.
type sharer struct {
	*informerset.Set[string]
	started *scope
}

func (s *sharer) Start(ctx context.Context, in *scope) error {
	s.started = in
	return s.Set.Start(ctx, in)
}

func subscribersShareARun(f *fixture) {
	f.configMaps.put("a/x", "1")
	rec := record(f.watch(f.configMaps, feedOptions{}))
	first, second := &sharer{Set: f.set}, &sharer{Set: f.set}
	assert.NoError(f, f.lc.Register("first", first))
	assert.NoError(f, f.lc.Register("second", second))
	f.runLifecycle(nil)
	f.add("a")
	f.expectEvents(rec, "Added a/x=1 initial")
	assert.Equal(f, 1, f.configMaps.Watching("a"), "watches")

	f.configMaps.Fail(errForbidden)
	assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "subscriber first", "subscriber second")
	first.started.Go(func(context.Context) error { return errRefused })
	assert.ErrorIs(f, f.awaitPhase("a", lifecycle.Failed), errRefused)
	assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "subscriber first", "subscriber second")
	f.expectEvents(rec)
	f.remove("a")
	f.expectEvents(rec, "LeftScope a/x=1 removed")
}
