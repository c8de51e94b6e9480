package executor_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

type cacheWorld struct {
	*world
	cache *executor.Cache
}

// withCache serves the namespaces a and b, each with the functions f and g.
func withCache(t *testing.T, test func(*testing.T, cacheWorld)) {
	inWorld(t, func(t *testing.T, w *world) {
		cache := executor.NewCache(w.shared)
		assert.NoError(t, w.lc.Register("shared", w.shared))
		assert.NoError(t, w.lc.Register("cache", cache, "shared"))
		w.run(nil)
		for _, namespace := range []string{"a", "b"} {
			w.Apply("Function", namespace, "f", "spec: {}")
			w.Apply("Function", namespace, "g", "spec: {}")
			assert.NoError(t, w.lc.Add(t.Context(), namespace))
		}
		test(t, cacheWorld{w, cache})
	})
}

func at(name, address string) func(context.Context, *fission.Function) (executor.Endpoint, error) {
	return func(context.Context, *fission.Function) (executor.Endpoint, error) {
		return executor.Endpoint{Name: name, Address: address}, nil
	}
}

func (w cacheWorld) add(namespace, function, name, address string) executor.Service {
	w.t.Helper()
	s, err := w.cache.Add(w.t.Context(), namespace, function, at(name, address))
	assert.NoError(w.t, err)
	return s
}

func (w cacheWorld) names(services []executor.Service, err error) (names []string) {
	w.t.Helper()
	assert.NoError(w.t, err)
	for _, s := range services {
		names = append(names, s.Function.Name+"@"+s.Name)
	}
	return names
}

func TestGetReturnsTheCurrentSpecMostRecentlyUsedFirst(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		w.add("a", "f", "one", "ip1")
		time.Sleep(time.Second)
		w.add("a", "f", "two", "ip2")
		w.Apply("Function", "a", "f", "{metadata: {labels: {x: z}}, spec: {}}")
		assert.Equal(t, []string{"f@two", "f@one"}, w.names(w.cache.Get("a", "f")), "after relabelling")
		assert.Equal(t, nil, w.names(w.cache.Of("a", "")), "no function has an empty name")
		w.Apply("Function", "a", "f", "spec: {retainPods: 1}")
		assert.Equal(t, nil, w.names(w.cache.Get("a", "f")), "after a new spec")
		assert.Equal(t, []string{"f@two", "f@one"}, w.names(w.cache.List("a")), "left for the reaper")
		w.Delete("Function", "a", "f")
		assert.Equal(t, true, apierrors.IsNotFound(fixture.ErrOf(w.cache.Get("a", "f"))), "NotFound")
		w.Apply("Function", "a", "f", "spec: {}")
		assert.Equal(t, nil, w.names(w.cache.Get("a", "f")), "a namesake")
	})
}

func TestRemovalPurgesOneNamespaceAndWaitsForItsColdStarts(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		w.add("a", "f", "one", "ip1")
		w.add("b", "f", "two", "ip2")
		release, _ := w.cache.Acquire("ip1")
		var cause lifecycle.Cause
		go func() {
			_, _ = w.cache.Add(t.Context(), "a", "f", func(ctx context.Context, _ *fission.Function) (executor.Endpoint, error) {
				<-ctx.Done()
				time.Sleep(time.Second)
				cause = lifecycle.CauseOf(ctx)
				return executor.Endpoint{Name: "late", Address: "ip3"}, nil
			})
		}()
		synctest.Wait()
		assert.NoError(t, w.lc.Remove(t.Context(), "a"))
		assert.Equal(t, lifecycle.CauseRemoved, cause, "cause")
		assert.Equal(t, []string{"b"}, w.cache.Namespaces(), "namespaces")
		for _, err := range []error{
			fixture.ErrOf(w.cache.Get("a", "f")), fixture.ErrOf(w.cache.List("a")), fixture.ErrOf(w.cache.Add(t.Context(), "a", "f", at("x", "x"))),
		} {
			if !errors.Is(err, informerset.ErrNotWatched) {
				t.Errorf("got %v, want ErrNotWatched", err)
			}
		}

		assert.NoError(t, w.lc.Add(t.Context(), "a"))
		assert.Equal(t, nil, w.names(w.cache.List("a")), "a")
		for address, want := range map[string]bool{"ip1": false, "ip2": true, "ip3": false} {
			_, ok := w.cache.Acquire(address)
			assert.Equal(t, want, ok, address)
		}
		fresh := w.add("a", "f", "one", "ip1")
		time.Sleep(time.Second)
		release()
		assert.Equal(t, true, w.cache.EvictUnused(fresh), "untouched by the old run's release")
	})
}

