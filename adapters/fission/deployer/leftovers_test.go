package deployer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// A stock host has Fission's steps. Its create leaves a Deployment that exists as it is, waits
// for pods in the hook "wait", and deletes its objects if that fails.
type stock struct {
	fixture.Calls
	w *world
}

func (w *world) useStockHost() *stock {
	h := &stock{w: w}
	var err error
	w.manager, err = w.make(w.shared, deployer.HostOf(h, h.create, h.update, h.remove), deployer.Options{})
	assert.NoError(w.t, err)
	return h
}

func (h *stock) placeOf(fn *unstructured.Unstructured) (namespace, name string) {
	return h.w.shared.Settings().FunctionNamespaceOf(fn.GetNamespace()), fmt.Sprintf("%s-%s-%s-%s", h.w.name, fn.GetName(), fn.GetNamespace(), fn.GetUID())
}

func (h *stock) write(kind string, fn *unstructured.Unstructured) {
	namespace, name := h.placeOf(fn)
	h.w.Store(kind, namespace, name, fmt.Sprintf(
		"metadata: {labels: {executorType: %s, functionName: %s, functionNamespace: %s, functionUid: %s}, annotations: {generation: '%d'}}",
		h.w.name, fn.GetName(), fn.GetNamespace(), fn.GetUID(), fn.GetGeneration()))
}

func (h *stock) create(ctx context.Context, fn *unstructured.Unstructured) (address string, err error) {
	namespace, name := h.placeOf(fn)
	for _, kind := range []string{"Service", "Deployment"} {
		if h.w.Get(kind, namespace, name) == nil {
			h.write(kind, fn)
		}
	}
	err = h.Record(ctx, "wait")
	if err != nil && !fission.Interrupted(ctx) {
		err = errors.Join(err, h.remove(ctx, namespace, name))
	}
	return name, err
}

func (h *stock) update(ctx context.Context, fn *unstructured.Unstructured) error {
	namespace, name := h.placeOf(fn)
	if h.w.Get("Deployment", namespace, name) == nil {
		return apierrors.NewNotFound(schema.GroupResource{Resource: "deployments"}, name)
	}
	if err := h.Record(ctx, "update"); err != nil {
		return err
	}
	h.write("Deployment", fn)
	return nil
}

func (h *stock) remove(ctx context.Context, namespace, name string) error {
	if err := h.Record(ctx, "remove"); err != nil {
		return err
	}
	h.w.Erase("Service", namespace, name)
	h.w.Erase("Deployment", namespace, name)
	return nil
}

// expectWorkloads takes "function@generation" for each Deployment, and wants as many Services.
func (w *world) expectWorkloads(namespace string, want ...string) {
	w.t.Helper()
	time.Sleep(time.Minute)
	var got []string
	for _, name := range w.Names("Deployment", namespace) {
		d := w.Get("Deployment", namespace, name)
		got = append(got, d.GetLabels()["functionName"]+"@"+d.GetAnnotations()["generation"])
	}
	assert.SameItems(w.t, want, got)
	assert.Equal(w.t, len(want), len(w.Names("Service", namespace)), "Services")
}

func TestEachStartAppliesWhatWasMissed(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.useStockHost()
		for _, name := range []string{"same", "edited", "moved", "deleted", "replaced"} {
			w.function("a", name, "")
		}
		fixture.Add(t, w.manager, "a")
		synctest.Wait()
		fixture.Remove(t, w.manager, "a")
		w.function("a", "edited", "secrets: [{name: s}]")
		w.Apply("Function", "a", "moved", spec("poolmgr", ""))
		w.Delete("Function", "a", "deleted")
		w.Delete("Function", "a", "replaced")
		w.function("a", "replaced", "")
		w.expectWorkloads("a", "same@1", "edited@1", "moved@1", "deleted@1", "replaced@1")
		fixture.Add(t, w.manager, "a")
		w.expectWorkloads("a", "same@1", "edited@2", "replaced@1")
		w.services("a", 3) // The namesake keeps its entry.
		fixture.ExpectActive(t, w.manager, "a")
	})
}

