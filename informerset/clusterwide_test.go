package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// takesASecond is a subscriber that delays those which depend on it.
func takesASecond(context.Context, *scope) error {
	time.Sleep(time.Second)
	return nil
}

func TestClusterWideHoldsOnlyItsKeys(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		f.configMaps.put("other/x", "1")
		f.configMaps.put("b/x", "1")
		seen := &recorder{}
		held := &tracker{}
		view := f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			seen.note(describe(raw.(*object)))
			return held.track(raw)
		}})
		f.run()
		f.add("a")
		f.configMaps.put("other/x", "2")
		f.configMaps.put("b/x", "2")
		f.expectEvents(seen)

		f.add("b")
		f.expectObjects(view, "b", "b/x=2")
		assert.Equal(f, []string{"a", "b"}, f.configMaps.takeLists(), "lists")
		assert.Equal(f, 1, f.configMaps.Watching(""), "watches")
		assert.Equal(f, 1, held.alive(), "objects in memory")

		f.remove("b")
		f.configMaps.put("b/x", "3")
		f.expectEvents(seen, "b/x=2")
		assert.Equal(f, 0, held.alive(), "objects in memory after the key has left")
	})
}

func TestAJoinMissesNoEventThatOverlapsItsList(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		f.configMaps.put("b/gone", "1")
		view := f.watch(f.configMaps, feedOptions{})
		source := f.runWithSource()
		source.Add("a", "")
		assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
		f.configMaps.DelayLists(2 * time.Second)
		source.Add("b", "")
		time.Sleep(time.Second)
		f.configMaps.delete("b/gone")
		f.configMaps.put("b/new", "1")
		f.configMaps.put("a/x", "1")
		f.expectObjects(view, "a", "a/x=1")
		assert.NoError(f, f.awaitPhase("b", lifecycle.Active))
		f.expectObjects(view, "b", "b/new=1")
	})
}

func TestAJoinNeverGoesBackBehindAWatchThatLags(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		view := f.watch(f.configMaps, feedOptions{})
		events := record(view)
		f.run()
		f.add("a")
		f.configMaps.Lag(true)
		f.configMaps.put("b/gone", "1")
		f.configMaps.put("b/x", "1")
		f.configMaps.put("b/x", "2")
		f.configMaps.delete("b/gone")
		f.add("b")
		f.configMaps.put("b/x", "3")
		f.configMaps.Heal()
		f.expectEvents(events, "Added b/x=2 initial", "Updated b/x=3 was 2")
	})
}

func TestKeysShareOneListIfThatIsCheaper(t *testing.T) {
	keys := tenantKeys(40)
	for name, c := range map[string]struct {
		others int // objects in a namespace that is no key
		want   []string
	}{
		"among few other objects":  {others: 100, want: []string{"*"}},
		"among many other objects": {others: 5000, want: slices.Sorted(slices.Values(keys))},
	} {
		t.Run(name, func(t *testing.T) {
			withClusterWide(t, func(f *fixture) {
				f.configMaps.putMany("other", c.others)
				for _, key := range keys {
					f.configMaps.put(key+"/x", "1")
				}
				view := f.watch(f.configMaps, feedOptions{})
				// Most keys start only after the list, because of the earlier subscriber.
				f.runWithKeys(keys, takesASecond)
				assert.Equal(f, c.want, f.configMaps.takeLists(), "lists at boot")

				f.configMaps.Gap(func() { f.configMaps.put(keys[7]+"/x", "2") })
				time.Sleep(10 * time.Second)
				assert.Equal(f, c.want, f.configMaps.takeLists(), "lists after a gap")
				f.expectObjects(view, keys[7], keys[7]+"/x=2")
				all, err := view.ListAll()
				assert.NoError(f, err)
				assert.Equal(f, len(keys), len(all), "objects")
			})
		})
	}
}

func TestASharedListOfUnknownLengthIsGivenUpAmongTooManyOtherObjects(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		// Pages take some time, so that the end of a list cannot race with its next page.
		f.configMaps.DelayLists(time.Millisecond)
		var read atomic.Int64
		f.configMaps.onList = func(req request) (*objectList, error) {
			list, err := req.list()
			if err == nil {
				read.Add(int64(len(list.Items)))
				list.RemainingItemCount = nil
			}
			return list, err
		}
		f.configMaps.putMany("other", 5000)
		f.configMaps.put("tenant-1/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		f.runWithKeys(tenantKeys(4))
		f.expectObjects(view, "tenant-1", "tenant-1/x=1")
		assert.AtMost(f, 1000, read.Load(), "objects read")
	})
}

func TestAnUnreadableObjectInAnotherNamespaceFailsNoKey(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		f.configMaps.onList = func(req request) (*objectList, error) {
			// The unreadable object comes first, so even a page of one has it.
			if req.namespace() == "" && req.FieldSelector == "" {
				return nil, apierrors.NewInternalError(errors.New("conversion of other/x failed"))
			}
			return req.list()
		}
		f.watch(f.configMaps, feedOptions{})
		f.runWithKeys(tenantKeys(3))
		for status := range f.lc.All() {
			assert.Equal(f, "Active 0", fmt.Sprint(status.Phase, status.Failures), "state of "+status.Key)
		}
	})
}

