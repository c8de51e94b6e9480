package executor_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/informerset"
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
		must(t, w.lc.Register("shared", w.shared))
		must(t, w.lc.Register("cache", cache, "shared"))
		w.run(nil)
		for _, namespace := range []string{"a", "b"} {
			w.Apply("Function", namespace, "f", "spec: {}")
			w.Apply("Function", namespace, "g", "spec: {}")
			must(t, w.lc.Add(t.Context(), namespace))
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
	must(w.t, err)
	return s
}

func (w cacheWorld) names(services []executor.Service, err error) (names []string) {
	w.t.Helper()
	must(w.t, err)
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
		equal(t, "after relabelling", w.names(w.cache.Get("a", "f")), []string{"f@two", "f@one"})
		w.Apply("Function", "a", "f", "spec: {retainPods: 1}")
		equal(t, "after a new spec", w.names(w.cache.Get("a", "f")), nil)
		equal(t, "left for the reaper", w.names(w.cache.List("a")), []string{"f@two", "f@one"})
		w.Delete("Function", "a", "f")
		equal(t, "NotFound", apierrors.IsNotFound(errOf(w.cache.Get("a", "f"))), true)
		w.Apply("Function", "a", "f", "spec: {}")
		equal(t, "a namesake", w.names(w.cache.Get("a", "f")), nil)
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
		must(t, w.lc.Remove(t.Context(), "a"))
		equal(t, "cause", cause, lifecycle.CauseRemoved)
		equal(t, "namespaces", w.cache.Namespaces(), []string{"b"})
		for _, err := range []error{
			errOf(w.cache.Get("a", "f")), errOf(w.cache.List("a")), errOf(w.cache.Add(t.Context(), "a", "f", at("x", "x"))),
		} {
			if !errors.Is(err, informerset.ErrNotWatched) {
				t.Errorf("got %v, want ErrNotWatched", err)
			}
		}

		must(t, w.lc.Add(t.Context(), "a"))
		equal(t, "a", w.names(w.cache.List("a")), nil)
		for address, want := range map[string]bool{"ip1": false, "ip2": true, "ip3": false} {
			_, ok := w.cache.Acquire(address)
			equal(t, address, ok, want)
		}
		fresh := w.add("a", "f", "one", "ip1")
		time.Sleep(time.Second)
		release()
		equal(t, "untouched by the old run's release", w.cache.EvictUnused(fresh), true)
	})
}

func TestAReusedAddressBelongsToItsNewEndpoint(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		old := w.add("a", "f", "one", "ip")
		w.add("a", "g", "one", "ip")
		w.add("b", "f", "one", "ip")
		equal(t, "a", w.names(w.cache.List("a")), nil)
		w.cache.Evict(old)
		must(t, w.lc.Remove(t.Context(), "a"))
		equal(t, "b", w.names(w.cache.List("b")), []string{"f@one"})
		_, ok := w.cache.Acquire("ip")
		equal(t, "known address", ok, true)
	})
}

func TestFunctionsCanShareAnEndpoint(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		f := w.add("a", "f", "pod", "ip")
		release, _ := w.cache.Acquire("ip")
		g := w.add("a", "g", "pod", "ip")
		equal(t, "both", w.names(w.cache.List("a")), []string{"f@pod", "g@pod"})
		equal(t, "in use", g.InUse, 1)
		release()
		w.cache.Evict(f)
		equal(t, "one", w.names(w.cache.List("a")), []string{"g@pod"})
		w.cache.Evict(g)
		_, ok := w.cache.Acquire("ip")
		equal(t, "known address", ok, false)
	})
}

func TestEvictUnusedSparesWhatIsOrWasJustInUse(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		s := w.add("a", "f", "one", "ip")
		release, _ := w.cache.Acquire("ip")
		equal(t, "evicted in use", w.cache.EvictUnused(s), false)
		time.Sleep(time.Second)
		release()
		release()
		equal(t, "evicted on an old snapshot", w.cache.EvictUnused(s), false)
		s = w.add("a", "f", "one", "ip")
		equal(t, "in use", s.InUse, 0)
		equal(t, "evicted", w.cache.EvictUnused(s), true)
	})
}

func TestAFailedColdStartCachesNothing(t *testing.T) {
	withCache(t, func(t *testing.T, w cacheWorld) {
		ctx := t.Context()
		fails(t, errOf(w.cache.Add(ctx, "a", "f", nil)), "create is nil")
		fails(t, errOf(w.cache.Add(ctx, "a", "f", at("one", ""))), "no address")
		fails(t, errOf(w.cache.Add(ctx, "a", "absent", at("one", "ip"))), "not found")
		fails(t, errOf(w.cache.Add(ctx, "a", "f", func(context.Context, *fission.Function) (executor.Endpoint, error) {
			return executor.Endpoint{Name: "one", Address: "ip"}, errors.New("no pod")
		})), "no pod")
		equal(t, "evicted the zero Service", w.cache.EvictUnused(executor.Service{}), false)
		equal(t, "a", w.names(w.cache.List("a")), nil)
	})
}
