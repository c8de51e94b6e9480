package deployer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestAnEditOfTheSpecCancelsADeployThatWaitsForItsPods(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		r.host.On("Create", func(ctx context.Context) error {
			<-ctx.Done()
			assert.Equal(t, true, fission.Interrupted(ctx), "interrupted")
			return ctx.Err()
		})
		r.function("a", "f", "")
		r.host.On("Create", nil)
		r.function("a", "f", "")
		r.host.Expect(t, "Create a/f")
		r.function("a", "f", "package: {functionName: mended}")
		r.host.Expect(t, "Create a/f", "Rollout a/f")
		fixture.ExpectActive(t, r.manager, "a")
	})
}

func TestAHungDeployShowsIsCancelledByDeletionAndHoldsOneWorker(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		var err error
		r.manager, err = r.make(r.shared, r.host, deployer.Options{Workers: 5})
		assert.NoError(t, err)
		r.host.On("Create a/bad", fixture.Hang)
		fixture.Add(t, r.manager, "a")
		for i := range 4 {
			r.function("a", fmt.Sprint("bad", i), "")
		}
		r.host.Take()
		r.function("a", "good", "")
		r.host.Expect(t, "Create a/good")
		time.Sleep(time.Minute)
		fixture.ExpectProblem(t, r.manager, "a", "function bad3: a call to the host has not returned")
		for i := range 4 {
			r.Delete("Function", "a", fmt.Sprint("bad", i))
			r.host.Expect(t, fmt.Sprint("Undeploy a/bad", i))
		}
		fixture.ExpectActive(t, r.manager, "a")
	})
}

type scaleHost struct{ host }

func (h *scaleHost) Deploy(ctx context.Context, w deployer.Workload, change deployer.Change) error {
	return h.Record(ctx, "%v, previous %t, scale %t", change, w.Previous != nil, w.ScaleChanged())
}

func TestARolloutShowsThatTheScaleChangedToo(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		rescaled := strings.Replace(spec(r.name, ""), "MinScale: 1", "MaxScale: 9", 1)
		h := &scaleHost{}
		manager, err := r.make(r.shared, h, deployer.Options{})
		assert.NoError(t, err)
		fixture.Add(t, manager, "a")
		r.function("a", "f", "")
		r.function("a", "f", "secrets: [{name: s}]")
		r.Apply("Function", "a", "f", rescaled)
		h.Expect(t, "Create, previous false, scale true", "Rollout, previous true, scale false",
			"Rollout, previous true, scale true")

		// A Deploy that failed may have changed the autoscaler before the edit was taken back.
		h.On("Reconfigure, previous true", func(context.Context) error {
			return lifecycle.Permanent(errors.New("halfway"))
		})
		r.function("a", "f", "")
		r.Apply("Function", "a", "f", rescaled)
		h.Expect(t, "Reconfigure, previous true, scale true", "Reconfigure, previous false, scale true")
	})
}

func TestAnObjectThatIsDeletedByHandIsDeployedAgain(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		uid := r.function("a", "f", "")
		for _, kind := range []string{"Deployment", "Service"} {
			r.object("Deployment", "a", uid, "spec: {}")
			r.object("Service", "a", uid, "spec: {}")
			r.host.Take()
			r.Delete(kind, "a", "obj")
			r.host.Expect(t, "Create a/f")
		}
		r.Delete("Function", "a", "f")
		r.Delete("Deployment", "a", "obj")
		r.host.Expect(t, "Undeploy a/f")
	})
}

func TestALossDuringADeployIsNotForgotten(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		finish := make(chan struct{})
		r.host.On("Create", fixture.WaitFor(finish))
		fixture.Add(t, r.manager, "a")
		r.object("Service", "a", r.function("a", "f", ""), "spec: {}")
		r.Delete("Service", "a", "obj")
		close(finish)
		r.host.Expect(t, "Create a/f", "Create a/f")
	})
}