func TestARolloutFollowsCreateUnlessTheDeploymentIsProvablyCurrent(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		restart := func(want ...string) {
			t.Helper()
			fixture.Add(t, w.manager, "a")
			w.host.Expect(t, want...)
			fixture.Remove(t, w.manager, "a")
			w.host.Take()
		}
		uid := w.function("a", "f", "")
		deployment := func(labels, image string) {
			version := w.Get("Function", "a", "f").GetResourceVersion()
			w.Apply("Deployment", "a", "obj", fmt.Sprintf(`{metadata: {labels: {executorType: %s, functionUid: %s, %s},
annotations: {functionResourceVersion: %q}}, spec: {template: {spec: {containers: [{image: %s}]}}}}`, w.name, uid, labels, version, image))
		}
		deployment("", "one")
		restart("Create a/f")
		w.function("a", "f", "secrets: [{name: s}]")
		restart("Create a/f", "Rollout a/f")
		deployment("", "one")
		restart("Create a/f")
		if w.name == "newdeploy" {
			w.Apply("Environment", "a", "env", "spec: {runtime: {image: two}}")
			restart("Create a/f", "Rollout a/f")
			deployment("", "two")
			restart("Create a/f")
			deployment("environmentUid: of-a-namesake", "two")
			restart("Create a/f", "Rollout a/f")
		}
	})
}

func TestOnlyWhatIsProvablyTheTenantsOrphanIsRemoved(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		uid := w.function("default", "relabelled", "")
		w.function("default", "malformed", "idletimeout: soon")
		for name, labels := range map[string]string{
			"orphan":     "functionNamespace: default, functionName: gone, functionUid: x",
			"neighbours": "functionNamespace: functions, functionName: gone, functionUid: y",
			"unlabelled": "functionName: gone, functionUid: z",
			"no-uid":     "functionNamespace: default, functionName: gone",
			"malformed":  "functionNamespace: default, functionName: malformed, functionUid: m",
			"unnamed":    "functionNamespace: default, functionUid: m",
			uid:          "functionNamespace: default, functionName: own-label, functionUid: own-label",
		} {
			w.Store("Service", "functions", name, fmt.Sprintf("metadata: {labels: {executorType: %s, %s}}", w.name, labels))
		}
		fixture.Add(t, w.manager, "default")
		time.Sleep(time.Hour)
		w.host.ExpectInAnyOrder(t, "Create functions/relabelled", "Undeploy functions/gone")
	})
}

func TestAFunctionThatTheWatchHasYetToShowKeepsItsObjects(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.Lag("Function")
		fixture.Add(t, w.manager, "a")
		w.object("Deployment", "a", w.function("a", "f", ""), "spec: {}")
		time.Sleep(time.Minute)
		w.host.Expect(t)
		w.Delete("Function", "a", "f")
		time.Sleep(time.Minute)
		w.host.Expect(t, "Undeploy a/obj")
	})
}

func TestNothingIsRemovedWhileTheOwnersCannotBeListed(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		w.ForbidKind("a", "Function", true)
		w.object("Deployment", "a", "gone", "spec: {}")
		time.Sleep(time.Minute)
		w.host.Expect(t)
		fixture.ExpectProblem(t, w.manager, "a", "listing their owners")
		w.ForbidKind("a", "Function", false)
		time.Sleep(time.Minute)
		w.host.Expect(t, "Undeploy a/obj")
		fixture.ExpectActive(t, w.manager, "a")
	})
}

func TestAStreamOfOrphansCostsFewLists(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.manager, "a")
		before := w.Requests()["list"]
		for i := range 50 {
			w.Apply("Service", "a", fmt.Sprint("s", i), fmt.Sprintf("metadata: {labels: {executorType: %s, functionUid: gone-%d}}", w.name, i))
		}
		time.Sleep(time.Minute)
		assert.Equal(t, 50, len(w.host.Take()), "removals")
		assert.Equal(t, 2, w.Requests()["list"]-before, "lists")
		assert.Equal(t, 4, w.Watches("a"), "watches")
	})
}

func TestAStopDuringTheWaitForPodsDeletesNothing(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		h := w.useStockHost()
		h.On("wait", fixture.Hang)
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		fixture.Remove(t, w.manager, "a")
		w.expectWorkloads("a", "f@1")
	})
}

func TestAnUndeployThatWasFailingAtAStopIsMadeAtTheNextStart(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		h := w.useStockHost()
		h.On("remove", func(context.Context) error { return errors.New("down") })
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		w.Delete("Function", "a", "f")
		fixture.Remove(t, w.manager, "a")
		h.On("remove", nil)
		w.expectWorkloads("a", "f@1")
		fixture.Add(t, w.manager, "a")
		w.expectWorkloads("a")
	})
}

func TestALossAfterAPermanentFailureIsDeployedAgain(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		h := w.useStockHost()
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		h.On("update", func(context.Context) error { return lifecycle.Permanent(errors.New("invalid")) })
		for _, secret := range []string{"s", "t"} {
			w.function("a", "f", "secrets: [{name: "+secret+"}]")
		}
		w.expectWorkloads("a", "f@1")
		w.Delete("Deployment", "a", w.Names("Deployment", "a")[0])
		w.expectWorkloads("a", "f@3")
		fixture.ExpectActive(t, w.manager, "a")
	})
}

