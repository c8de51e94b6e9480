package deployer_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func TestEachStartAppliesWhatWasMissed(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.useStockHost()
		for _, name := range []string{"same", "edited", "moved", "deleted", "replaced"} {
			r.function("a", name, "")
		}
		fixture.Add(t, r.manager, "a")
		synctest.Wait()
		fixture.Remove(t, r.manager, "a")
		r.function("a", "edited", "secrets: [{name: s}]")
		r.Apply("Function", "a", "moved", spec("poolmgr", ""))
		r.Delete("Function", "a", "deleted")
		r.Delete("Function", "a", "replaced")
		r.function("a", "replaced", "")
		r.expectWorkloads("a", "same@1", "edited@1", "moved@1", "deleted@1", "replaced@1")
		fixture.Add(t, r.manager, "a")
		r.expectWorkloads("a", "same@1", "edited@2", "replaced@1")
		r.services("a", 3) // The namesake keeps its entry.
		fixture.ExpectActive(t, r.manager, "a")
	})
}

func TestARolloutFollowsCreateUnlessTheDeploymentIsProvablyCurrent(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		restart := func(want ...string) {
			t.Helper()
			fixture.Add(t, r.manager, "a")
			r.host.Expect(t, want...)
			fixture.Remove(t, r.manager, "a")
			r.host.Take()
		}
		uid := r.function("a", "f", "")
		deployment := func(labels, image string) {
			version := r.Get("Function", "a", "f").GetResourceVersion()
			r.Apply("Deployment", "a", "obj", fmt.Sprintf(`{metadata: {labels: {executorType: %s, functionUid: %s, %s},
annotations: {functionResourceVersion: %q}}, spec: {template: {spec: {containers: [{image: %s}]}}}}`, r.name, uid, labels, version, image))
		}
		deployment("", "one")
		restart("Create a/f")
		r.function("a", "f", "secrets: [{name: s}]")
		restart("Create a/f", "Rollout a/f")
		deployment("", "one")
		restart("Create a/f")
		if r.name == "newdeploy" {
			r.Apply("Environment", "a", "env", "spec: {runtime: {image: two}}")
			restart("Create a/f", "Rollout a/f")
			deployment("", "two")
			restart("Create a/f")
			deployment("environmentUid: of-a-namesake", "two")
			restart("Create a/f", "Rollout a/f")
		}
	})
}

func TestOnlyWhatIsProvablyTheTenantsOrphanIsRemoved(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		uid := r.function("default", "relabelled", "")
		r.function("default", "malformed", "idletimeout: soon")
		for name, labels := range map[string]string{
			"orphan":     "functionNamespace: default, functionName: gone, functionUid: x",
			"neighbours": "functionNamespace: functions, functionName: gone, functionUid: y",
			"unlabelled": "functionName: gone, functionUid: z",
			"no-uid":     "functionNamespace: default, functionName: gone",
			"malformed":  "functionNamespace: default, functionName: malformed, functionUid: m",
			"unnamed":    "functionNamespace: default, functionUid: m",
			uid:          "functionNamespace: default, functionName: own-label, functionUid: own-label",
		} {
			r.Store("Service", "functions", name,
				fmt.Sprintf("metadata: {labels: {executorType: %s, %s}}", r.name, labels))
		}
		fixture.Add(t, r.manager, "default")
		time.Sleep(time.Hour)
		r.host.ExpectInAnyOrder(t, "Create functions/relabelled", "Undeploy functions/gone")
	})
}

func TestAFunctionThatTheWatchHasYetToShowKeepsItsObjects(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.Lag("Function")
		fixture.Add(t, r.manager, "a")
		r.object("Deployment", "a", r.function("a", "f", ""), "spec: {}")
		time.Sleep(time.Minute)
		r.host.Expect(t)
		r.Delete("Function", "a", "f")
		time.Sleep(time.Minute)
		r.host.Expect(t, "Undeploy a/obj")
	})
}

func TestNothingIsRemovedWhileTheOwnersCannotBeListed(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		r.ForbidKind("a", "Function", true)
		r.object("Deployment", "a", "gone", "spec: {}")
		time.Sleep(time.Minute)
		r.host.Expect(t)
		fixture.ExpectProblem(t, r.manager, "a", "listing their owners")
		r.ForbidKind("a", "Function", false)
		time.Sleep(time.Minute)
		r.host.Expect(t, "Undeploy a/obj")
		fixture.ExpectActive(t, r.manager, "a")
	})
}

func TestAStreamOfOrphansCostsFewLists(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		before := r.Requests()["list"]
		for i := range 50 {
			r.Apply("Service", "a", fmt.Sprint("s", i),
				fmt.Sprintf("metadata: {labels: {executorType: %s, functionUid: gone-%d}}", r.name, i))
		}
		time.Sleep(time.Minute)
		assert.Equal(t, 50, len(r.host.Take()), "removals")
		assert.Equal(t, 2, r.Requests()["list"]-before, "lists")
		assert.Equal(t, 4, r.Watches("a"), "watches")
	})
}

func TestAnUndeployThatWasFailingAtAStopIsMadeAtTheNextStart(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		h := r.useStockHost()
		h.On("remove", func(context.Context) error { return errors.New("down") })
		fixture.Add(t, r.manager, "a")
		r.function("a", "f", "")
		r.Delete("Function", "a", "f")
		fixture.Remove(t, r.manager, "a")
		h.On("remove", nil)
		r.expectWorkloads("a", "f@1")
		fixture.Add(t, r.manager, "a")
		r.expectWorkloads("a")
	})
}

func TestALeftoverThatCannotBeRemovedDoesNotHoldUpItsNamesake(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.Store("Service", "a", "old",
			fmt.Sprintf("metadata: {labels: {executorType: %s, functionName: f, functionUid: gone}}", r.name))
		r.function("a", "f", "")
		r.host.On("Undeploy", func(context.Context) error { return errors.New("forbidden") })
		fixture.Add(t, r.manager, "a")
		r.host.ExpectInAnyOrder(t, "Create a/f", "Undeploy a/f")
		r.function("a", "f", "secrets: [{name: s}]")
		r.host.Expect(t, "Rollout a/f")
		fixture.ExpectProblem(t, r.manager, "a", "forbidden")
	})
}

func TestAServedNeighboursWorkloadStaysWhateverItsLabels(t *testing.T) {
	for tenant, neighbour := range map[string]string{"default": "functions", "functions": "default"} {
		withEachPreset(t, func(t *testing.T, r *rig) {
			// A workload's name ends in the last 17 characters of a UID, and the fixture's UIDs are shorter.
			const uid, tail = "3f2b8c1e-5d47-4a90-b6e3-7c1d9e0f2a58", "b6e3-7c1d9e0f2a58"
			r.Store("Environment", "functions", "env", "spec: {}")
			r.Store("Function", neighbour, "f", "{metadata: {uid: "+uid+"}, "+spec(r.name, "")+"}")
			labels := "metadata: {labels: {executorType: %s, functionNamespace: %s, functionName: %s, functionUid: %s}}"
			r.Store("Deployment", "functions", r.name+"-f-"+neighbour+"-"+tail,
				fmt.Sprintf(labels, r.name, tenant, "f", uid))
			r.Store("Deployment", "functions", "orphan", fmt.Sprintf(labels, r.name, tenant, "gone", "x"))
			fixture.Add(t, r.manager, neighbour, tenant)
			time.Sleep(time.Hour)
			r.host.ExpectInAnyOrder(t, "Create functions/f", "Undeploy functions/gone")
		})
	}
}
