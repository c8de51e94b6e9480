package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func handlersHearAWholeStory(w *world) {
	w.maps.put("a/x", "1")
	v := w.watch(w.maps, feedOptions{})
	r := record(v)
	w.run()
	w.add("a")
	w.maps.put("a/y", "1")
	w.maps.put("b/y", "1")
	w.maps.put("a/y", "2")
	w.maps.delete("a/x")
	w.heard(r, "Added a/x=1 initial", "Added a/y=1", "Updated a/y=2 was 1", "Deleted a/x=1")
	time.Sleep(time.Minute)
	w.heard(r)

	w.remove("a")
	w.equal("events by the time Remove returns", r.take(), []string{"LeftScope a/y=2 removed"})
	w.maps.put("a/y", "3")
	w.heard(r)
}

func everyKindAndHandlerFollowsALaterKey(w *world) {
	w.maps.put("b/x", "m")
	w.secrets.put("b/x", "s")
	maps, secrets := w.watch(w.maps, feedOptions{}), w.watch(w.secrets, feedOptions{})
	global, scoped := record(maps), &recorder{}
	secrets.Handle(global.hear)
	w.run(handleScope(maps, scoped.hear), handleScope(secrets, scoped.hear))
	w.add("a", "b")
	w.heardInAnyOrder(global, "Added b/x=m initial", "Added b/x=s initial")
	w.heardInAnyOrder(scoped, "Added b/x=m initial", "Added b/x=s initial")
}

func replayIsOncePerHandlerWheneverItIsAdded(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("a/y", "1")
	release := w.maps.hold("")
	v := w.watch(w.maps, feedOptions{})
	before := record(v)
	w.run()
	w.is(w.lc.Add(w.briefly(), "a"), context.DeadlineExceeded)
	during := record(v)
	release()
	w.add("a")
	for _, r := range []*recorder{before, during, record(v)} {
		w.heardInAnyOrder(r, "Added a/x=1 initial", "Added a/y=1 initial")
	}
}

func handlersJoiningUnderLoadMissAndRepeatNothing(w *world) {
	v := w.watch(w.maps, feedOptions{})
	mirrors := []*mirror{{w: w, values: map[string]string{}}}
	w.run(handleScope(v, mirrors[0].hear))
	w.add("a", "b")
	var load sync.WaitGroup
	for _, key := range []string{"a", "b"} {
		load.Go(func() {
			for i := range 60 {
				id := fmt.Sprintf("%s/x%d", key, i%4)
				if w.maps.put(id, strconv.Itoa(i)); i%7 == 0 {
					w.maps.delete(id)
				}
			}
		})
	}
	for range 4 {
		m := &mirror{w: w, values: map[string]string{}}
		mirrors = append(mirrors, m)
		v.Handle(m.hear).Resync()
		w.remove("b")
		w.add("b")
	}
	load.Wait()
	synctest.Wait()
	want := map[string]string{}
	for id, obj := range w.maps.objects {
		want[id] = describe(obj)
	}
	for _, m := range mirrors {
		w.equal("mirror", m.values, want)
	}
	w.remove("a")
	w.remove("b")
	for _, m := range mirrors {
		w.equal("objects without a final event", len(m.values), 0)
	}
}

func shutdownSendsNoFinalEvents(w *world) {
	w.maps.put("a/x", "1")
	v := w.watch(w.maps, feedOptions{})
	r := record(v)
	w.run(handleScope(v, r.hear))
	w.add("a")
	w.heard(r, "Added a/x=1 initial", "Added a/x=1 initial")
	w.shutDown()
	w.heard(r)
}

func aNewVersionIsReplacedNotRemoved(w *world) {
	w.maps.put("a/x", "1")
	r := record(w.watch(w.maps, feedOptions{}))
	w.ok(w.lc.Register("informers", w.set))
	src := &manualSource{}
	w.runWith(src)
	src.Synced()
	for _, version := range []string{"first", "second"} {
		src.Add("a", version)
		w.ok(w.lc.WaitSettled(w.Context()))
	}
	<-src.Remove("a", lifecycle.HandedOver)
	w.heard(r, "Added a/x=1 initial", "LeftScope a/x=1 replaced", "Added a/x=1 initial", "LeftScope a/x=1 handed over")
}

func aScopeLeavesBeforeItsDefers(w *world) {
	w.maps.put("a/x", "1")
	v, r := w.watch(w.maps, feedOptions{}), &recorder{}
	w.run(func(ctx context.Context, s *scope) error {
		s.Defer(func(context.Context) error { r.note("earlier Defer"); return nil })
		err := handleScope(v, r.hear)(ctx, s)
		s.Defer(func(context.Context) error {
			_, err := v.Get(s.Key(), "x")
			r.note(fmt.Sprint("later Defer reads with error ", err))
			return nil
		})
		return err
	})
	w.add("a")
	w.remove("a")
	w.heard(r, "Added a/x=1 initial", "LeftScope a/x=1 removed", "later Defer reads with error <nil>", "earlier Defer")
}

