package poolmgr_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func TestEachColdStartClaimsAPodOfItsOwnOrWaits(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 2)
		r.serve("a")
		r.pod(env, "p1", warm, ready)
		r.pod(env, "p2", warm, ready)
		var claims fixture.Calls
		var backs sync.Map
		for range 5 {
			go func() {
				pod, giveBack, err := r.pools.ClaimWarmPod(t.Context(), "a", "go")
				if err != nil {
					_ = claims.Record(t.Context(), "%v", err)
					return
				}
				backs.Store(pod.Name, giveBack)
				_ = claims.Record(t.Context(), "%s", pod.Name)
			}()
		}
		claims.ExpectInAnyOrder(t, "p1", "p2")
		r.pod(env, "p1", specialized, ready)
		r.pod(env, "p3", warm, ready)
		claims.Expect(t, "p3")
		giveBack, _ := backs.Load("p2")
		giveBack.(func())()
		claims.Expect(t, "p2")
		fixture.Remove(t, r.pools, "a")
		claims.Expect(t, "removed")
	})
}

func TestAClaimExpiresOnlyAfterItsCallerHasGone(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.pod(r.env("a", "go", 1), "p", warm, ready)
		r.serve("a")
		claim := func(timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, _, err := r.pools.ClaimWarmPod(ctx, "a", "go")
			return err
		}
		ctx, giveUp := context.WithCancel(t.Context())
		_, giveBack, err := r.pools.ClaimWarmPod(ctx, "a", "go")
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
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.serve("a")
		const callers = 20
		var claims fixture.Calls
		for i := range callers {
			go func() {
				if pod, _, err := r.pools.ClaimWarmPod(t.Context(), "a", "go"); err == nil {
					_ = claims.Record(t.Context(), "caller %d has %s", i, pod.Name)
				}
			}()
			synctest.Wait()
		}
		for i := range callers {
			r.pod(env, fmt.Sprint("p", i), warm, ready)
			claims.Expect(t, fmt.Sprintf("caller %d has p%[1]d", i))
		}
	})
}

func TestARetiredPodIsNotClaimedUntilItsReplicaSetIsInUseAgain(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.replicaSet(env, "old", 0)
		r.replicaSet(env, "new", 1)
		r.pod(env, "p1", warm+", hash: old", ready)
		r.pod(env, "p2", warm+", hash: new", ready)
		r.serve("a")
		var claims fixture.Calls
		for range 2 {
			go func() {
				if pod, _, err := r.pools.ClaimWarmPod(t.Context(), "a", "go"); err == nil {
					_ = claims.Record(t.Context(), "%s", pod.Name)
				}
			}()
		}
		claims.Expect(t, "p2")
		r.replicaSet(env, "old", 1)
		claims.Expect(t, "p1")
	})
}
