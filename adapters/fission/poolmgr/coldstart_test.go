package poolmgr_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestEachColdStartClaimsAPodOfItsOwnOrWaits(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 2)
		w.serve("a")
		w.pod(env, "p1", warm, ready)
		w.pod(env, "p2", warm, ready)
		var claims fixture.Calls
		var backs sync.Map
		for range 5 {
			go func() {
				pod, giveBack, err := w.pools.ClaimWarmPod(t.Context(), "a", "go")
				if err != nil {
					_ = claims.Record(t.Context(), "%v", err)
					return
				}
				backs.Store(pod.Name, giveBack)
				_ = claims.Record(t.Context(), "%s", pod.Name)
			}()
		}
		claims.ExpectInAnyOrder(t, "p1", "p2")
		w.pod(env, "p1", specialized, ready)
		w.pod(env, "p3", warm, ready)
		claims.Expect(t, "p3")
		giveBack, _ := backs.Load("p2")
		giveBack.(func())()
		claims.Expect(t, "p2")
		fixture.Remove(t, w.pools, "a")
		claims.Expect(t, "removed")
	})
}

func TestRequestsUnderALimitNeverShareAPod(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.function(w.env("a", "go", 1), "f", "")
		w.serve("a")
		var pods atomic.Int32
		var users sync.Map
		var requests sync.WaitGroup
		cache := w.pools.Cache()
		for range 16 {
			requests.Go(func() {
				for range 200 {
					s, ok, err := cache.Take("a", "f", 1)
					if err == nil && !ok {
						s, err = cache.AddAndTake(t.Context(), "a", "f", func(context.Context, *fission.Function) (executor.Endpoint, error) {
							name := fmt.Sprint(pods.Add(1))
							return executor.Endpoint{Name: name, Address: name}, nil
						})
					}
					if _, shared := users.LoadOrStore(s.Address, true); shared || err != nil || s.InUse != 1 {
						t.Errorf("got %+v and %v; shared is %t", s, err, shared)
					}
					time.Sleep(time.Millisecond)
					users.Delete(s.Address)
					cache.Release(s.Address)
				}
			})
		}
		requests.Wait()
		assert.Equal(t, 16, pods.Load(), "pods")
	})
}

func TestAPodWhoseContainerRestartsIsEvictedAndDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.function(env, "f", "")
		w.serve("a")
		w.specialize(env, "f", "p")
		w.pod(env, "p", specialized, "podIP: 192.0.2.1, containerStatuses: [{ready: true, restartCount: 1}]")
		w.expectCached("a")
		w.host.Expect(t, "delete pod a/p")
	})
}

type scopedHost struct{ host }

func (h *scopedHost) NamespaceStarted(ctx context.Context, scope *lifecycle.Scope[string]) error {
	scope.Go(func(ctx context.Context) error {
		<-ctx.Done()
		return h.Record(ctx, "ticker stopped")
	})
	return h.Record(ctx, "started")
}

func TestAHostGetsTheScopeAndThePodsAndMayGoThroughAService(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		h := &scopedHost{}
		shared, err := executor.NewShared(w.Fission(), w.settings)
		assert.NoError(t, err)
		w.pools, err = poolmgr.New(shared, h, poolmgr.Options{ThroughService: true})
		assert.NoError(t, err)
		env := w.env("a", "go", 1)
		w.function(env, "f", "")
		fixture.Add(t, w.pools, "a")
		h.Expect(t, "started", "ensure a/go 1")

		valid, err := w.pools.IsValid(w.specialize(env, "f", "p"))
		assert.NoError(t, errors.Join(err, fixture.ErrOf(w.pools.Pods().Get("a", "p"))))
		assert.Equal(t, true, valid, "valid")
		fixture.Remove(t, w.pools, "a")
		h.Expect(t, "ticker stopped", "stopped a: removed")
	})
}

func TestReapingPodsCostsTheSameForEach(t *testing.T) {
	fixture.ExpectLinear(t, func(n int, measure func(func())) {
		inWorld(t, func(t *testing.T, w *world) {
			env := w.env("a", "go", 1)
			w.function(env, "f", "")
			w.serve("a")
			for i := range n {
				w.specialize(env, "f", fmt.Sprint("p", i))
			}
			time.Sleep(time.Hour)
			measure(func() {
				assert.NoError(t, w.pools.ReapIdle(t.Context(), "a"))
				synctest.Wait()
			})
			assert.Equal(t, n, len(w.host.Take()), "deletions")
		})
	})
}

func TestAReleaseEndsNoOtherRequest(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.function(env, "f", "")
		w.serve("a")
		cache := w.pools.Cache()
		inUse := func(want int) {
			t.Helper()
			services, err := cache.List("a")
			assert.NoError(t, err)
			assert.Equal(t, want, services[0].InUse)
		}
		for _, pod := range []string{"p1", "p2"} { // behind one Service
			assert.NoError(t, fixture.ErrOf(cache.AddAndTake(t.Context(), "a", "f", func(context.Context, *fission.Function) (executor.Endpoint, error) {
				return executor.Endpoint{Name: pod, Address: "service"}, nil
			})))
		}
		cache.Release("service")
		inUse(1)
		release, _ := cache.Acquire("service")
		cache.Release("service")
		cache.Release("service") // once too often
		inUse(1)
		release()
		inUse(0)
	})
}

