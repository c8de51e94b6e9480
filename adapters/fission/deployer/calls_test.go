package deployer_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/container"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestAnEditOfTheSpecCancelsADeployThatWaitsForItsPods(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.host.On("Create", func(ctx context.Context) error {
			<-ctx.Done()
			assert.Equal(t, true, fission.Interrupted(ctx), "interrupted")
			return ctx.Err()
		})
		w.function("a", "f", "")
		w.host.On("Create", nil)
		w.function("a", "f", "")
		w.host.Expect(t, "Create a/f")
		w.function("a", "f", "package: {functionName: mended}")
		w.host.Expect(t, "Create a/f", "Rollout a/f")
		fixture.ExpectActive(t, w.manager, "a")
	})
}

func TestAHungDeployShowsIsCancelledByDeletionAndHoldsOneWorker(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		var err error
		w.manager, err = w.make(w.shared, w.host, deployer.Options{Workers: 5})
		assert.NoError(t, err)
		w.host.On("Create a/bad", fixture.Hang)
		fixture.Add(t, w.manager, "a")
		for i := range 4 {
			w.function("a", fmt.Sprint("bad", i), "")
		}
		w.host.Take()
		w.function("a", "good", "")
		w.host.Expect(t, "Create a/good")
		time.Sleep(time.Minute)
		fixture.ExpectProblem(t, w.manager, "a", "function bad3: a call to the host has not returned")
		for i := range 4 {
			w.Delete("Function", "a", fmt.Sprint("bad", i))
			w.host.Expect(t, fmt.Sprint("Undeploy a/bad", i))
		}
		fixture.ExpectActive(t, w.manager, "a")
	})
}

type scaleHost struct{ host }

func (h *scaleHost) Deploy(ctx context.Context, w deployer.Workload, change deployer.Change) error {
	return h.Record(ctx, "%v, previous %t, scale %t", change, w.Previous != nil, w.ScaleChanged())
}

func TestARolloutShowsThatTheScaleChangedToo(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		h := &scaleHost{}
		manager, err := w.make(w.shared, h, deployer.Options{})
		assert.NoError(t, err)
		fixture.Add(t, manager, "a")
		w.function("a", "f", "")
		w.function("a", "f", "secrets: [{name: s}]")
		w.Apply("Function", "a", "f", fmt.Sprintf("spec: {environment: {name: env}, InvokeStrategy: {ExecutionStrategy: {ExecutorType: %s, MaxScale: 9}}}", w.name))
		h.Expect(t, "Create, previous false, scale true", "Rollout, previous true, scale false", "Rollout, previous true, scale true")

		// A Deploy that failed may have changed the autoscaler before the edit was taken back.
		h.On("Reconfigure, previous true", func(context.Context) error { return lifecycle.Permanent(errors.New("halfway")) })
		w.function("a", "f", "")
		w.Apply("Function", "a", "f", fmt.Sprintf("spec: {environment: {name: env}, InvokeStrategy: {ExecutionStrategy: {ExecutorType: %s, MaxScale: 9}}}", w.name))
		h.Expect(t, "Reconfigure, previous true, scale true", "Reconfigure, previous false, scale true")
	})
}

func TestAnObjectThatIsDeletedByHandIsDeployedAgain(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		uid := w.function("a", "f", "")
		for _, kind := range []string{"Deployment", "Service"} {
			w.object("Deployment", "a", uid, "spec: {}")
			w.object("Service", "a", uid, "spec: {}")
			w.host.Take()
			w.Delete(kind, "a", "obj")
			w.host.Expect(t, "Create a/f")
		}
		w.Delete("Function", "a", "f")
		w.Delete("Deployment", "a", "obj")
		w.host.Expect(t, "Undeploy a/f")
	})
}

func TestALossDuringADeployIsNotForgotten(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		finish := make(chan struct{})
		w.host.On("Create", fixture.WaitFor(finish))
		fixture.Add(t, w.manager, "a")
		w.object("Service", "a", w.function("a", "f", ""), "spec: {}")
		w.Delete("Service", "a", "obj")
		close(finish)
		w.host.Expect(t, "Create a/f", "Create a/f")
	})
}

func TestAHostThatCleansUpAFailedDeployKeepsItsBackoff(t *testing.T) {
	for failure, want := range map[error]int{errors.New("refused"): 2, lifecycle.Permanent(errors.New("invalid")): 1} {
		withEachPreset(t, func(t *testing.T, w *world) {
			w.host.On("Create", func(context.Context) error { return failure })
			fixture.Add(t, w.manager, "a")
			uid := w.function("a", "f", "")
			for range 10 {
				w.object("Service", "a", uid, "spec: {}")
				w.Delete("Service", "a", "obj")
			}
			time.Sleep(250 * time.Millisecond) // after the first retry, and before the second
			assert.Equal(t, want, len(w.host.Take()), failure.Error())
		})
	}
}