func TestAReusedAddressBelongsToItsNewEndpoint(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		old := w.add("a", "f", "one", "ip")
		w.add("a", "g", "one", "ip")
		w.add("b", "f", "one", "ip")
		assert.Equal(t, nil, w.names(w.cache.List("a")), "a")
		w.cache.Evict(old)
		assert.NoError(t, w.lc.Remove(t.Context(), "a"))
		assert.Equal(t, []string{"f@one"}, w.names(w.cache.List("b")), "b")
		_, ok := w.cache.Acquire("ip")
		assert.Equal(t, true, ok, "known address")
	})
}

func TestFunctionsCanShareAnEndpoint(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		f := w.add("a", "f", "pod", "ip")
		release, _ := w.cache.Acquire("ip")
		g := w.add("a", "g", "pod", "ip")
		assert.Equal(t, []string{"f@pod", "g@pod"}, w.names(w.cache.List("a")), "both")
		assert.Equal(t, 1, g.InUse, "in use")
		release()
		w.cache.Evict(f)
		assert.Equal(t, []string{"g@pod"}, w.names(w.cache.List("a")), "one")
		w.cache.Evict(g)
		_, ok := w.cache.Acquire("ip")
		assert.Equal(t, false, ok, "known address")
	})
}

func TestEvictUnusedSparesWhatIsOrWasJustInUse(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		s := w.add("a", "f", "one", "ip")
		release, _ := w.cache.Acquire("ip")
		assert.Equal(t, false, w.cache.EvictUnused(s), "evicted in use")
		time.Sleep(time.Second)
		release()
		release()
		assert.Equal(t, false, w.cache.EvictUnused(s), "evicted on an old snapshot")
		s = w.add("a", "f", "one", "ip")
		assert.Equal(t, 0, s.InUse, "in use")
		assert.Equal(t, true, w.cache.EvictUnused(s), "evicted")
	})
}

func TestAFailedColdStartCachesNothing(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		ctx := t.Context()
		assert.ErrorContains(t, fixture.ErrOf(w.cache.Add(ctx, "a", "f", nil)), "create is nil")
		assert.ErrorContains(t, fixture.ErrOf(w.cache.Add(ctx, "a", "f", at("one", ""))), "no address")
		assert.ErrorContains(t, fixture.ErrOf(w.cache.Add(ctx, "a", "absent", at("one", "ip"))), "not found")
		assert.ErrorContains(t, fixture.ErrOf(w.cache.Add(ctx, "a", "f", func(context.Context, *fission.Function) (executor.Endpoint, error) {
			return executor.Endpoint{Name: "one", Address: "ip"}, errors.New("no pod")
		})), "no pod")
		assert.Equal(t, false, w.cache.EvictUnused(executor.Service{}), "evicted the zero Service")
		assert.Equal(t, nil, w.names(w.cache.List("a")), "a")
	})
}

// Only the race detector sees this test fail.
func TestListDoesNotRaceWithANamespacesFirstColdStart(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		var lists sync.WaitGroup
		lists.Go(func() {
			for range 100 {
				assert.NoError(t, fixture.ErrOf(w.cache.List("a")))
				time.Sleep(time.Second)
			}
		})
		time.Sleep(50 * time.Second)
		w.add("a", "f", "one", "ip")
		lists.Wait()
		assert.Equal(t, []string{"f@one"}, w.names(w.cache.List("a")))
	})
}
