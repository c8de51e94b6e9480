package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestGetDoesNotAllocate(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.configMaps.putMany("a", 100)
		view := f.watch(f.configMaps, feedOptions{})
		f.run()
		f.add("a")
		var err error
		allocations := testing.AllocsPerRun(1000, func() { _, err = view.Get("a", "object-7") })
		assert.NoError(f, err)
		assert.Equal(f, 0, allocations, "allocations")
	})
}

func TestListsKnowOfAKeyThatHasNotReachedTheSet(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		f.configMaps.put("b/x", "2")
		view := f.watch(f.configMaps, feedOptions{})
		proceed := make(chan struct{})
		earlier := lifecycle.Funcs[string]{Add: func(ctx context.Context, key string) error {
			if key == "b" {
				select {
				case <-proceed:
				case <-ctx.Done():
				}
			}
			return nil
		}}
		assert.NoError(f, f.lc.Register("earlier", earlier))
		assert.NoError(f, f.lc.Register("informers", f.set, "earlier"))
		f.runLifecycle(nil)
		f.add("a")
		assert.ErrorIs(f, f.lc.Add(f.shortContext(), "b"), context.DeadlineExceeded)
		_, err := view.ListAll()
		assert.ErrorIs(f, err, informerset.ErrNotSynced)
		objs, missing := view.ListSynced()
		assert.Equal(f, []string{"a/x=1"}, describeAll(objs), "synced")
		assert.Equal(f, []string{"b"}, missing, "missing")

		close(proceed)
		f.add("b")
		f.expectAllObjects(view, "a/x=1", "b/x=2")
	})
}

func TestReadsTellKeysHeldElsewhereFromUndesiredOnes(t *testing.T) {
	for name, suffix := range map[string]string{"plain": "", "aliased": "-pods"} {
		t.Run(name, func(t *testing.T) {
			withReflector(t, func(f *fixture) {
				if suffix != "" {
					f.useSet(setOptions{Alias: func(key string) string { return key + suffix }})
				}
				f.configMaps.put("a"+suffix+"/x", "1")
				f.configMaps.put("b"+suffix+"/x", "2")
				view := f.watch(f.configMaps, feedOptions{})
				source := &manualSource{}
				undesired := func(key string) {
					f.Helper()
					f.expectReadsFail(view, key, informerset.ErrNotWatched)
					_, err := view.List(key)
					assert.Equal(f, false, errors.Is(err, informerset.ErrHeldElsewhere), key+" is held elsewhere")
				}
				assert.NoError(f, f.lc.Register("informers", f.set))
				f.runLifecycle(source)
				source.Add("a", "")
				source.Add("b", "")
				source.Synced()
				f.expectPhase("b", lifecycle.Active)

				<-source.Elsewhere("b")
				f.expectReadsFail(view, "b"+suffix, informerset.ErrNotWatched)
				f.expectReadsFail(view, "b"+suffix, informerset.ErrHeldElsewhere)
				undesired("c" + suffix)
				_, err := view.ListAll()
				assert.ErrorIs(f, err, informerset.ErrHeldElsewhere)
				assert.ErrorIs(f, err, informerset.ErrNotSynced)
				assert.Equal(f, false, errors.Is(err, informerset.ErrNotWatched), "ListAll says to drop the work")
				mine, missing := view.ListSynced()
				assert.Equal(f, []string{"a" + suffix + "/x=1"}, describeAll(mine), "this replica's objects")
				assert.Equal(f, 0, len(missing), "missing keys")

				source.Remove("b", lifecycle.Deleted)
				undesired("b" + suffix)
				all, err := view.ListAll()
				assert.NoError(f, err)
				assert.Equal(f, describeAll(mine), describeAll(all), "all objects")
			})
		})
	}
}

// runWithReaders runs a Set that gets a 403, beside two subscribers that do not wait
// for it, and fail with the error of their read.
func runWithReaders(f *fixture, others ...lifecycle.StartFunc[string]) *objectView {
	f.configMaps.put("a/x", "1")
	f.configMaps.FailIn("a", errForbidden)
	view := f.watch(f.configMaps, feedOptions{})
	read := func(_ context.Context, s *scope) error {
		_, err := view.List(s.Key())
		return err
	}
	assert.NoError(f, f.lc.Register("informers", f.set))
	for i, start := range append([]lifecycle.StartFunc[string]{read, read}, others...) {
		assert.NoError(f, f.lc.Register(fmt.Sprint("bystander", i), start))
	}
	source := &manualSource{}
	f.runLifecycle(source)
	source.Add("a", "")
	source.Synced()
	return view
}

