package executor_test

import (
	"context"
	"errors"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/container"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/newdeploy"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/internal/assert"
)

type host struct{ fixture.Calls }

func (h *host) EnsurePool(ctx context.Context, p poolmgr.Pool) error {
	return h.Record(ctx, "pool %s", p.Environment.Name)
}

func (h *host) DeletePool(ctx context.Context, p poolmgr.Pool) error {
	return h.Record(ctx, "delete pool %s", p.Environment.Name)
}

func (h *host) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	return h.Record(ctx, "delete pod %s", pod.Name)
}

func (h *host) Deploy(ctx context.Context, w deployer.Workload, _ deployer.Change) error {
	return h.Record(ctx, "deploy %s", w.Function.Name)
}

func (h *host) Undeploy(ctx context.Context, w deployer.Workload) error {
	return h.Record(ctx, "undeploy %s", w.Function.Name)
}

func (h *host) Scale(ctx context.Context, d *appsv1.Deployment, _ int) error {
	return h.Record(ctx, "scale %s", d.Name)
}

type executorType interface {
	executor.ExecutorType
	fixture.Adapter
}

func (r *rig) threeTypes(h *host) []executorType {
	pools, err1 := poolmgr.New(r.shared, h, poolmgr.Options{})
	deployments, err2 := newdeploy.New(r.shared, h, deployer.Options{})
	containers, err3 := container.New(r.shared, h, deployer.Options{})
	assert.NoError(r.t, errors.Join(err1, err2, err3))
	return []executorType{pools, deployments, containers}
}

func (r *rig) function(name, executorType string) {
	r.Apply("Function", "a", name,
		"spec: {environment: {name: go}, InvokeStrategy: {ExecutionStrategy: {ExecutorType: "+executorType+"}}}")
}

// poolmgr has a watch on Deployments besides its two.
const sharedWatches, watchesPerType, poolsWatch = 2, 2, 1

func TestTheThreeTypesShareWatchesOnOneLifecycle(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := &host{}
		types := r.threeTypes(h)
		for _, each := range types {
			assert.NoError(t, executor.Register(t.Context(), r.lc, each))
		}
		r.run(nil)
		r.Apply("Environment", "a", "go", "spec: {}")
		r.function("n", "newdeploy")
		r.function("c", "container")
		for range 2 {
			assert.NoError(t, r.lc.Add(t.Context(), "a"))
			h.ExpectInAnyOrder(t, "pool go", "deploy n", "deploy c")
			assert.Equal(t, sharedWatches+3*watchesPerType+poolsWatch, r.Watches("a"), "watches")
			assert.NoError(t, r.lc.Remove(t.Context(), "a"))
			assert.Equal(t, 0, r.Watches("a"), "watches after removal")
			h.Expect(t, "stopped a: removed", "stopped a: removed", "stopped a: removed")
		}
		assert.ErrorContains(t, types[0].AddNamespace(t.Context(), "a"), "registered on a Lifecycle")
	})
}

func TestATypeThatLeavesDoesNotEndTheOthersWatches(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		h := &host{}
		types := r.threeTypes(h)
		for _, each := range types {
			fixture.Add(t, each, "a")
		}
		h.Expect(t)
		assert.Equal(t, sharedWatches+3*watchesPerType+poolsWatch, r.Watches("a"), "watches")
		fixture.Remove(t, types[0], "a")
		r.Apply("Environment", "a", "go", "spec: {}")
		r.function("n", "newdeploy")
		fixture.Remove(t, types[1], "a")
		r.function("c", "container")
		h.Expect(t, "stopped a: removed", "deploy n", "stopped a: removed", "deploy c")
		assert.Equal(t, sharedWatches+watchesPerType, r.Watches("a"), "watches of one type")

		fixture.Add(t, types[0], "a")
		h.Expect(t, "pool go")
		fixture.Remove(t, types[2], "a")
		fixture.Remove(t, types[0], "a")
		assert.Equal(t, 0, r.Watches("a"), "watches after the last")
	})
}

type forkTypeName string

type forkType struct{ fixture.Calls }

func (*forkType) GetTypeName(context.Context) forkTypeName { return "wasm" }

func (f *forkType) AddNamespace(ctx context.Context, namespace string) error {
	return f.Record(ctx, "add %s", namespace)
}

func (f *forkType) RemoveNamespace(ctx context.Context, namespace string) error {
	return f.Record(ctx, "remove %s", namespace)
}

func TestRegisterRunsAndRetriesAHostsOwnType(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		own := &forkType{}
		assert.NoError(t, r.lc.Register("shared", r.shared))
		assert.NoError(t, executor.Register(t.Context(), r.lc, own, "shared"))
		assert.ErrorContains(t, executor.Register(t.Context(), r.lc, own), "wasm")
		r.run(nil)
		own.On("add", func(context.Context) error {
			own.On("add", func(context.Context) error { return fixture.ErrOf(r.shared.Functions().List("a")) })
			return errors.New("not yet")
		})
		assert.ErrorContains(t, r.lc.Add(t.Context(), "a"), "not yet")
		time.Sleep(time.Minute)
		assert.NoError(t, r.lc.Remove(t.Context(), "a"))
		own.Expect(t, "add a", "remove a", "add a", "remove a")
	})
}

func TestBadArgumentsAreRefused(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		assert.ErrorContains(t, fixture.ErrOf(executor.NewShared(fission.Cluster{}, fission.Settings{})),
			"neither a Client nor a Feed")
		assert.ErrorContains(t,
			fixture.ErrOf(executor.NewShared(r.Fission(), fission.Settings{FunctionNamespace: "No_Good"})), "No_Good")
		assert.ErrorContains(t,
			fixture.ErrOf(executor.NewShared(r.Fission(), fission.Settings{BuilderNamespace: "No_Good"})), "No_Good")
		assert.ErrorContains(t, executor.Register[string](t.Context(), r.lc, nil), "nil")
		assert.ErrorContains(t, executor.Register(t.Context(), nil, &forkType{}), "nil")
		assert.NoError(t, r.lc.Register("cache", executor.NewCache(nil)))
		r.run(nil)
		assert.ErrorContains(t, r.lc.Add(t.Context(), "a"), "no shared watches")
	})
}