func TestManyKeysThatJoinLaterShareAList(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		f.watch(f.configMaps, feedOptions{})
		source := f.runWithSource()
		source.Add("first", "")
		source.Synced()
		assert.NoError(f, f.awaitPhase("first", lifecycle.Active))
		f.configMaps.DelayLists(10 * time.Millisecond)
		source.addAll(tenantKeys(500))
		assert.NoError(f, f.lc.WaitSettled(f.Context()))
		lists := f.configMaps.takeLists()
		assert.AtMost(f, 50, len(lists), "lists for 500 keys")
		assert.Equal(f, true, slices.Contains(lists, "*"), "one of them was for all namespaces")
	})
}

func TestObjectsAreNotHeldForAKeyThatNeverStarts(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		f.configMaps.put("b/x", "1")
		held := &tracker{}
		f.watch(f.configMaps, feedOptions{Transform: held.track})
		f.runWithKeys([]string{"a", "b"}, func(_ context.Context, s *scope) error {
			if s.Key() == "b" {
				return lifecycle.Permanent(errors.New("never"))
			}
			return nil
		})
		assert.Equal(f, 1, held.alive(), "objects reserved")
		time.Sleep(31 * time.Second)
		assert.Equal(f, 0, held.alive(), "objects in the end")
	})
}

func TestANamespaceThatIsRecreatedBeforeItStartsInheritsNothing(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		f.configMaps.put("b/old", "1")
		view := f.watch(f.configMaps, feedOptions{})
		assert.NoError(f, f.lc.Register("before", lifecycle.StartFunc[string](func(ctx context.Context, s *scope) error {
			if s.Key() == "b" && s.Version() == "1" {
				<-ctx.Done()
			}
			return ctx.Err()
		})))
		assert.NoError(f, f.lc.Register("informers", f.set, "before"))
		source := &manualSource{}
		f.runLifecycle(source)
		source.Add("b", "1")
		source.Add("a", "1")
		source.Synced()
		assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
		assert.Equal(f, []string{"*"}, f.configMaps.takeLists(), "lists")

		f.configMaps.Lag(true)
		f.configMaps.delete("b/old")
		source.Add("b", "2")
		assert.NoError(f, f.awaitPhase("b", lifecycle.Active))
		f.expectObjects(view, "b")
	})
}

func TestAllNamespacesAreNeverAskedForAtOnce(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		f.configMaps.onList = func(req request) (*objectList, error) {
			if req.namespace() == "" && req.Limit == 0 {
				f.Error("it has asked for all objects")
			}
			if req.Continue != "" {
				return nil, apierrors.NewResourceExpired("the continue token is too old")
			}
			return req.list()
		}
		f.configMaps.putMany("other", 30)
		f.watch(f.configMaps, feedOptions{})
		f.runWithKeys(tenantKeys(3))
		f.expectPhase("tenant-0", lifecycle.Active)
	})
}

func TestRecreatedNamespacesDoNotStarveTheClusterWideList(t *testing.T) {
	withClusterWide(t, func(f *fixture) {
		f.configMaps.DelayLists(3 * time.Second)
		view := f.watch(f.configMaps, feedOptions{})
		rec := &recorder{}
		view.Handle(func(ctx context.Context, e event) {
			if e.Initial {
				rec.handle(ctx, e)
			}
		})
		source := f.runWithSource()
		source.Add("steady", "1")
		for i := range 10 {
			f.configMaps.put(fmt.Sprint("key", i, "/x"), "old")
			source.Add(fmt.Sprint("key", i), "1")
		}
		source.Synced()
		assert.NoError(f, f.lc.WaitSettled(f.Context()))
		rec.take()

		var want []string
		for i := range 10 {
			id := fmt.Sprint("key", i, "/x")
			recreate := func() {
				f.configMaps.delete(id)
				f.configMaps.put(id, "new")
				f.configMaps.put("steady/x", strconv.Itoa(i))
			}
			if i == 0 {
				f.configMaps.Gap(recreate)
			} else {
				// A list is in flight, so no watch receives these changes.
				recreate()
			}
			source.Add(fmt.Sprint("key", i), "2")
			want = append(want, "Added "+id+"=new initial")
			time.Sleep(2100 * time.Millisecond)
		}
		_, err := view.Get("steady", "x")
		assert.NoError(f, err)
		f.expectPhase("key0", lifecycle.Active)
		assert.NoError(f, f.lc.WaitSettled(f.Context()))
		f.expectEventsInAnyOrder(rec, want...)
	})
}

// Keys of a cluster-wide feed share a lock. So whatever one key's start costs beyond a pass over its objects
// delays the events of the others.
func TestAStartWithRefusedObjectsCostsTheSameForEach(t *testing.T) {
	bytesEach := func(objects int) (size int) {
		withClusterWide(t, func(f *fixture) {
			refusal := errors.New("refused")
			f.configMaps.putMany("noisy", objects)
			rec := record(f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
				if obj := raw.(*object); obj.Namespace != "noisy" {
					return obj, nil
				}
				return nil, refusal
			}}))
			source := f.runWithSource()
			source.Add("quiet", "")
			f.expectPhase("quiet", lifecycle.Active)
			allocated := bytesAllocatedBy(func() {
				source.Add("noisy", "")
				f.configMaps.put("quiet/x", "1")
				synctest.Wait()
			})
			f.expectEvents(rec, "Added quiet/x=1")
			f.expectPhase("noisy", lifecycle.Degraded)
			size = allocated / objects
		})
		return size
	}
	assert.AtMost(t, 2*bytesEach(500), bytesEach(5000), "bytes for each of 5,000 refused objects")
}
