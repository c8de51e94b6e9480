package poolmgr_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func TestRequestsUnderALimitNeverShareAPod(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.function(r.env("a", "go", 1), "f", "")
		r.serve("a")
		var pods atomic.Int32
		var users sync.Map
		var requests sync.WaitGroup
		cache := r.pools.Cache()
		for range 16 {
			requests.Go(func() {
				for range 200 {
					s, ok, err := cache.Take("a", "f", 1)
					if err == nil && !ok {
						name := fmt.Sprint(pods.Add(1))
						s, err = cache.AddAndTake(t.Context(), "a", "f", coldStartAt(name, name))
					}
					_, shared := users.LoadOrStore(s.Address, true)
					if shared || err != nil || s.InUse != 1 {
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

func TestAReleaseEndsNoOtherRequest(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.function(env, "f", "")
		r.serve("a")
		cache := r.pools.Cache()
		inUse := func(want int) {
			t.Helper()
			services, err := cache.List("a")
			assert.NoError(t, err)
			assert.Equal(t, want, services[0].InUse)
		}
		for _, pod := range []string{"p1", "p2"} { // behind one Service
			assert.NoError(t, fixture.ErrOf(cache.AddAndTake(t.Context(), "a", "f", coldStartAt(pod, "service"))))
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

func TestTakeGivesNoPodThatIsUnreadyTerminatingOrRetired(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.function(env, "f", "")
		r.replicaSet(env, "old", 1)
		r.serve("a")
		cache := r.pools.Cache()
		expectTaken := func(want bool, about string) {
			t.Helper()
			_, ok, err := cache.Take("a", "f", 100)
			assert.NoError(t, err)
			assert.Equal(t, want, ok, about)
		}
		r.specialize(env, "f", "p")
		r.pod(env, "p", specialized, "podIP: 192.0.2.1, containerStatuses: [{ready: false}]")
		expectTaken(false, "not ready")
		r.pod(env, "p", specialized, ready)
		expectTaken(true, "ready again")
		r.Apply("Pod", "a", "p",
			fmt.Sprintf("{metadata: {deletionTimestamp: '2000-01-01T00:00:00Z', labels: %s}, status: {%s}}",
				labelsOf(env, specialized), ready))
		expectTaken(false, "terminating")

		for name, meanwhile := range map[string]func(){
			"deleted": func() { r.Delete("Pod", "a", "deleted") },
			"retired": func() { r.replicaSet(env, "old", 0) },
		} {
			create := func(context.Context, *fission.Function) (executor.Endpoint, error) {
				r.pod(env, name, specialized+", hash: old", ready)
				meanwhile()
				return executor.Endpoint{Name: name, Address: name}, nil
			}
			assert.NoError(t, fixture.ErrOf(cache.Add(t.Context(), "a", "f", create)))
			expectTaken(false, name+" during its cold start")
		}
		r.expectCached("a")
	})
}

func TestThePodOfACallerWhoGivesUpIsUsedOrReaped(t *testing.T) {
	for _, isFinished := range []bool{true, false} {
		withRig(t, func(t *testing.T, r *rig) {
			env := r.env("a", "go", 1)
			r.function(env, "f", "")
			r.serve("a")
			ctx, giveUp := context.WithCancel(t.Context())
			create := func(ctx context.Context, _ *fission.Function) (executor.Endpoint, error) {
				r.pod(env, "p", specialized, ready)
				giveUp()
				if isFinished {
					return executor.Endpoint{Name: "p", Address: "p"}, nil
				}
				return executor.Endpoint{}, ctx.Err()
			}
			_, err := r.pools.Cache().AddAndTake(ctx, "a", "f", create)
			assert.Equal(t, true, errors.Is(err, context.Canceled), "the caller's error")
			_, isFree, _ := r.pools.Cache().Take("a", "f", 1)
			assert.Equal(t, isFinished, isFree, "free for the next request")
			r.pools.Cache().Release("p")
			time.Sleep(time.Hour)
			assert.NoError(t, r.pools.ReapIdle(t.Context(), "a"))
			r.host.Expect(t, "delete pod a/p")
		})
	}
}