func oneConsumerStopsAndTheOtherGoesOn(w *world) {
	w.maps.put("a/x", "1")
	v, stays, stops := w.watch(w.maps, feedOptions{}), &recorder{}, &recorder{}
	var failing *scope
	w.run(handleScope(v, stays.hear), func(ctx context.Context, s *scope) error {
		failing = s
		return handleScope(v, stops.hear)(ctx, s)
	})
	w.add("a")
	failing.Go(func(context.Context) error { return lifecycle.Permanent(errors.New("broken")) })
	synctest.Wait()
	w.maps.put("a/x", "2")
	w.heard(stops, "Added a/x=1 initial", "LeftScope a/x=1 failed")
	w.heard(stays, "Added a/x=1 initial", "Updated a/x=2 was 1")
}

func finalEventsMatchWhatWasHeardBehindABlockedHandler(w *world) {
	v := w.watch(w.maps, feedOptions{})
	blocker, scoped := &recorder{}, &recorder{}
	proceed := make(chan struct{})
	v.Handle(func(ctx context.Context, e event) {
		if blocker.hear(ctx, e); !e.Initial && e.Type != informerset.LeftScope {
			<-proceed
		}
	})
	w.run(handleScope(v, scoped.hear))
	w.Cleanup(func() { close(proceed) })

	for key, c := range map[string]struct {
		inFlight func()
		blocker  []string
	}{
		"add":    {func() { w.maps.put("add/y", "2") }, []string{"Added add/y=2", "LeftScope add/x=1 removed", "LeftScope add/y=2 removed"}},
		"update": {func() { w.maps.put("update/x", "2") }, []string{"Updated update/x=2 was 1", "LeftScope update/x=2 removed"}},
		"delete": {func() { w.maps.delete("delete/x") }, []string{"Deleted delete/x=1"}},
	} {
		w.maps.put(key+"/x", "1")
		synctest.Wait()
		w.add(key)
		w.heard(blocker, "Added "+key+"/x=1 initial")
		w.heard(scoped, "Added "+key+"/x=1 initial")
		c.inFlight()
		w.maps.put(key+"/x", "queued")
		w.maps.delete(key + "/x")
		synctest.Wait()

		w.is(w.lc.Remove(w.briefly(), key), context.DeadlineExceeded)
		w.heard(scoped, "LeftScope "+key+"/x=1 removed")
		proceed <- struct{}{}
		w.remove(key)
		w.heard(scoped)
		w.heardInAnyOrder(blocker, c.blocker...)
	}
}

func anInterruptedReplayLeavesOnlyWhatWasGiven(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("a/y", "1")
	v, first := w.watch(w.maps, feedOptions{}), &recorder{}
	var given string
	v.Handle(func(ctx context.Context, e event) {
		if first.hear(ctx, e); e.Type == informerset.Added {
			given = describe(e.Object)
			<-ctx.Done()
		}
	})
	second := record(v)
	w.run()
	w.is(w.lc.Add(w.briefly(), "a"), context.DeadlineExceeded)
	w.remove("a")
	w.heard(first, "Added "+given+" initial", "LeftScope "+given+" removed")
	w.heard(second)
}

func aBlockedHandlerHoldsUpOnlyItsKeyAndIsNamed(w *world) {
	v, r := w.watch(w.maps, feedOptions{}), &recorder{}
	var blocked <-chan struct{}
	w.run(handleScope(v, func(ctx context.Context, e event) {
		if r.hear(ctx, e); e.Key == "a" {
			<-blocked
		}
	}))
	blocked, release := w.blocker()
	w.add("a", "b")
	w.maps.put("a/x", "1")
	w.heard(r, "Added a/x=1")
	w.holds(v, "a", "a/x=1")
	w.says(w.lc.Remove(w.briefly(), "a"), "consumer0", "configmaps handler 1")
	w.says(w.reaches("a", lifecycle.Stopping), "configmaps handler 1 of consumer0")

	w.maps.put("b/x", "1")
	w.heard(r, "Added b/x=1")
	w.remove("b")
	release()
	w.remove("a")
	w.heard(r, "LeftScope b/x=1 removed", "LeftScope a/x=1 removed")
}

func handlerPanicsDegradeTheKey(w *world) {
	v, panicky := w.watch(w.maps, feedOptions{}), &recorder{}
	v.Handle(func(ctx context.Context, e event) {
		if panicky.hear(ctx, e); e.Object.Labels["value"] == "bad" {
			panic("boom")
		}
	})
	other := record(v)
	w.run()
	w.add("a", "b")
	w.maps.put("a/x", "bad")
	w.maps.put("a/y", "1")
	w.says(w.reaches("a", lifecycle.Degraded), "configmaps handler 1", "a/x", "boom", "handlerPanicsDegradeTheKey")
	w.isNow("b", lifecycle.Active)
	w.maps.put("a/x", "2")
	w.isNow("a", lifecycle.Active)

	w.maps.put("a/x", "bad")
	w.maps.put("a/y", "bad")
	for _, r := range []*recorder{panicky, other} {
		w.heard(r, "Added a/x=bad", "Added a/y=1", "Updated a/x=2 was bad", "Updated a/x=bad was 2", "Updated a/y=bad was 1")
	}
	w.remove("a")
	for _, r := range []*recorder{panicky, other} {
		w.heardInAnyOrder(r, "LeftScope a/x=bad removed", "LeftScope a/y=bad removed")
	}
}

