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
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

func handlersReceiveEveryEventInOrder(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := record(view)
	f.run()
	f.add("a")
	f.configMaps.put("a/y", "1")
	f.configMaps.put("b/y", "1")
	f.configMaps.put("a/y", "2")
	f.configMaps.delete("a/x")
	f.expectEvents(rec, "Added a/x=1 initial", "Added a/y=1", "Updated a/y=2 was 1", "Deleted a/x=1")
	time.Sleep(time.Minute)
	f.expectEvents(rec)

	f.remove("a")
	assert.Equal(f, []string{"LeftScope a/y=2 removed"}, rec.take(), "events by the time Remove returns")
	f.configMaps.put("a/y", "3")
	f.expectEvents(rec)
}

func everyKindAndHandlerFollowsALaterKey(f *fixture) {
	f.configMaps.put("b/x", "m")
	f.secrets.put("b/x", "s")
	configMaps := f.watch(f.configMaps, feedOptions{})
	secrets := f.watch(f.secrets, feedOptions{})
	global := record(configMaps)
	scoped := &recorder{}
	secrets.Handle(global.handle)
	f.run(handleScope(configMaps, scoped.handle), handleScope(secrets, scoped.handle))
	f.add("a", "b")
	f.expectEventsInAnyOrder(global, "Added b/x=m initial", "Added b/x=s initial")
	f.expectEventsInAnyOrder(scoped, "Added b/x=m initial", "Added b/x=s initial")
}

func replayIsOncePerHandlerWheneverItIsAdded(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("a/y", "1")
	release := f.configMaps.Hold("")
	view := f.watch(f.configMaps, feedOptions{})
	before := record(view)
	f.run()
	assert.ErrorIs(f, f.lc.Add(f.shortContext(), "a"), context.DeadlineExceeded)
	during := record(view)
	release()
	f.add("a")
	for _, rec := range []*recorder{before, during, record(view)} {
		f.expectEventsInAnyOrder(rec, "Added a/x=1 initial", "Added a/y=1 initial")
	}
}

func handlersJoiningUnderLoadMissAndRepeatNothing(f *fixture) {
	view := f.watch(f.configMaps, feedOptions{})
	mirrors := []*mirror{newMirror(f)}
	f.run(handleScope(view, mirrors[0].handle))
	f.add("a", "b")
	var load sync.WaitGroup
	for _, key := range []string{"a", "b"} {
		load.Go(func() {
			for i := range 60 {
				id := fmt.Sprintf("%s/x%d", key, i%4)
				f.configMaps.put(id, strconv.Itoa(i))
				if i%7 == 0 {
					f.configMaps.delete(id)
				}
			}
		})
	}
	for range 4 {
		joiner := newMirror(f)
		mirrors = append(mirrors, joiner)
		view.Handle(joiner.handle).Resync()
		f.remove("b")
		f.add("b")
	}
	load.Wait()

	want := describeAll(memserver.All[*object](f.configMaps.Server))
	for _, m := range mirrors {
		objects, _ := m.state()
		assert.Equal(f, want, objects, "what the handler knows")
	}
	f.remove("a")
	f.remove("b")
	for _, m := range mirrors {
		assert.Equal(f, 0, len(m.objects), "objects without a final event by the time Remove returns")
	}
}

func shutdownSendsNoFinalEvents(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := record(view)
	f.run(handleScope(view, rec.handle))
	f.add("a")
	f.expectEvents(rec, "Added a/x=1 initial", "Added a/x=1 initial")
	f.shutDown()
	f.expectEvents(rec)
}

func aNewVersionIsReplacedNotRemoved(f *fixture) {
	f.configMaps.put("a/x", "1")
	rec := record(f.watch(f.configMaps, feedOptions{}))
	source := f.runWithSource()
	source.Synced()
	for _, version := range []string{"first", "second"} {
		source.Add("a", version)
		assert.NoError(f, f.lc.WaitSettled(f.Context()))
	}
	<-source.Remove("a", lifecycle.HandedOver)
	f.expectEvents(rec, "Added a/x=1 initial", "LeftScope a/x=1 replaced",
		"Added a/x=1 initial", "LeftScope a/x=1 handed over")
}

func aScopeLeavesBeforeItsDefers(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := &recorder{}
	f.run(func(ctx context.Context, s *scope) error {
		s.Defer(func(context.Context) error {
			rec.note("earlier Defer")
			return nil
		})
		err := handleScope(view, rec.handle)(ctx, s)
		s.Defer(func(context.Context) error {
			_, err := view.Get(s.Key(), "x")
			rec.note(fmt.Sprint("later Defer reads with error ", err))
			return nil
		})
		return err
	})
	f.add("a")
	f.remove("a")
	f.expectEvents(rec, "Added a/x=1 initial", "LeftScope a/x=1 removed",
		"later Defer reads with error <nil>", "earlier Defer")
}

