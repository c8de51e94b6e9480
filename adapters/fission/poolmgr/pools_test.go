package poolmgr_test

import (
	"context"
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func TestPoolSizeFollowsTheEnvironment(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.serve("a")
		for spec, size := range map[string]string{
			"version: 2, poolsize: 9": "3",
			"version: 3, poolsize: 9": "9",
			"version: 3":              "0",
			"version: 3, poolsize: 9, allowedFunctionsPerContainer: infinite": "1",
			"version: 1, allowedFunctionsPerContainer: infinite":              "1",
		} {
			w.Apply("Environment", "a", "go", "spec: {"+spec+"}")
			w.host.Expect(t, "ensure a/go "+size)
		}
	})
}

func TestFailedCallsAreRetriedInOrderAndHoldUpNoOtherObject(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.env("a", "go", 1)
		w.serve("a")
		w.host.On("delete pool", func(context.Context) error { return errors.New("down") })
		w.Delete("Environment", "a", "go")
		w.env("a", "go", 2)
		w.env("a", "py", 1)
		w.host.Expect(t, "delete pool a/go", "delete pool a/go", "ensure a/py 1")
		fixture.ExpectProblem(t, w.pools, "a", "down")
		w.host.On("delete pool", nil)
		time.Sleep(time.Minute)
		w.host.Expect(t, "delete pool a/go", "ensure a/go 2")
		fixture.ExpectActive(t, w.pools, "a")
	})
}

func TestAMalformedEnvironmentIsReportedAndHarmsNoOther(t *testing.T) {
	for _, size := range []string{"many", "-1"} {
		inWorld(t, func(t *testing.T, w *world) {
			body := "spec: {version: 3, poolsize: " + size + "}"
			w.Apply("Environment", "a", "broken", body)
			w.env("a", "go", 1)
			fixture.Add(t, w.pools, "a")
			w.host.Expect(t, "ensure a/go 1")
			fixture.ExpectProblem(t, w.pools, "a", "broken")
			w.env("a", "broken", 2)
			w.host.Expect(t, "ensure a/broken 2")
			fixture.ExpectActive(t, w.pools, "a")

			w.Apply("Environment", "a", "broken", body)
			w.host.Expect(t)
			w.Delete("Environment", "a", "broken")
			w.host.Expect(t, "delete pool a/broken")
			fixture.ExpectActive(t, w.pools, "a")
		})
	}
}

func TestDeletingAnEnvironmentDeletesOnlyItsActiveSpecializedPods(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env, other := w.env("a", "go", 1), w.env("a", "py", 1)
		w.function(env, "f", "")
		w.function(other, "g", "")
		w.serve("a")
		w.specialize(env, "f", "mine")
		w.specialize(other, "g", "other")
		w.pod(env, "warm", warm, ready)
		w.pod(env, "finished", specialized, "phase: Succeeded")
		w.Delete("Environment", "a", "go")
		w.host.Expect(t, "delete pool a/go", "delete pod a/mine")
		w.expectCached("a", "other")
		w.Delete("Pod", "a", "other")
		w.expectCached("a")
	})
}

func TestAPodThatIsHeardOfAfterItsEnvironmentsDeletionIsDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.pod(env, "late", warm, ready)
		w.serve("a")
		w.Delete("Environment", "a", "go")
		w.pod(w.env("a", "go", 2), "successor", specialized, ready)
		w.pod(env, "late", specialized, ready)
		w.host.Expect(t, "delete pool a/go", "ensure a/go 2", "delete pod a/late")
	})
}

func TestAReplicaSetAtZeroRetiresItsSpecializedPodsOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.replicaSet(env, "old", 1)
		w.replicaSet(env, "new", 1)
		w.pod(env, "p", specialized+", hash: old", ready)
		w.pod(env, "warm", warm+", hash: old", ready)
		w.pod(env, "current", specialized+", hash: new", ready)
		w.Apply("ReplicaSet", "a", "matches-all", "{metadata: {labels: {executorType: poolmgr}}, spec: {replicas: 0, selector: {}}}")
		fixture.Add(t, w.pools, "a")
		w.host.Expect(t, "ensure a/go 1")
		w.replicaSet(env, "old", 0)
		w.replicaSet(env, "old", 0)
		w.host.Expect(t, "delete pod a/p")
		w.pod(env, "late", specialized+", hash: old", ready)
		w.host.Expect(t, "delete pod a/late")
	})
}

func TestAPodsDeletionIsRetriedUntilThePodIsGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.replicaSet(env, "old", 0)
		w.serve("a")
		w.host.On("delete pod", func(context.Context) error { return errors.New("down") })
		w.pod(env, "p", specialized+", hash: old", ready)
		time.Sleep(time.Minute)
		assert.Equal(t, true, len(w.host.Take()) > 1, "retried")
		fixture.ExpectProblem(t, w.pools, "a", "pod p")
		w.Delete("Pod", "a", "p")
		w.pod(env, "p", specialized+", hash: new", ready)
		time.Sleep(time.Minute)
		w.host.Expect(t)
		fixture.ExpectActive(t, w.pools, "a")
	})
}

func TestLookupsSeeOnlyThePoolsOwnReadyPods(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.function(env, "f", "")
		w.serve("a")
		w.pod(env, "w2", warm, ready)
		w.pod(env, "w1", warm, ready)
		w.pod(env, "starting", warm, "podIP: 192.0.2.1, containerStatuses: [{ready: false}]")
		w.pod(w.env("a", "py", 1), "other", warm, ready)
		w.Apply("Pod", "a", "foreign", "metadata: {labels: {executorType: newdeploy}}")
		s := w.specialize(env, "f", "taken")

		pods, err := w.pools.WarmPods("a", "go")
		assert.NoError(t, err)
		var names []string
		for _, pod := range pods {
			names = append(names, pod.Name)
		}
		assert.Equal(t, []string{"w1", "w2"}, names, "warm pods")
		assert.Equal(t, true, apierrors.IsNotFound(fixture.ErrOf(w.pools.Pod("a", "foreign"))), "foreign pod is NotFound")
		assert.Equal(t, true, apierrors.IsNotFound(fixture.ErrOf(w.pools.WarmPods("a", "absent"))), "absent pool is NotFound")
		for endpoint, want := range map[executor.Endpoint]bool{
			{Name: "taken", Address: "192.0.2.1:8888"}:  true,
			{Name: "taken", Address: "192.0.2.1"}:       true,
			{Name: "taken", Address: "192.0.2.10:8888"}: false,
			{Name: "starting", Address: "192.0.2.1"}:    false,
			{Name: "absent", Address: "192.0.2.1"}:      false,
		} {
			s.Endpoint = endpoint
			valid, err := w.pools.IsValid(s)
			assert.NoError(t, err)
			assert.Equal(t, want, valid, endpoint.Name+" at "+endpoint.Address)
		}
	})
}

func TestAHungDeletionOfAPodShowsUntilItReturns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.replicaSet(env, "old", 0)
		w.serve("a")
		finish := make(chan struct{})
		w.host.On("delete pod", fixture.WaitFor(finish))
		w.pod(env, "p", specialized+", hash: old", ready)
		time.Sleep(time.Minute)
		fixture.ExpectProblem(t, w.pools, "a", "pod p: a call to the host has not returned")
		close(finish)
		fixture.ExpectActive(t, w.pools, "a")
	})
}