func TestAReadHoldsOnlyTheSetsOwnReason(t *testing.T) {
	withReflector(t, func(f *fixture) {
		view := runWithReaders(f)
		for range 150 {
			time.Sleep(time.Second)
			synctest.Wait()
			_, err := view.List("a")
			assert.ErrorIs(f, err, informerset.ErrNotSynced)
			assert.ErrorIs(f, err, errForbidden)
			if text := err.Error(); strings.Contains(text, "bystander") || strings.Count(text, "no rights") != 1 {
				f.Fatalf("the read's error has %d bytes: %.300s", len(text), text)
			}
		}
	})
}

func TestReadersHealBesideAPermanentFailure(t *testing.T) {
	withReflector(t, func(f *fixture) {
		view := runWithReaders(f, func(context.Context, *scope) error {
			return lifecycle.Permanent(errors.New("hopeless"))
		})
		time.Sleep(10 * time.Second)
		if _, err := view.List("a"); lifecycle.IsPermanent(err) {
			f.Error("the read's error is permanent")
		}
		f.configMaps.Heal()
		f.eventually("the readers are Active", func() bool {
			status, _ := f.lc.Status("a")
			return status.Subscribers[1].Phase == lifecycle.Active && status.Subscribers[2].Phase == lifecycle.Active
		})
	})
}

func TestManyRefusedObjectsMakeAShortError(t *testing.T) {
	withReflector(t, func(f *fixture) {
		const n = 2000
		refusals := map[string]error{}
		for i := range n {
			name := fmt.Sprint("x", i)
			f.configMaps.put("a/"+name, "1")
			refusals[name] = errors.New("refused " + name)
		}
		f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			return nil, refusals[raw.(*object).Name]
		}})
		f.run()
		f.add("a")
		err := f.awaitPhase("a", lifecycle.Degraded)
		assert.AtMost(f, 9<<10-1, len(err.Error()), "bytes of the error")
		assert.ErrorContains(f, err, "2000 problems, such as:")
		for i := 0; i < n; i += 100 {
			assert.ErrorIs(f, err, refusals[fmt.Sprint("x", i)])
		}
	})
}

func TestAFrozenViewIsReadAfterTheShutdown(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		f.secrets.Fail(errForbidden)
		configMaps := f.watch(f.configMaps, feedOptions{})
		secrets := f.watch(f.secrets, feedOptions{Optional: true})
		f.run()
		f.add("a")
		configMaps.Freeze()
		secrets.Freeze()
		f.shutDown()
		objs, err := configMaps.List("a")
		assert.NoError(f, err)
		assert.Equal(f, []string{"a/x=1"}, describeAll(objs), "objects")
		assert.ErrorIs(f, secrets.Check("a"), informerset.ErrNotSynced)
	})
}

func TestBuildingAnIndexHoldsUpNoEvent(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		for _, id := range []string{"big/kept", "big/changed", "big/deleted"} {
			f.configMaps.put(id, "1")
		}
		view := f.watch(f.configMaps, feedOptions{})
		blocked, release := f.blocker()
		assert.NoError(f, view.AddIndex("value", func(obj *object) []string {
			<-blocked
			return byValue(obj)
		}))
		f.run()
		f.add("big", "small")
		found := make(chan []*object)
		for range 2 {
			go func() {
				objs, _ := view.ByIndex("big", "value", "1")
				found <- objs
			}()
		}
		synctest.Wait()

		f.configMaps.put("big/changed", "2")
		f.configMaps.delete("big/deleted")
		f.configMaps.put("big/created", "1")
		f.configMaps.put("small/x", "1")
		f.expectObjects(view, "small", "small/x=1")
		release()
		for range 2 {
			assert.Equal(f, []string{"big/created=1", "big/kept=1"}, describeAll(<-found), "found")
		}
	})
}
