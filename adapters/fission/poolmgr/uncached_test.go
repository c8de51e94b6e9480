package poolmgr_test

import (
	"testing"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/internal/assert"
)

func TestAPodThatTheHostDoesNotTrackGoesAfterItsTimeout(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := r.useStockHost()
		env := r.env("a", "go", 1)
		r.function(env, "f", "idletimeout: 30")
		ofF := specialized + ", functionUid: " + string(r.Get("Function", "a", "f").GetUID())
		for _, name := range []string{"adopted", "earlier"} {
			r.pod(env, name, ofF, ready)
		}
		r.pod(env, "warm", warm, ready)
		h.cached.Store("adopted", true)
		fixture.Add(t, r.pools, "a")
		r.pod(env, "given-up", ofF, ready)
		r.expectAfter(29*time.Second, "Pod", "a", "adopted", "earlier", "given-up", "warm")
		r.expectAfter(100*time.Second, "Pod", "a", "adopted", "given-up", "warm") // A cold start may take this long.
		r.expectAfter(time.Hour, "Pod", "a", "adopted", "warm")
		h.cached.Delete("adopted")
		r.expectAfter(time.Hour, "Pod", "a", "warm")
	})
}

func TestAHostThatCannotBeAskedLosesOnlyThePodsOfEarlierRuns(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.pod(env, "earlier", specialized, ready)
		r.serve("a")
		r.pod(env, "own", specialized, ready)
		time.Sleep(time.Hour)
		r.host.Expect(t, "delete pod a/earlier")
	})
}

func TestAPodThatIsSpecializedDuringTheStartIsNotTakenForAnEarlierRuns(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		shared, err := executor.NewShared(r.Fission(), r.settings)
		assert.NoError(t, err)
		r.pools, err = poolmgr.New(shared, r.host, poolmgr.Options{})
		assert.NoError(t, err)
		env := r.env("a", "go", 1)
		r.function(env, "f", "")
		r.pod(env, "earlier", specialized, ready)
		r.pod(env, "own", warm, ready)
		// The start waits for this handler, and requests are served by then.
		coldStart := func(any) { r.pod(env, "own", specialized, ready) }
		assert.NoError(t,
			fission.Handle(r.pools, shared.Functions(), cache.ResourceEventHandlerFuncs{AddFunc: coldStart}))
		fixture.Add(t, r.pools, "a")
		time.Sleep(time.Hour)
		r.host.Expect(t, "ensure a/go 1", "delete pod a/earlier")
	})
}

func TestASpecializedPodThatHasFailedIsRemoved(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.useStockHost()
		env := r.env("a", "go", 1)
		r.pod(env, "earlier", specialized, "phase: Failed")
		r.pod(env, "warm", warm, "phase: Failed")
		r.pod(r.Apply("Environment", "a", "shared", "spec: {allowedFunctionsPerContainer: infinite}"), "infinite",
			specialized, "phase: Failed")
		r.pod(r.env("a", "gone", 1), "orphan", specialized, "phase: Failed")
		r.Delete("Environment", "a", "gone")
		fixture.Add(t, r.pools, "a")
		r.pod(env, "own", specialized, "phase: Failed")
		r.expectAfter(time.Hour, "Pod", "a", "warm")
	})
}