func oneConsumerStopsAndTheOtherGoesOn(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	stays := &recorder{}
	stops := &recorder{}
	var failing *scope
	f.run(handleScope(view, stays.handle), func(ctx context.Context, s *scope) error {
		failing = s
		return handleScope(view, stops.handle)(ctx, s)
	})
	f.add("a")
	failing.Go(func(context.Context) error { return lifecycle.Permanent(errors.New("broken")) })
	synctest.Wait()
	f.configMaps.put("a/x", "2")
	f.expectEvents(stops, "Added a/x=1 initial", "LeftScope a/x=1 failed")
	f.expectEvents(stays, "Added a/x=1 initial", "Updated a/x=2 was 1")
}

func finalEventsMatchWhatWasReceivedBehindABlockedHandler(f *fixture) {
	view := f.watch(f.configMaps, feedOptions{})
	blocking, scoped := &recorder{}, &recorder{}
	proceed := make(chan struct{})
	view.Handle(func(ctx context.Context, e event) {
		blocking.handle(ctx, e)
		if !e.Initial && e.Type != informerset.LeftScope {
			<-proceed
		}
	})
	f.run(handleScope(view, scoped.handle))
	f.Cleanup(func() { close(proceed) })

	for key, c := range map[string]struct {
		blockOn func()
		want    []string // the events of the handler that blocks
	}{
		"add": {
			blockOn: func() { f.configMaps.put("add/y", "2") },
			want:    []string{"Added add/y=2", "LeftScope add/x=1 removed", "LeftScope add/y=2 removed"},
		},
		"update": {
			blockOn: func() { f.configMaps.put("update/x", "2") },
			want:    []string{"Updated update/x=2 was 1", "LeftScope update/x=2 removed"},
		},
		"delete": {
			blockOn: func() { f.configMaps.delete("delete/x") },
			want:    []string{"Deleted delete/x=1"},
		},
	} {
		f.configMaps.put(key+"/x", "1")
		synctest.Wait()
		f.add(key)
		f.expectEvents(blocking, "Added "+key+"/x=1 initial")
		f.expectEvents(scoped, "Added "+key+"/x=1 initial")
		c.blockOn()
		f.configMaps.put(key+"/x", "queued")
		f.configMaps.delete(key + "/x")
		synctest.Wait()

		assert.ErrorIs(f, f.lc.Remove(f.shortContext(), key), context.DeadlineExceeded)
		f.expectEvents(scoped, "LeftScope "+key+"/x=1 removed")
		proceed <- struct{}{}
		f.remove(key)
		f.expectEvents(scoped)
		f.expectEventsInAnyOrder(blocking, c.want...)
	}
}

func anInterruptedReplayLeavesOnlyWhatWasGiven(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("a/y", "1")
	view := f.watch(f.configMaps, feedOptions{})
	first := &recorder{}
	var given string
	view.Handle(func(ctx context.Context, e event) {
		first.handle(ctx, e)
		if e.Type == informerset.Added {
			given = describe(e.Object)
			<-ctx.Done()
		}
	})
	second := record(view)
	f.run()
	assert.ErrorIs(f, f.lc.Add(f.shortContext(), "a"), context.DeadlineExceeded)
	f.remove("a")
	f.expectEvents(first, "Added "+given+" initial", "LeftScope "+given+" removed")
	f.expectEvents(second)
}

func aBlockedHandlerHoldsUpOnlyItsKeyAndIsNamed(f *fixture) {
	view := f.watch(f.configMaps, feedOptions{})
	rec := &recorder{}
	var blocked <-chan struct{}
	f.run(handleScope(view, func(ctx context.Context, e event) {
		rec.handle(ctx, e)
		if e.Key == "a" {
			<-blocked
		}
	}))
	blocked, release := f.blocker()
	f.add("a", "b")
	f.configMaps.put("a/x", "1")
	f.expectEvents(rec, "Added a/x=1")
	f.expectObjects(view, "a", "a/x=1")
	assert.ErrorContains(f, f.lc.Remove(f.shortContext(), "a"), "consumer0", "configmaps handler 1")
	assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Stopping), "configmaps handler 1 of consumer0")

	f.configMaps.put("b/x", "1")
	f.expectEvents(rec, "Added b/x=1")
	f.remove("b")
	release()
	f.remove("a")
	f.expectEvents(rec, "LeftScope b/x=1 removed", "LeftScope a/x=1 removed")
}

func handlerPanicsDegradeTheKey(f *fixture) {
	view := f.watch(f.configMaps, feedOptions{})
	panicky := &recorder{}
	view.Handle(func(ctx context.Context, e event) {
		panicky.handle(ctx, e)
		if e.Object.Labels["value"] == "bad" {
			panic("boom")
		}
	})
	other := record(view)
	f.run()
	f.add("a", "b")
	f.configMaps.put("a/x", "bad")
	f.configMaps.put("a/y", "1")
	f.expectPhase("a", lifecycle.Degraded, "configmaps handler 1", "a/x", "boom", "handlerPanicsDegradeTheKey")
	f.expectPhase("b", lifecycle.Active)
	f.configMaps.put("a/x", "2")
	f.expectPhase("a", lifecycle.Active)

	f.configMaps.put("a/x", "bad")
	f.configMaps.put("a/y", "bad")
	for _, rec := range []*recorder{panicky, other} {
		f.expectEvents(rec, "Added a/x=bad", "Added a/y=1",
			"Updated a/x=2 was bad", "Updated a/x=bad was 2", "Updated a/y=bad was 1")
	}
	f.remove("a")
	for _, rec := range []*recorder{panicky, other} {
		f.expectEventsInAnyOrder(rec, "LeftScope a/x=bad removed", "LeftScope a/y=bad removed")
	}
}