func TestAHostThatCleansUpAPermanentFailureIsCalledOnlyOnceMore(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		h := w.useStockHost()
		h.On("wait", func(context.Context) error { return lifecycle.Permanent(errors.New("invalid")) })
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		time.Sleep(time.Hour)
		assert.Equal(t, 2, strings.Count(fmt.Sprint(h.Take()), "wait"), "calls")
	})
}

func TestADeploymentIsReplacedOnlyIfItsSelectorAloneIsRefused(t *testing.T) {
	badImage := field.Required(field.NewPath("spec", "template"), "")
	for want, refusal := range map[string]error{"f@2": fixture.SelectorRefusal("f"), "f@1": fixture.SelectorRefusal("f", badImage)} {
		withEachPreset(t, func(t *testing.T, w *world) {
			h := w.useStockHost()
			fixture.Add(t, w.manager, "a")
			w.function("a", "f", "")
			h.On("update", func(context.Context) error { return refusal })
			w.function("a", "f", "secrets: [{name: s}]")
			w.expectWorkloads("a", want)
		})
	}
}

func TestTheCacheIsFilledOnlyWhenItIsAskedFor(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.useStockHost()
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		deployedAt := time.Now()
		time.Sleep(time.Hour)
		assert.Equal(t, false, w.manager.HasCached("a"), "an entry before Cache")
		assert.Equal(t, deployedAt, w.services("a", 1)[0].LastUsed)
		assert.ErrorContains(t, w.manager.ReapIdle(t.Context(), "a"), "Scaler")
	})
}

func TestADeploymentIsReplacedEvenIfItsRefusalAndTheOneBeforeArePermanent(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		h := w.useStockHost()
		fixture.Add(t, w.manager, "a")
		w.function("a", "f", "")
		h.On("update", func(context.Context) error { return lifecycle.Permanent(errors.New("invalid")) })
		w.function("a", "f", "secrets: [{name: bad}]")
		w.expectWorkloads("a", "f@1")
		h.On("update", func(context.Context) error { return lifecycle.Permanent(fixture.SelectorRefusal("f")) })
		w.function("a", "f", "secrets: [{name: good}]")
		w.expectWorkloads("a", "f@3")
		fixture.ExpectActive(t, w.manager, "a")
	})
}

func TestALeftoverThatCannotBeRemovedDoesNotHoldUpItsNamesake(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		w.Store("Service", "a", "old", fmt.Sprintf("metadata: {labels: {executorType: %s, functionName: f, functionUid: gone}}", w.name))
		w.function("a", "f", "")
		w.host.On("Undeploy", func(context.Context) error { return errors.New("forbidden") })
		fixture.Add(t, w.manager, "a")
		w.host.ExpectInAnyOrder(t, "Create a/f", "Undeploy a/f")
		w.function("a", "f", "secrets: [{name: s}]")
		w.host.Expect(t, "Rollout a/f")
		fixture.ExpectProblem(t, w.manager, "a", "forbidden")
	})
}

func TestAServedNeighboursWorkloadStaysWhateverItsLabels(t *testing.T) {
	for tenant, neighbour := range map[string]string{"default": "functions", "functions": "default"} {
		withEachPreset(t, func(t *testing.T, w *world) {
			// A workload's name ends in the last 17 characters of a UID, and the fixture's UIDs are shorter.
			const uid, tail = "3f2b8c1e-5d47-4a90-b6e3-7c1d9e0f2a58", "b6e3-7c1d9e0f2a58"
			w.Store("Environment", "functions", "env", "spec: {}")
			w.Store("Function", neighbour, "f", "{metadata: {uid: "+uid+"}, "+spec(w.name, "")+"}")
			labels := "metadata: {labels: {executorType: %s, functionNamespace: %s, functionName: %s, functionUid: %s}}"
			w.Store("Deployment", "functions", w.name+"-f-"+neighbour+"-"+tail, fmt.Sprintf(labels, w.name, tenant, "f", uid))
			w.Store("Deployment", "functions", "orphan", fmt.Sprintf(labels, w.name, tenant, "gone", "x"))
			fixture.Add(t, w.manager, neighbour, tenant)
			time.Sleep(time.Hour)
			w.host.ExpectInAnyOrder(t, "Create functions/f", "Undeploy functions/gone")
		})
	}
}