func handlersMayCallTheLibrary(w *world) {
	w.maps.put("a/x", "1")
	v, r := w.watch(w.maps, feedOptions{}), &recorder{}
	v.Handle(func(ctx context.Context, e event) {
		_, err := v.Get(e.Key, "x")
		v.ListSynced()
		w.set.Status(e.Key)
		registration := v.Handle(func(context.Context, event) {})
		registration.Resync()
		registration.Remove()
		_, watchErr := informerset.Watch(w.set, "secrets", w.feed(w.secrets, feedOptions{}))
		if err := errors.Join(watchErr, w.lc.Add(ctx, "b"), w.lc.Remove(ctx, "b")); err != nil {
			w.Errorf("from %v: %v", e.Type, err)
		}
		selfWait := !e.Initial && errors.Is(w.lc.Remove(context.WithoutCancel(ctx), e.Key), lifecycle.ErrSelfWait)
		r.note(fmt.Sprintf("%v read=%t selfWait=%t", e.Type, err == nil, selfWait))
	})
	w.run()
	w.add("a")
	w.maps.put("a/x", "2")
	w.ok(w.reaches("a", lifecycle.Stopped))
	w.heard(r, "Added read=true selfWait=false", "Updated read=true selfWait=true", "LeftScope read=false selfWait=true")
}

func registrationsWaitResyncAndRemove(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("b/x", "1")
	v, r := w.watch(w.maps, feedOptions{}), &recorder{}
	w.run()
	w.add("a", "b")
	blocked, release := w.blocker()
	registration := v.Handle(func(ctx context.Context, e event) {
		<-blocked
		r.hear(ctx, e)
	})
	w.is(registration.Wait(w.briefly()), context.DeadlineExceeded)
	release()
	w.ok(registration.Wait(w.Context()))
	w.equal("events by the time Wait returns", len(r.take()), 2)

	bystander := record(v)
	w.heardInAnyOrder(bystander, "Added a/x=1 initial", "Added b/x=1 initial")
	registration.Resync()
	w.heardInAnyOrder(r, "Updated a/x=1 was 1", "Updated b/x=1 was 1")
	w.heard(bystander)

	registration.Remove()
	registration.Remove()
	registration.Resync()
	w.maps.put("a/x", "2")
	w.remove("b")
	w.add("b")
	w.heard(r)
}

func aRemovedHandlerIsAwaitedButLeavesNoProblem(w *world) {
	v := w.watch(w.maps, feedOptions{})
	var running *scope
	w.run(func(_ context.Context, s *scope) error { running = s; return nil })
	for _, scoped := range []bool{false, true} {
		proceed := make(chan struct{})
		w.Cleanup(func() { close(proceed) })
		handle := func() *informerset.Registration {
			h := func(context.Context, event) { <-proceed; panic("boom") }
			if !scoped {
				return v.Handle(h)
			}
			registration, err := v.HandleScope(running, h)
			w.ok(err)
			return registration
		}
		w.maps.put("a/x", "1")
		w.add("a")

		registration := handle()
		proceed <- struct{}{}
		w.isNow("a", lifecycle.Degraded)
		registration.Remove()
		w.isNow("a", lifecycle.Active)

		registration = handle()
		synctest.Wait()
		registration.Remove()
		proceed <- struct{}{}
		w.isNow("a", lifecycle.Active)

		registration = handle()
		synctest.Wait()
		registration.Remove()
		w.says(w.lc.Remove(w.briefly(), "a"), "configmaps handler")
		proceed <- struct{}{}
		w.remove("a")
	}
}

func aGapYieldsOnlyTheDifference(w *world) {
	for _, name := range []string{"same", "changed", "deleted", "recreated"} {
		w.maps.put("a/"+name, "1")
	}
	v := w.watch(w.maps, feedOptions{})
	r, m := record(v), &mirror{w: w, values: map[string]string{}}
	v.Handle(m.hear)
	w.run()
	w.add("a")
	synctest.Wait()
	r.take()
	w.maps.gap(func() {
		w.maps.put("a/changed", "2")
		w.maps.delete("a/deleted")
		w.maps.delete("a/recreated")
		w.maps.put("a/recreated", "2")
		w.maps.put("a/new", "1")
	})
	w.isNow("a", lifecycle.Active)
	w.eventually("a new watch", func() bool { return w.maps.watching("a") == 1 })
	w.heardInAnyOrder(r, "Updated a/changed=2 was 1", "Deleted a/deleted=1", "Deleted a/recreated=1", "Added a/recreated=2", "Added a/new=1")
	w.holds(v, "a", "a/changed=2", "a/new=1", "a/recreated=2", "a/same=1")
}
