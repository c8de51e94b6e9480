package poolmgr_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func (r *rig) reapAfter(d time.Duration, want ...string) {
	r.t.Helper()
	time.Sleep(d)
	assert.NoError(r.t, r.pools.ReapIdle(r.t.Context(), "a"))
	r.host.ExpectInAnyOrder(r.t, want...)
}

func TestIdlePodsGoAfterTheirTimeoutWithoutAnAPIRequest(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.serve("a")
		for name, spec := range map[string]string{
			"at-once": "idletimeout: 0", "short": "idletimeout: 30", "usual": "", "busy": "",
		} {
			r.function(env, name, spec)
			r.specialize(env, name, name)
		}
		release, _ := r.pools.Cache().Acquire("busy")
		requests := r.Requests()
		r.reapAfter(4 * time.Second)
		r.reapAfter(time.Second, "delete pod a/at-once")
		r.reapAfter(24 * time.Second)
		r.reapAfter(time.Second, "delete pod a/short")
		r.reapAfter(89 * time.Second)
		r.reapAfter(time.Second, "delete pod a/usual")
		r.expectCached("a", "busy")
		release()
		r.reapAfter(119 * time.Second)
		r.reapAfter(time.Second, "delete pod a/busy")
		assert.Equal(t, requests, r.Requests(), "requests")
	})
}

func TestRetainPodsKeepsTheCurrentSpecsPodsUntilTheFunctionIsDeleted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.function(env, "f", "retainPods: 5")
		r.serve("a")
		r.specialize(env, "f", "outdated")
		r.function(env, "f", "retainPods: 1")
		r.specialize(env, "f", "older")
		time.Sleep(time.Second)
		r.specialize(env, "f", "newer")
		r.reapAfter(time.Hour, "delete pod a/outdated", "delete pod a/older")
		r.Delete("Function", "a", "f")
		r.reapAfter(0, "delete pod a/newer")
	})
}

// serveInfinite serves the functions f and g from one pod, p.
func (r *rig) serveInfinite() {
	env := r.Apply("Environment", "a", "go", "spec: {allowedFunctionsPerContainer: infinite}")
	r.serve("a")
	for _, name := range []string{"f", "g"} {
		r.function(env, name, "")
		r.specialize(env, name, "p")
	}
}

func TestAnInfiniteEnvironmentsPodServesAllItsFunctionsAndIsNotReaped(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.serveInfinite()
		r.reapAfter(time.Hour)
		r.expectCached("a", "p", "p")
		r.Delete("Pod", "a", "p")
		r.expectCached("a")
	})
}

func TestADeadPodTakesNoRetainedPlace(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.function(env, "f", "retainPods: 1")
		r.serve("a")
		r.specialize(env, "f", "healthy")
		time.Sleep(time.Second)
		r.specialize(env, "f", "dead")
		r.pod(env, "dead", specialized, "phase: Failed")
		r.reapAfter(time.Hour, "delete pod a/dead")
		r.expectCached("a", "healthy")
	})
}

func TestAnInfiniteEnvironmentsPodKeepsNoEntryForADeletedFunction(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.serveInfinite()
		release, _ := r.pools.Cache().Acquire("p")
		defer release()
		r.Delete("Function", "a", "f")
		r.reapAfter(time.Hour)
		r.expectCached("a", "p")
	})
}

func TestReapingPodsCostsTheSameForEach(t *testing.T) {
	fixture.ExpectLinear(t, func(n int, measure func(func())) {
		withRig(t, func(t *testing.T, r *rig) {
			env := r.env("a", "go", 1)
			r.function(env, "f", "")
			r.serve("a")
			for i := range n {
				r.specialize(env, "f", fmt.Sprint("p", i))
			}
			time.Sleep(time.Hour)
			measure(func() {
				assert.NoError(t, r.pools.ReapIdle(t.Context(), "a"))
				synctest.Wait()
			})
			assert.Equal(t, n, len(r.host.Take()), "deletions")
		})
	})
}