func TestOnlyARestartOfTheRuntimeDeletesAPod(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.function(env, "f", "")
		w.serve("a")
		restarted := func(labels string, runtime, fetcher int) {
			w.pod(env, "p", labels+", environmentName: go", fmt.Sprintf(
				"containerStatuses: [{name: go, ready: true, restartCount: %d}, {name: fetcher, ready: true, restartCount: %d}]", runtime, fetcher))
		}
		w.specialize(env, "f", "p")
		restarted(specialized, 0, 1)
		w.host.Expect(t)
		restarted(warm, 0, 1) // as if the relabelling and the restart were one event
		restarted(specialized, 1, 1)
		assert.Equal(t, 1, len(w.host.Take()), "deletions")
	})
}

func TestTakeGivesNoPodThatIsUnreadyTerminatingOrRetired(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.function(env, "f", "")
		w.replicaSet(env, "old", 1)
		w.serve("a")
		cache := w.pools.Cache()
		expectTaken := func(want bool, about string) {
			t.Helper()
			_, ok, err := cache.Take("a", "f", 100)
			assert.NoError(t, err)
			assert.Equal(t, want, ok, about)
		}
		w.specialize(env, "f", "p")
		w.pod(env, "p", specialized, "podIP: 192.0.2.1, containerStatuses: [{ready: false}]")
		expectTaken(false, "not ready")
		w.pod(env, "p", specialized, ready)
		expectTaken(true, "ready again")
		w.Apply("Pod", "a", "p", fmt.Sprintf("{metadata: {deletionTimestamp: '2000-01-01T00:00:00Z', labels: %s}, status: {%s}}", labelsOf(env, specialized), ready))
		expectTaken(false, "terminating")

		for name, meanwhile := range map[string]func(){
			"deleted": func() { w.Delete("Pod", "a", "deleted") },
			"retired": func() { w.replicaSet(env, "old", 0) },
		} {
			assert.NoError(t, fixture.ErrOf(cache.Add(t.Context(), "a", "f", func(context.Context, *fission.Function) (executor.Endpoint, error) {
				w.pod(env, name, specialized+", hash: old", ready)
				meanwhile()
				return executor.Endpoint{Name: name, Address: name}, nil
			})))
			expectTaken(false, name+" during its cold start")
		}
		w.expectCached("a")
	})
}

func TestThePodOfACallerWhoGivesUpIsUsedOrReaped(t *testing.T) {
	for _, isFinished := range []bool{true, false} {
		inWorld(t, func(t *testing.T, w *world) {
			env := w.env("a", "go", 1)
			w.function(env, "f", "")
			w.serve("a")
			ctx, giveUp := context.WithCancel(t.Context())
			_, err := w.pools.Cache().AddAndTake(ctx, "a", "f", func(ctx context.Context, _ *fission.Function) (executor.Endpoint, error) {
				w.pod(env, "p", specialized, ready)
				giveUp()
				if isFinished {
					return executor.Endpoint{Name: "p", Address: "p"}, nil
				}
				return executor.Endpoint{}, ctx.Err()
			})
			assert.Equal(t, true, errors.Is(err, context.Canceled), "the caller's error")
			_, isFree, _ := w.pools.Cache().Take("a", "f", 1)
			assert.Equal(t, isFinished, isFree, "free for the next request")
			w.pools.Cache().Release("p")
			time.Sleep(time.Hour)
			assert.NoError(t, w.pools.ReapIdle(t.Context(), "a"))
			w.host.Expect(t, "delete pod a/p")
		})
	}
}

func TestAClaimLapsesOnlyAfterItsCallerHasGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.pod(w.env("a", "go", 1), "p", warm, ready)
		w.serve("a")
		claim := func(patience time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			_, _, err := w.pools.ClaimWarmPod(ctx, "a", "go")
			return err
		}
		ctx, giveUp := context.WithCancel(t.Context())
		_, giveBack, err := w.pools.ClaimWarmPod(ctx, "a", "go")
		assert.NoError(t, err)
		assert.ErrorContains(t, claim(time.Hour), "deadline")
		giveUp()
		assert.ErrorContains(t, claim(4*time.Minute), "deadline")
		assert.NoError(t, claim(7*time.Minute))
		giveBack() // It must not end the next caller's claim.
		assert.ErrorContains(t, claim(time.Minute), "deadline")
	})
}

func TestClaimsAreServedInTheOrderInWhichTheyCame(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.serve("a")
		const callers = 20
		var claims fixture.Calls
		for i := range callers {
			go func() {
				if pod, _, err := w.pools.ClaimWarmPod(t.Context(), "a", "go"); err == nil {
					_ = claims.Record(t.Context(), "caller %d has %s", i, pod.Name)
				}
			}()
			synctest.Wait()
		}
		for i := range callers {
			w.pod(env, fmt.Sprint("p", i), warm, ready)
			claims.Expect(t, fmt.Sprintf("caller %d has p%[1]d", i))
		}
	})
}

func TestARetiredPodIsNotClaimedUntilItsReplicaSetIsInUseAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.replicaSet(env, "old", 0)
		w.replicaSet(env, "new", 1)
		w.pod(env, "p1", warm+", hash: old", ready)
		w.pod(env, "p2", warm+", hash: new", ready)
		w.serve("a")
		var claims fixture.Calls
		for range 2 {
			go func() {
				if pod, _, err := w.pools.ClaimWarmPod(t.Context(), "a", "go"); err == nil {
					_ = claims.Record(t.Context(), "%s", pod.Name)
				}
			}()
		}
		claims.Expect(t, "p2")
		w.replicaSet(env, "old", 1)
		claims.Expect(t, "p1")
	})
}
