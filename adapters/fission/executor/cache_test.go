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

type cacheRig struct {
	*rig
	cache *executor.Cache
}

// withCache serves the namespaces a and b, each with the functions f and g.
func withCache(t *testing.T, test func(*testing.T, cacheRig)) {
	withRig(t, func(t *testing.T, r *rig) {
		cache := executor.NewCache(r.shared)
		assert.NoError(t, r.lc.Register("shared", r.shared))
		assert.NoError(t, r.lc.Register("cache", cache, "shared"))
		r.run(nil)
		for _, namespace := range []string{"a", "b"} {
			r.Apply("Function", namespace, "f", "spec: {}")
			r.Apply("Function", namespace, "g", "spec: {}")
			assert.NoError(t, r.lc.Add(t.Context(), namespace))
		}
		test(t, cacheRig{r, cache})
	})
}

func at(name, address string) func(context.Context, *fission.Function) (executor.Endpoint, error) {
	return func(context.Context, *fission.Function) (executor.Endpoint, error) {
		return executor.Endpoint{Name: name, Address: address}, nil
	}
}

func (r cacheRig) add(namespace, function, name, address string) executor.Service {
	r.t.Helper()
	s, err := r.cache.Add(r.t.Context(), namespace, function, at(name, address))
	assert.NoError(r.t, err)
	return s
}

func (r cacheRig) names(services []executor.Service, err error) (names []string) {
	r.t.Helper()
	assert.NoError(r.t, err)
	for _, s := range services {
		names = append(names, s.Function.Name+"@"+s.Name)
	}
	return names
}

func TestGetReturnsTheCurrentSpecMostRecentlyUsedFirst(t *testing.T) {
	withCache(t, func(t *testing.T, r cacheRig) {
		r.add("a", "f", "one", "ip1")
		time.Sleep(time.Second)
		r.add("a", "f", "two", "ip2")
		r.Apply("Function", "a", "f", "{metadata: {labels: {x: z}}, spec: {}}")
		assert.Equal(t, []string{"f@two", "f@one"}, r.names(r.cache.Get("a", "f")), "after relabelling")
		assert.Equal(t, nil, r.names(r.cache.Of("a", "")), "no function has an empty name")
		r.Apply("Function", "a", "f", "spec: {retainPods: 1}")
		assert.Equal(t, nil, r.names(r.cache.Get("a", "f")), "after a new spec")
		assert.Equal(t, []string{"f@two", "f@one"}, r.names(r.cache.List("a")), "left for the reaper")
		r.Delete("Function", "a", "f")
		assert.Equal(t, true, apierrors.IsNotFound(fixture.ErrOf(r.cache.Get("a", "f"))), "NotFound")
		r.Apply("Function", "a", "f", "spec: {}")
		assert.Equal(t, nil, r.names(r.cache.Get("a", "f")), "a namesake")
	})
}

func TestRemovalPurgesOneNamespaceAndWaitsForItsColdStarts(t *testing.T) {
	withCache(t, func(t *testing.T, r cacheRig) {
		r.add("a", "f", "one", "ip1")
		r.add("b", "f", "two", "ip2")
		release, _ := r.cache.Acquire("ip1")
		var cause lifecycle.Cause
		create := func(ctx context.Context, _ *fission.Function) (executor.Endpoint, error) {
			<-ctx.Done()
			time.Sleep(time.Second)
			cause = lifecycle.CauseOf(ctx)
			return executor.Endpoint{Name: "late", Address: "ip3"}, nil
		}
		go func() { _, _ = r.cache.Add(t.Context(), "a", "f", create) }()
		synctest.Wait()
		assert.NoError(t, r.lc.Remove(t.Context(), "a"))
		assert.Equal(t, lifecycle.CauseRemoved, cause, "cause")
		assert.Equal(t, []string{"b"}, r.cache.Namespaces(), "namespaces")
		for _, err := range []error{
			fixture.ErrOf(r.cache.Get("a", "f")), fixture.ErrOf(r.cache.List("a")),
			fixture.ErrOf(r.cache.Add(t.Context(), "a", "f", at("x", "x"))),
		} {
			if !errors.Is(err, informerset.ErrNotWatched) {
				t.Errorf("got %v, want ErrNotWatched", err)
			}
		}

		assert.NoError(t, r.lc.Add(t.Context(), "a"))
		assert.Equal(t, nil, r.names(r.cache.List("a")), "a")
		for address, want := range map[string]bool{"ip1": false, "ip2": true, "ip3": false} {
			_, ok := r.cache.Acquire(address)
			assert.Equal(t, want, ok, address)
		}
		fresh := r.add("a", "f", "one", "ip1")
		time.Sleep(time.Second)
		release()
		assert.Equal(t, true, r.cache.EvictUnused(fresh), "untouched by the old run's release")
	})
}