func TestAHostThatCleansUpAFailedDeployKeepsItsBackoff(t *testing.T) {
	for failure, want := range map[error]int{errors.New("refused"): 2, lifecycle.Permanent(errors.New("invalid")): 1} {
		withEachPreset(t, func(t *testing.T, r *rig) {
			r.host.On("Create", func(context.Context) error { return failure })
			fixture.Add(t, r.manager, "a")
			uid := r.function("a", "f", "")
			for range 10 {
				r.object("Service", "a", uid, "spec: {}")
				r.Delete("Service", "a", "obj")
			}
			time.Sleep(250 * time.Millisecond) // after the first retry, and before the second
			assert.Equal(t, want, len(r.host.Take()), failure.Error())
		})
	}
}

func TestAFunctionThatIsBeingDeletedIsNotDeployedAgain(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		r.object("Deployment", "a", r.function("a", "f", ""), "spec: {}")
		r.Apply("Function", "a", "f", "{metadata: {deletionTimestamp: '2000-01-01T00:00:00Z'}, "+spec(r.name, "")+"}")
		r.Delete("Deployment", "a", "obj")
		r.host.Expect(t, "Create a/f")
	})
}

func TestARolloutFollowsACreateOnlyIfOneOfAnotherSpecHasFailed(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		r.host.On("Create", fixture.FailOnce())
		r.function("a", "same", "")
		time.Sleep(time.Minute)
		r.host.Expect(t, "Create a/same", "Create a/same")

		// The Create that fails may have made a Deployment which the watch has yet to show.
		r.host.On("Create", fixture.FailOnce())
		r.function("a", "edited", "")
		r.function("a", "edited", "secrets: [{name: s}]")
		time.Sleep(time.Minute)
		r.host.Expect(t, "Create a/edited", "Create a/edited", "Rollout a/edited")
	})
}

type scopedStockHost struct{ stockHost }

func (h *scopedStockHost) NamespaceStarted(ctx context.Context, scope *lifecycle.Scope[string]) error {
	return h.Record(ctx, "started %s", scope.Key())
}

func TestHostOfPassesTheScopeOnAndItsErrorBack(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		h := &scopedStockHost{stockHost{rig: r}}
		manager, err := r.make(r.shared, deployer.HostOf(h, h.create, h.update, h.remove), deployer.Options{})
		assert.NoError(t, err)
		r.function("a", "f", "")
		fixture.Add(t, manager, "a")
		h.Expect(t, "started a", "wait")
		h.On("started", fixture.FailOnce())
		assert.ErrorContains(t, manager.AddNamespace(t.Context(), "b"), "refused")
	})
}

func TestAStopDuringTheWaitForPodsDeletesNothing(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		h := r.useStockHost()
		h.On("wait", fixture.Hang)
		fixture.Add(t, r.manager, "a")
		r.function("a", "f", "")
		fixture.Remove(t, r.manager, "a")
		r.expectWorkloads("a", "f@1")
	})
}

func TestALossAfterAPermanentFailureIsDeployedAgain(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		h := r.useStockHost()
		fixture.Add(t, r.manager, "a")
		r.function("a", "f", "")
		h.On("update", func(context.Context) error { return lifecycle.Permanent(errors.New("invalid")) })
		for _, secret := range []string{"s", "t"} {
			r.function("a", "f", "secrets: [{name: "+secret+"}]")
		}
		r.expectWorkloads("a", "f@1")
		r.Delete("Deployment", "a", r.Names("Deployment", "a")[0])
		r.expectWorkloads("a", "f@3")
		fixture.ExpectActive(t, r.manager, "a")
	})
}

func TestAHostThatCleansUpAPermanentFailureIsCalledOnlyOnceMore(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		h := r.useStockHost()
		h.On("wait", func(context.Context) error { return lifecycle.Permanent(errors.New("invalid")) })
		fixture.Add(t, r.manager, "a")
		r.function("a", "f", "")
		time.Sleep(time.Hour)
		assert.Equal(t, 2, strings.Count(fmt.Sprint(h.Take()), "wait"), "calls")
	})
}