func TestAFunctionThatIsBeingDeletedIsNotDeployedAgain(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.object("Deployment", "a", w.function("a", "f", ""), "spec: {}")
		w.Apply("Function", "a", "f", "{metadata: {deletionTimestamp: '2000-01-01T00:00:00Z'}, "+spec(w.name, "")+"}")
		w.Delete("Deployment", "a", "obj")
		w.host.Expect(t, "Create a/f")
	})
}

func TestARolloutFollowsACreateOnlyIfOneOfAnotherSpecHasFailed(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.host.On("Create", fixture.FailOnce())
		w.function("a", "same", "")
		time.Sleep(time.Minute)
		w.host.Expect(t, "Create a/same", "Create a/same")

		// The Create that fails may have made a Deployment which the watch has yet to show.
		w.host.On("Create", fixture.FailOnce())
		w.function("a", "edited", "")
		w.function("a", "edited", "secrets: [{name: s}]")
		time.Sleep(time.Minute)
		w.host.Expect(t, "Create a/edited", "Create a/edited", "Rollout a/edited")
	})
}

type scopedStock struct{ stock }

func (h *scopedStock) NamespaceStarted(ctx context.Context, scope *lifecycle.Scope[string]) error {
	return h.Record(ctx, "started %s", scope.Key())
}

func TestHostOfPassesTheScopeOnAndItsErrorBack(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		h := &scopedStock{stock{w: w}}
		manager, err := w.make(w.shared, deployer.HostOf(h, h.create, h.update, h.remove), deployer.Options{})
		assert.NoError(t, err)
		w.function("a", "f", "")
		fixture.Add(t, manager, "a")
		h.Expect(t, "started a", "wait")
		h.On("started", fixture.FailOnce())
		assert.ErrorContains(t, manager.AddNamespace(t.Context(), "b"), "refused")
	})
}

// A scaleCounter is a host with idle functions that are all above their MinScale.
type scaleCounter struct {
	fixture.Calls
	deployed, scaled sync.WaitGroup
}

func (h *scaleCounter) Deploy(context.Context, deployer.Workload, deployer.Change) error {
	h.deployed.Done()
	return nil
}

func (h *scaleCounter) Undeploy(context.Context, deployer.Workload) error { return nil }

func (h *scaleCounter) Scale(context.Context, *appsv1.Deployment, int) error {
	h.scaled.Done()
	return nil
}

// idleFunctions returns a function that scales n of them down, and waits for that.
func idleFunctions(t testing.TB, n int) (m *deployer.Manager, reap func()) {
	c, h := fixture.New(t), &scaleCounter{}
	for i := range n {
		fn := c.Store("Function", "a", fmt.Sprint("f", i), spec("container", "idletimeout: 0"))
		c.Store("Deployment", "a", fn.GetName(), fmt.Sprintf("{metadata: {labels: {executorType: container, functionUid: %s}}, spec: {replicas: 3}}", fn.GetUID()))
	}
	c.Store("Function", "other", "f", spec("container", ""))
	h.deployed.Add(n + 1)
	shared, err := executor.NewShared(c.Fission(), fission.Settings{})
	if err == nil {
		m, err = container.New(shared, h, deployer.Options{})
	}
	assert.NoError(t, err)
	fixture.Add(t, m, "a", "other")
	h.deployed.Wait()
	time.Sleep(6 * time.Second) // nothing is idle sooner
	return m, func() {
		h.scaled.Add(n)
		if err := m.ReapIdle(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		h.scaled.Wait()
	}
}

func TestScalingDownCostsTheSameForEachFunction(t *testing.T) {
	fixture.ExpectLinear(t, func(n int, measure func(func())) {
		synctest.Test(t, func(t *testing.T) {
			_, reap := idleFunctions(t, n)
			measure(reap)
		})
	})
}

func BenchmarkReap(b *testing.B) {
	for _, n := range []int{500, 5_000} {
		b.Run(fmt.Sprint("functions=", n), func(b *testing.B) {
			m, reap := idleFunctions(b, n)
			defer fixture.Meanwhile(b, func() {
				if services, err := m.Cache().Get("other", "f"); len(services) != 1 {
					b.Error(services, err)
				}
			})()
			b.ReportAllocs()
			for b.Loop() {
				reap()
				b.StopTimer()
				time.Sleep(20 * time.Millisecond) // for the last calls to be noted, or the next round would skip them
				b.StartTimer()
			}
		})
	}
}