func TestAReusedAddressBelongsToItsNewEndpoint(t *testing.T) {
	withCache(t, func(t *testing.T, r cacheRig) {
		old := r.add("a", "f", "one", "ip")
		r.add("a", "g", "one", "ip")
		r.add("b", "f", "one", "ip")
		assert.Equal(t, nil, r.names(r.cache.List("a")), "a")
		r.cache.Evict(old)
		assert.NoError(t, r.lc.Remove(t.Context(), "a"))
		assert.Equal(t, []string{"f@one"}, r.names(r.cache.List("b")), "b")
		_, ok := r.cache.Acquire("ip")
		assert.Equal(t, true, ok, "known address")
	})
}

func TestFunctionsCanShareAnEndpoint(t *testing.T) {
	withCache(t, func(t *testing.T, r cacheRig) {
		f := r.add("a", "f", "pod", "ip")
		release, _ := r.cache.Acquire("ip")
		g := r.add("a", "g", "pod", "ip")
		assert.Equal(t, []string{"f@pod", "g@pod"}, r.names(r.cache.List("a")), "both")
		assert.Equal(t, 1, g.InUse, "in use")
		release()
		r.cache.Evict(f)
		assert.Equal(t, []string{"g@pod"}, r.names(r.cache.List("a")), "one")
		r.cache.Evict(g)
		_, ok := r.cache.Acquire("ip")
		assert.Equal(t, false, ok, "known address")
	})
}

func TestEvictUnusedKeepsWhatIsOrWasJustInUse(t *testing.T) {
	withCache(t, func(t *testing.T, r cacheRig) {
		s := r.add("a", "f", "one", "ip")
		release, _ := r.cache.Acquire("ip")
		assert.Equal(t, false, r.cache.EvictUnused(s), "evicted in use")
		time.Sleep(time.Second)
		release()
		release()
		assert.Equal(t, false, r.cache.EvictUnused(s), "evicted on an old snapshot")
		s = r.add("a", "f", "one", "ip")
		assert.Equal(t, 0, s.InUse, "in use")
		assert.Equal(t, true, r.cache.EvictUnused(s), "evicted")
	})
}

func TestAFailedColdStartCachesNothing(t *testing.T) {
	withCache(t, func(t *testing.T, r cacheRig) {
		ctx := t.Context()
		assert.ErrorContains(t, fixture.ErrOf(r.cache.Add(ctx, "a", "f", nil)), "create is nil")
		assert.ErrorContains(t, fixture.ErrOf(r.cache.Add(ctx, "a", "f", at("one", ""))), "no address")
		assert.ErrorContains(t, fixture.ErrOf(r.cache.Add(ctx, "a", "absent", at("one", "ip"))), "not found")
		fail := func(context.Context, *fission.Function) (executor.Endpoint, error) {
			return executor.Endpoint{Name: "one", Address: "ip"}, errors.New("no pod")
		}
		assert.ErrorContains(t, fixture.ErrOf(r.cache.Add(ctx, "a", "f", fail)), "no pod")
		assert.Equal(t, false, r.cache.EvictUnused(executor.Service{}), "evicted the zero Service")
		assert.Equal(t, nil, r.names(r.cache.List("a")), "a")
	})
}

// Only the race detector sees this test fail.
func TestListDoesNotRaceWithANamespacesFirstColdStart(t *testing.T) {
	withCache(t, func(t *testing.T, r cacheRig) {
		var lists sync.WaitGroup
		lists.Go(func() {
			for range 100 {
				assert.NoError(t, fixture.ErrOf(r.cache.List("a")))
				time.Sleep(time.Second)
			}
		})
		time.Sleep(50 * time.Second)
		r.add("a", "f", "one", "ip")
		lists.Wait()
		assert.Equal(t, []string{"f@one"}, r.names(r.cache.List("a")))
	})
}
