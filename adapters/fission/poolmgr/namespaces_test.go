package poolmgr_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
)

func (w *world) expectLookups(namespace string, want error) {
	w.t.Helper()
	s := executor.Service{Function: &fission.Function{}}
	s.Function.Namespace = namespace
	for name, err := range map[string]error{
		"Pool": fixture.ErrOf(w.pools.Pool(namespace, "go")), "Pod": fixture.ErrOf(w.pools.Pod(namespace, "p")),
		"WarmPods": fixture.ErrOf(w.pools.WarmPods(namespace, "go")), "IsValid": fixture.ErrOf(w.pools.IsValid(s)),
		"List": fixture.ErrOf(w.pools.Cache().List(namespace)), "ReapIdle": w.pools.ReapIdle(w.t.Context(), namespace),
	} {
		if !errors.Is(err, want) {
			w.t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func TestRemovalFreesEverythingDeletesNothingAndCanBeUndone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 2)
		w.function(env, "f", "")
		for range 3 {
			fixture.Add(t, w.pools, "a", "a")
			w.host.Expect(t, "ensure a/go 2")
			w.expectCached("a")
			w.specialize(env, "f", "p")
			w.expectLookups("a", nil)
			assert.Equal(t, 5, w.Watches("a"), "watches")

			fixture.Remove(t, w.pools, "a")
			assert.Equal(t, 0, w.Watches("a"), "watches after removal")
			w.expectLookups("a", informerset.ErrNotWatched)
			fixture.Remove(t, w.pools, "a")
			w.host.Expect(t, "stopped a: removed")
		}
		assert.Equal(t, map[string]int{"list": 15, "watch": 15}, w.Requests(), "requests")
		w.serve("a")
		assert.NoError(t, w.pools.Close())
		w.host.Expect(t, "stopped a: shutdown")
	})
}

func TestANewTenantUnderAnOldNameInheritsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.function(env, "f", "")
		w.serve("a")
		w.specialize(env, "f", "p")
		w.host.On("delete", func(context.Context) error { return errors.New("down") })
		w.Delete("Environment", "a", "go")
		fixture.Remove(t, w.pools, "a")
		w.host.ExpectInAnyOrder(t, "delete pool a/go", "delete pod a/p", "stopped a: removed")

		w.Delete("Pod", "a", "p")
		w.pod(w.env("a", "go", 5), "p", specialized, ready)
		fixture.Add(t, w.pools, "a")
		time.Sleep(time.Minute)
		assert.NoError(t, w.pools.ReapIdle(t.Context(), "a"))
		w.host.Expect(t, "ensure a/go 5")
		w.expectCached("a")
		fixture.ExpectActive(t, w.pools, "a")
	})
}

func TestRemovalCancelsHostCallsAndWaitsForThem(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.host.On("ensure", func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return w.host.Record(ctx, "returned")
		})
		w.env("a", "go", 1)
		w.serve("a")
		fixture.Remove(t, w.pools, "a")
		w.host.Expect(t, "returned", "stopped a: removed")
	})
}

func TestTheFirstEnsurePoolCanUseTheLookups(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		for i := range 100 { // a long replay, which the first call overlaps
			w.pod(env, "p"+strconv.Itoa(i), warm, ready)
		}
		w.host.On("ensure", func(context.Context) error {
			if _, err := w.pools.WarmPods("a", "go"); err != nil {
				t.Error(err)
			}
			return nil
		})
		for range 20 {
			w.serve("a")
			fixture.Remove(t, w.pools, "a")
		}
	})
}

func TestAForbiddenNamespaceIsUnknownUntilItHeals(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.pod(w.env("a", "go", 1), "p", warm, ready)
		w.Forbid("a", true)
		w.serve("b")
		if err := w.pools.AddNamespace(t.Context(), "a"); !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want Forbidden", err)
		}
		w.expectLookups("a", informerset.ErrNotSynced)
		w.Forbid("a", false)
		time.Sleep(time.Minute)
		w.expectLookups("a", nil)
	})
}

func TestAMappedNamespaceIsWatchedUntilItsLastOwnerLeaves(t *testing.T) {
	for _, owners := range [][2]string{{"default", "pods"}, {"pods", "default"}} {
		inWorld(t, func(t *testing.T, w *world) {
			leaves, stays := owners[0], owners[1]
			w.pod(w.env(leaves, "py", 1), "theirs", specialized, ready)
			env := w.env(stays, "go", 2)
			fixture.Add(t, w.pools, leaves, stays)
			w.host.ExpectInAnyOrder(t, "ensure pods/py 1", "ensure pods/go 2")
			assert.Equal(t, [2]int{2, 5}, [2]int{w.Watches("default"), w.Watches("pods")}, "watches")
			assert.NoError(t, fixture.ErrOf(w.pools.Pod(leaves, "theirs")))
			assert.Equal(t, true, apierrors.IsNotFound(fixture.ErrOf(w.pools.Pod(stays, "theirs"))), "the other's pod is NotFound")

			fixture.Remove(t, w.pools, leaves)
			w.expectLookups(leaves, informerset.ErrNotWatched)
			w.pod(env, "p", specialized, ready)
			w.Delete("Environment", stays, "go")
			w.host.Expect(t, "stopped "+leaves+": removed", "delete pool pods/go", "delete pod pods/p")
			fixture.Remove(t, w.pools, stays)
			assert.Equal(t, 0, w.Watches("default")+w.Watches("pods"), "watches left")
		})
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		shared, err := executor.NewShared(w.Fission(), fission.Settings{})
		assert.NoError(t, err)
		for name, err := range map[string]error{
			"no watches":      fixture.ErrOf(poolmgr.New(nil, w.host, poolmgr.Options{})),
			"no host":         fixture.ErrOf(poolmgr.New(shared, nil, poolmgr.Options{})),
			"empty namespace": w.pools.AddNamespace(t.Context(), ""),
			"bad namespace":   w.pools.AddNamespace(t.Context(), "No_Good"),
			"zero service":    fixture.ErrOf(w.pools.IsValid(executor.Service{})),
		} {
			if err == nil {
				t.Errorf("%s: no error", name)
			}
		}
		assert.Equal(t, 0, len(w.Requests()), "requests")
	})
}
