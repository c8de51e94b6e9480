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
	"github.com/tenure/tenure/lifecycle"
)

func never(context.Context) error { return lifecycle.Permanent(errors.New("never")) }

// serveOversized serves the function a/f, with three replicas.
func (w *world) serveOversized() {
	w.object("Deployment", "a", w.function("a", "f", ""), "spec: {replicas: 3}")
	fixture.Add(w.t, w.manager, "a")
	w.host.Take()
}

// coldStart begins an Add for a/f, which lasts until finish gives its result.
func (w *world) coldStart() (finish func(error)) {
	endpoint, result := w.services("a", 1)[0].Endpoint, make(chan error)
	go func() {
		_, _ = w.manager.Cache().Add(w.t.Context(), "a", "f", func(context.Context, *fission.Function) (executor.Endpoint, error) {
			return endpoint, <-result
		})
	}()
	w.host.Take()
	return func(err error) {
		result <- err
		w.host.Take()
	}
}

func TestAFunctionIsNotScaledDownDuringItsColdStart(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.serveOversized()
		finish := w.coldStart()
		w.reapAfter(time.Hour, "a")
		w.host.Expect(t)
		finish(errors.New("no replica came"))
		w.reapAfter(0, "a")
		w.host.Expect(t, "Scale a/obj to 1")
	})
}

func TestAFunctionIsScaledDownWhileItsDeployKeepsFailing(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.serveOversized()
		w.host.On("Rollout", func(context.Context) error { return errors.New("over quota") })
		w.function("a", "f", "secrets: [{name: s}]")
		w.reapAfter(time.Hour, "a")
		calls := slices.DeleteFunc(w.host.Take(), func(call string) bool { return strings.HasPrefix(call, "Rollout") })
		if !slices.Equal(calls, []string{"Scale a/obj to 1"}) {
			t.Errorf("got %q, want one Scale", calls)
		}
		fixture.ExpectProblem(t, w.manager, "a", "over quota")
	})
}

func TestTheReaperRepeatsNoCallThatFailedForGood(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.serveOversized()
		w.host.On("Scale", never)
		w.reapAfter(time.Hour, "a")
		w.host.Expect(t, "Scale a/obj to 1")
		w.reapAfter(time.Hour, "a")
		w.host.Expect(t)

		w.host.On("Scale", nil)
		w.host.On("Rollout", never)
		w.function("a", "f", "secrets: [{name: s}]")
		w.host.Expect(t, "Rollout a/f", "Scale a/obj to 1")
		w.reapAfter(time.Hour, "a")
		w.host.Expect(t, "Scale a/obj to 1")
		fixture.ExpectProblem(t, w.manager, "a", "never")

		w.host.On("Rollout", nil)
		w.function("a", "f", "secrets: [{name: s}]") // any write asks again
		w.host.Expect(t, "Rollout a/f")
		fixture.ExpectActive(t, w.manager, "a")
	})
}

func TestAColdStartThatOutlivesItsFunctionLeavesNoEntry(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		for _, leave := range []func(){
			func() { w.Delete("Function", "a", "f") },
			func() { w.Apply("Function", "a", "f", spec("poolmgr", "")) },
		} {
			w.function("a", "f", "")
			finish := w.coldStart()
			leave()
			finish(nil)
			w.reapAfter(time.Minute, "a")
			w.services("a", 0)
		}
	})
}

func TestASlowColdStartDoesNotHideANewerSpec(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.serveOversized()
		finish := w.coldStart()
		w.function("a", "f", "idletimeout: 10")
		finish(nil)
		if services, err := w.manager.Cache().Get("a", "f"); len(services) != 1 {
			t.Errorf("got %v (%v), want the service", services, err)
		}
	})
}
