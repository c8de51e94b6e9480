package poolmgr_test

import (
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
)

func (w *world) reapAfter(d time.Duration, want ...string) {
	w.t.Helper()
	time.Sleep(d)
	assert.NoError(w.t, w.pools.ReapIdle(w.t.Context(), "a"))
	w.host.ExpectInAnyOrder(w.t, want...)
}

func TestIdlePodsGoAfterTheirTimeoutWithoutAnAPIRequest(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.serve("a")
		for name, spec := range map[string]string{"at-once": "idletimeout: 0", "short": "idletimeout: 30", "usual": "", "busy": ""} {
			w.function(env, name, spec)
			w.specialize(env, name, name)
		}
		release, _ := w.pools.Cache().Acquire("busy")
		requests := w.Requests()
		w.reapAfter(4 * time.Second)
		w.reapAfter(time.Second, "delete pod a/at-once")
		w.reapAfter(24 * time.Second)
		w.reapAfter(time.Second, "delete pod a/short")
		w.reapAfter(89 * time.Second)
		w.reapAfter(time.Second, "delete pod a/usual")
		w.expectCached("a", "busy")
		release()
		w.reapAfter(119 * time.Second)
		w.reapAfter(time.Second, "delete pod a/busy")
		assert.Equal(t, requests, w.Requests(), "requests")
	})
}

func TestRetainPodsSparesTheCurrentSpecUntilTheFunctionIsDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.function(env, "f", "retainPods: 5")
		w.serve("a")
		w.specialize(env, "f", "outdated")
		w.function(env, "f", "retainPods: 1")
		w.specialize(env, "f", "older")
		time.Sleep(time.Second)
		w.specialize(env, "f", "newer")
		w.reapAfter(time.Hour, "delete pod a/outdated", "delete pod a/older")
		w.Delete("Function", "a", "f")
		w.reapAfter(0, "delete pod a/newer")
	})
}

// serveInfinite serves the functions f and g from one pod, p.
func (w *world) serveInfinite() {
	env := w.Apply("Environment", "a", "go", "spec: {allowedFunctionsPerContainer: infinite}")
	w.serve("a")
	for _, name := range []string{"f", "g"} {
		w.function(env, name, "")
		w.specialize(env, name, "p")
	}
}

func TestAnInfiniteEnvironmentsPodServesAllItsFunctionsAndIsSpared(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.serveInfinite()
		w.reapAfter(time.Hour)
		w.expectCached("a", "p", "p")
		w.Delete("Pod", "a", "p")
		w.expectCached("a")
	})
}

func TestADeadPodTakesNoRetainedPlace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.function(env, "f", "retainPods: 1")
		w.serve("a")
		w.specialize(env, "f", "healthy")
		time.Sleep(time.Second)
		w.specialize(env, "f", "dead")
		w.pod(env, "dead", specialized, "phase: Failed")
		w.reapAfter(time.Hour, "delete pod a/dead")
		w.expectCached("a", "healthy")
	})
}

func TestAnInfiniteEnvironmentsPodKeepsNoEntryForADeletedFunction(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.serveInfinite()
		release, _ := w.pools.Cache().Acquire("p")
		defer release()
		w.Delete("Function", "a", "f")
		w.reapAfter(time.Hour)
		w.expectCached("a", "p")
	})
}
