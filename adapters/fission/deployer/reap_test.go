package deployer_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func never(context.Context) error { return lifecycle.Permanent(errors.New("never")) }

// serveOversized serves the function a/f, with three replicas.
func (r *rig) serveOversized() {
	r.object("Deployment", "a", r.function("a", "f", ""), "spec: {replicas: 3}")
	fixture.Add(r.t, r.manager, "a")
	r.host.Take()
}

// coldStart begins an Add for a/f, which lasts until finish gives its result.
func (r *rig) coldStart() (finish func(error)) {
	endpoint := r.services("a", 1)[0].Endpoint
	result := make(chan error)
	create := func(context.Context, *fission.Function) (executor.Endpoint, error) { return endpoint, <-result }
	go func() { _, _ = r.manager.Cache().Add(r.t.Context(), "a", "f", create) }()
	r.host.Take()
	return func(err error) {
		result <- err
		r.host.Take()
	}
}

func TestAFunctionIsNotScaledDownDuringItsColdStart(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.serveOversized()
		finish := r.coldStart()
		r.reapAfter(time.Hour, "a")
		r.host.Expect(t)
		finish(errors.New("no replica came"))
		r.reapAfter(0, "a")
		r.host.Expect(t, "Scale a/obj to 1")
	})
}

func TestAFunctionIsScaledDownWhileItsDeployKeepsFailing(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.serveOversized()
		r.host.On("Rollout", func(context.Context) error { return errors.New("over quota") })
		r.function("a", "f", "secrets: [{name: s}]")
		r.reapAfter(time.Hour, "a")
		calls := slices.DeleteFunc(r.host.Take(), func(call string) bool { return strings.HasPrefix(call, "Rollout") })
		if !slices.Equal(calls, []string{"Scale a/obj to 1"}) {
			t.Errorf("got %q, want one Scale", calls)
		}
		fixture.ExpectProblem(t, r.manager, "a", "over quota")
	})
}

func TestTheReaperRepeatsNoCallThatFailedPermanently(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.serveOversized()
		r.host.On("Scale", never)
		r.reapAfter(time.Hour, "a")
		r.host.Expect(t, "Scale a/obj to 1")
		r.reapAfter(time.Hour, "a")
		r.host.Expect(t)

		r.host.On("Scale", nil)
		r.host.On("Rollout", never)
		r.function("a", "f", "secrets: [{name: s}]")
		r.host.Expect(t, "Rollout a/f", "Scale a/obj to 1")
		r.reapAfter(time.Hour, "a")
		r.host.Expect(t, "Scale a/obj to 1")
		fixture.ExpectProblem(t, r.manager, "a", "never")

		r.host.On("Rollout", nil)
		r.function("a", "f", "secrets: [{name: s}]") // any write asks again
		r.host.Expect(t, "Rollout a/f")
		fixture.ExpectActive(t, r.manager, "a")
	})
}

func TestAColdStartThatOutlivesItsFunctionLeavesNoEntry(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.manager, "a")
		for _, leave := range []func(){
			func() { r.Delete("Function", "a", "f") },
			func() { r.Apply("Function", "a", "f", spec("poolmgr", "")) },
		} {
			r.function("a", "f", "")
			finish := r.coldStart()
			leave()
			finish(nil)
			r.reapAfter(time.Minute, "a")
			r.services("a", 0)
		}
	})
}

func TestASlowColdStartDoesNotHideANewerSpec(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.serveOversized()
		finish := r.coldStart()
		r.function("a", "f", "idletimeout: 10")
		finish(nil)
		if services, err := r.manager.Cache().Get("a", "f"); len(services) != 1 {
			t.Errorf("got %v (%v), want the service", services, err)
		}
	})
}

func TestTheCacheIsFilledOnlyWhenItIsAskedFor(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		r.useStockHost()
		fixture.Add(t, r.manager, "a")
		r.function("a", "f", "")
		deployedAt := time.Now()
		time.Sleep(time.Hour)
		assert.Equal(t, false, r.manager.HasCached("a"), "an entry before Cache")
		assert.Equal(t, deployedAt, r.services("a", 1)[0].LastUsed)
		assert.ErrorContains(t, r.manager.ReapIdle(t.Context(), "a"), "Scaler")
	})
}

func TestIdleFunctionsAreScaledDownToMinScale(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		uid := r.function("a", "f", "")
		r.object("Deployment", "a", uid, "spec: {replicas: 3}")
		fixture.Add(t, r.manager, "a")
		r.host.Take()
		r.reapAfter(r.idle-time.Second, "a")
		r.host.Expect(t)
		r.host.On("Scale", fixture.FailOnce())
		r.reapAfter(time.Second, "a")
		r.host.Expect(t, "Scale a/obj to 1")
		time.Sleep(time.Second)
		r.host.Expect(t, "Scale a/obj to 1")

		release, _ := r.manager.Cache().Acquire(r.services("a", 1)[0].Address)
		r.reapAfter(time.Hour, "a")
		r.host.Expect(t)
		release()

		r.function("a", "f", "idletimeout: 10")
		r.reapAfter(10*time.Second, "a")
		r.host.Expect(t, "Reconfigure a/f", "Scale a/obj to 1")
		r.object("Deployment", "a", uid, "spec: {replicas: 1}")
		r.reapAfter(time.Hour, "a")
		r.host.Expect(t)
	})
}
