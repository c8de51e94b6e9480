package poolmgr_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func TestAPodWhoseContainerRestartsIsEvictedAndDeleted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.function(env, "f", "")
		r.serve("a")
		r.specialize(env, "f", "p")
		r.pod(env, "p", specialized, "podIP: 192.0.2.1, containerStatuses: [{ready: true, restartCount: 1}]")
		r.expectCached("a")
		r.host.Expect(t, "delete pod a/p")
	})
}

func TestOnlyARestartOfTheRuntimeDeletesAPod(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.function(env, "f", "")
		r.serve("a")
		restarted := func(labels string, runtime, fetcher int) {
			r.pod(env, "p", labels+", environmentName: go", fmt.Sprintf(
				"containerStatuses: [{name: go, ready: true, restartCount: %d}, {name: fetcher, ready: true, restartCount: %d}]", runtime, fetcher))
		}
		r.specialize(env, "f", "p")
		restarted(specialized, 0, 1)
		r.host.Expect(t)
		restarted(warm, 0, 1) // as if the relabelling and the restart were one event
		restarted(specialized, 1, 1)
		assert.Equal(t, 1, len(r.host.Take()), "deletions")
	})
}

func TestDeletingAnEnvironmentDeletesOnlyItsActiveSpecializedPods(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env, other := r.env("a", "go", 1), r.env("a", "py", 1)
		r.function(env, "f", "")
		r.function(other, "g", "")
		r.serve("a")
		r.specialize(env, "f", "mine")
		r.specialize(other, "g", "other")
		r.pod(env, "warm", warm, ready)
		r.pod(env, "finished", specialized, "phase: Succeeded")
		r.Delete("Environment", "a", "go")
		r.host.Expect(t, "delete pool a/go", "delete pod a/mine")
		r.expectCached("a", "other")
		r.Delete("Pod", "a", "other")
		r.expectCached("a")
	})
}

func TestAPodThatIsSpecializedAfterItsEnvironmentsDeletionIsDeleted(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.pod(env, "late", warm, ready)
		r.serve("a")
		r.Delete("Environment", "a", "go")
		r.pod(r.env("a", "go", 2), "successor", specialized, ready)
		r.pod(env, "late", specialized, ready)
		r.host.Expect(t, "delete pool a/go", "ensure a/go 2", "delete pod a/late")
	})
}

func TestAReplicaSetAtZeroRetiresItsSpecializedPodsOnce(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.replicaSet(env, "old", 1)
		r.replicaSet(env, "new", 1)
		r.pod(env, "p", specialized+", hash: old", ready)
		r.pod(env, "warm", warm+", hash: old", ready)
		r.pod(env, "current", specialized+", hash: new", ready)
		r.Apply("ReplicaSet", "a", "matches-all",
			"{metadata: {labels: {executorType: poolmgr}}, spec: {replicas: 0, selector: {}}}")
		fixture.Add(t, r.pools, "a")
		r.host.Expect(t, "ensure a/go 1")
		r.replicaSet(env, "old", 0)
		r.replicaSet(env, "old", 0)
		r.host.Expect(t, "delete pod a/p")
		r.pod(env, "late", specialized+", hash: old", ready)
		r.host.Expect(t, "delete pod a/late")
	})
}

func TestAPodsDeletionIsRetriedUntilThePodIsGone(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.replicaSet(env, "old", 0)
		r.serve("a")
		r.host.On("delete pod", func(context.Context) error { return errors.New("down") })
		r.pod(env, "p", specialized+", hash: old", ready)
		time.Sleep(time.Minute)
		assert.Equal(t, true, len(r.host.Take()) > 1, "retried")
		fixture.ExpectProblem(t, r.pools, "a", "pod p")
		r.Delete("Pod", "a", "p")
		r.pod(env, "p", specialized+", hash: new", ready)
		time.Sleep(time.Minute)
		r.host.Expect(t)
		fixture.ExpectActive(t, r.pools, "a")
	})
}

func TestLookupsSeeOnlyThePoolsOwnReadyPods(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.function(env, "f", "")
		r.serve("a")
		r.pod(env, "w2", warm, ready)
		r.pod(env, "w1", warm, ready)
		r.pod(env, "starting", warm, "podIP: 192.0.2.1, containerStatuses: [{ready: false}]")
		r.pod(r.env("a", "py", 1), "other", warm, ready)
		r.Apply("Pod", "a", "foreign", "metadata: {labels: {executorType: newdeploy}}")
		s := r.specialize(env, "f", "taken")

		pods, err := r.pools.WarmPods("a", "go")
		assert.NoError(t, err)
		var names []string
		for _, pod := range pods {
			names = append(names, pod.Name)
		}
		assert.Equal(t, []string{"w1", "w2"}, names, "warm pods")
		assert.Equal(t, true, apierrors.IsNotFound(fixture.ErrOf(r.pools.Pod("a", "foreign"))), "foreign pod is NotFound")
		assert.Equal(t, true, apierrors.IsNotFound(fixture.ErrOf(r.pools.WarmPods("a", "absent"))),
			"absent pool is NotFound")
		for endpoint, want := range map[executor.Endpoint]bool{
			{Name: "taken", Address: "192.0.2.1:8888"}:  true,
			{Name: "taken", Address: "192.0.2.1"}:       true,
			{Name: "taken", Address: "192.0.2.10:8888"}: false,
			{Name: "starting", Address: "192.0.2.1"}:    false,
			{Name: "absent", Address: "192.0.2.1"}:      false,
		} {
			s.Endpoint = endpoint
			valid, err := r.pools.IsValid(s)
			assert.NoError(t, err)
			assert.Equal(t, want, valid, endpoint.Name+" at "+endpoint.Address)
		}
	})
}

func TestAHungDeletionOfAPodShowsUntilItReturns(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		env := r.env("a", "go", 1)
		r.replicaSet(env, "old", 0)
		r.serve("a")
		finish := make(chan struct{})
		r.host.On("delete pod", fixture.WaitFor(finish))
		r.pod(env, "p", specialized+", hash: old", ready)
		time.Sleep(time.Minute)
		fixture.ExpectProblem(t, r.pools, "a", "pod p: a call to the host has not returned")
		close(finish)
		fixture.ExpectActive(t, r.pools, "a")
	})
}