func handlersMayCallTheLibrary(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := &recorder{}
	view.Handle(func(ctx context.Context, e event) {
		_, err := view.Get(e.Key, "x")
		view.ListSynced()
		f.set.Status(e.Key)
		registration := view.Handle(func(context.Context, event) {})
		registration.Resync()
		registration.Remove()
		_, watchErr := informerset.Watch(f.set, "secrets", f.newFeed(f.secrets, feedOptions{}))
		if err := errors.Join(watchErr, f.lc.Add(ctx, "b"), f.lc.Remove(ctx, "b")); err != nil {
			f.Errorf("from %v: %v", e.Type, err)
		}
		selfWait := false
		if !e.Initial {
			selfWait = errors.Is(f.lc.Remove(context.WithoutCancel(ctx), e.Key), lifecycle.ErrSelfWait)
		}
		rec.note(fmt.Sprintf("%v read=%t selfWait=%t", e.Type, err == nil, selfWait))
	})
	f.run()
	f.add("a")
	f.configMaps.put("a/x", "2")
	assert.NoError(f, f.awaitPhase("a", lifecycle.Stopped))
	f.expectEvents(rec, "Added read=true selfWait=false", "Updated read=true selfWait=true",
		"LeftScope read=false selfWait=true")
}

func registrationsWaitResyncAndRemove(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("b/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	rec := &recorder{}
	f.run()
	f.add("a", "b")
	blocked, release := f.blocker()
	registration := view.Handle(func(ctx context.Context, e event) {
		<-blocked
		rec.handle(ctx, e)
	})
	assert.ErrorIs(f, registration.Wait(f.shortContext()), context.DeadlineExceeded)
	release()
	assert.NoError(f, registration.Wait(f.Context()))
	assert.Equal(f, 2, len(rec.take()), "events by the time Wait returns")

	bystander := record(view)
	f.expectEventsInAnyOrder(bystander, "Added a/x=1 initial", "Added b/x=1 initial")
	registration.Resync()
	f.expectEventsInAnyOrder(rec, "Updated a/x=1 was 1", "Updated b/x=1 was 1")
	f.expectEvents(bystander)

	registration.Remove()
	registration.Remove()
	registration.Resync()
	f.configMaps.put("a/x", "2")
	f.remove("b")
	f.add("b")
	f.expectEvents(rec)
}

func aRemovedHandlerIsAwaitedButLeavesNoProblem(f *fixture) {
	view := f.watch(f.configMaps, feedOptions{})
	var running *scope
	f.run(func(_ context.Context, s *scope) error {
		running = s
		return nil
	})
	for _, scoped := range []bool{false, true} {
		proceed := make(chan struct{})
		f.Cleanup(func() { close(proceed) })
		handle := func() *informerset.Registration {
			h := func(context.Context, event) {
				<-proceed
				panic("boom")
			}
			if !scoped {
				return view.Handle(h)
			}
			registration, err := view.HandleScope(running, h)
			assert.NoError(f, err)
			return registration
		}
		f.configMaps.put("a/x", "1")
		f.add("a")

		registration := handle()
		proceed <- struct{}{}
		f.expectPhase("a", lifecycle.Degraded)
		registration.Remove()
		f.expectPhase("a", lifecycle.Active)

		registration = handle()
		synctest.Wait()
		registration.Remove()
		proceed <- struct{}{}
		f.expectPhase("a", lifecycle.Active)

		registration = handle()
		synctest.Wait()
		registration.Remove()
		assert.ErrorContains(f, f.lc.Remove(f.shortContext(), "a"), "configmaps handler")
		proceed <- struct{}{}
		f.remove("a")
	}
}

func aGapYieldsOnlyTheDifference(f *fixture) {
	for _, name := range []string{"same", "changed", "deleted", "recreated"} {
		f.configMaps.put("a/"+name, "1")
	}
	view := f.watch(f.configMaps, feedOptions{})
	rec := record(view)
	view.Handle(newMirror(f).handle)
	f.run()
	f.add("a")
	synctest.Wait()
	rec.take()
	f.configMaps.Gap(func() {
		f.configMaps.put("a/changed", "2")
		f.configMaps.delete("a/deleted")
		f.configMaps.delete("a/recreated")
		f.configMaps.put("a/recreated", "2")
		f.configMaps.put("a/new", "1")
	})
	f.expectPhase("a", lifecycle.Active)
	f.eventually("a new watch", func() bool { return f.configMaps.Watching("a") == 1 })
	f.expectEventsInAnyOrder(rec, "Updated a/changed=2 was 1", "Deleted a/deleted=1", "Added a/new=1",
		"Deleted a/recreated=1", "Added a/recreated=2")
	f.expectObjects(view, "a", "a/changed=2", "a/new=1", "a/recreated=2", "a/same=1")
}