func TestADeploymentIsReplacedOnlyIfItsSelectorAloneIsRefused(t *testing.T) {
	badImage := field.Required(field.NewPath("spec", "template"), "")
	for want, refusal := range map[string]error{
		"f@2": fixture.SelectorRefusal("f"), "f@1": fixture.SelectorRefusal("f", badImage),
	} {
		withEachPreset(t, func(t *testing.T, r *rig) {
			h := r.useStockHost()
			fixture.Add(t, r.manager, "a")
			r.function("a", "f", "")
			h.On("update", func(context.Context) error { return refusal })
			r.function("a", "f", "secrets: [{name: s}]")
			r.expectWorkloads("a", want)
		})
	}
}

func TestADeploymentIsReplacedEvenIfItsRefusalAndTheOneBeforeArePermanent(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		h := r.useStockHost()
		fixture.Add(t, r.manager, "a")
		r.function("a", "f", "")
		h.On("update", func(context.Context) error { return lifecycle.Permanent(errors.New("invalid")) })
		r.function("a", "f", "secrets: [{name: bad}]")
		r.expectWorkloads("a", "f@1")
		h.On("update", func(context.Context) error { return lifecycle.Permanent(fixture.SelectorRefusal("f")) })
		r.function("a", "f", "secrets: [{name: good}]")
		r.expectWorkloads("a", "f@3")
		fixture.ExpectActive(t, r.manager, "a")
	})
}

func TestFailedCallsAreRetriedAndKeepTheirOrder(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		r.host.On("Create a/f", fixture.FailOnce())
		r.function("a", "f", "")
		fixture.ExpectProblem(t, r.manager, "a", "function f: refused")
		r.services("a", 0)
		time.Sleep(time.Minute)
		r.host.Expect(t, "Create a/f", "Create a/f")

		gate, fail := make(chan struct{}), fixture.FailOnce()
		r.host.On("Undeploy", func(ctx context.Context) error { <-gate; return fail(ctx) })
		r.Delete("Function", "a", "f")
		r.function("a", "f", "")
		r.function("a", "g", "")
		r.host.Expect(t, "Undeploy a/f", "Create a/g")
		close(gate)
		time.Sleep(time.Minute)
		r.host.Expect(t, "Undeploy a/f", "Create a/f")
		fixture.ExpectActive(t, r.manager, "a")
	})
}

func TestAFailedRolloutIsMadeGoodWhenTheSpecGoesBack(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		r.function("a", "f", "")
		r.host.On("Rollout", fixture.FailOnce())
		r.function("a", "f", "secrets: [{name: s}]")
		r.function("a", "f", "")
		time.Sleep(time.Minute)
		r.host.Expect(t, "Create a/f", "Rollout a/f", "Rollout a/f")
	})
}

func TestAnUndeployThatFailsPermanentlyIsReportedAndBlocksNoSuccessor(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		r.function("a", "f", "")
		gate := make(chan struct{})
		r.host.On("Reconfigure", fixture.WaitFor(gate))
		r.host.On("Undeploy", func(context.Context) error { return lifecycle.Permanent(errors.New("never")) })
		r.function("a", "f", "retainPods: 1")
		r.Delete("Function", "a", "f")
		r.function("a", "f", "")
		close(gate)
		time.Sleep(time.Minute)
		r.host.Expect(t, "Create a/f", "Reconfigure a/f", "Undeploy a/f", "Create a/f")
		fixture.ExpectProblem(t, r.manager, "a", "never")
	})
}

func TestRemovalCancelsADeployAndWaitsForIt(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		r.host.On("Create", func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return r.host.Record(ctx, "cancelled")
		})
		r.function("a", "f", "")
		fixture.Remove(t, r.manager, "a")
		r.host.Expect(t, "Create a/f", "cancelled", "stopped a: removed")
	})
}
