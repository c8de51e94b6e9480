package poolmgr_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// A stock host writes the pool that it is told to, and has an address cache of its own.
type stock struct {
	fixture.Calls
	w      *world
	cached sync.Map
}

func (w *world) useStockHost() *stock {
	h := &stock{w: w}
	shared, err := executor.NewShared(w.Fission(), w.settings)
	assert.NoError(w.t, err)
	w.pools, err = poolmgr.New(shared, h, poolmgr.Options{})
	assert.NoError(w.t, err)
	return h
}

func (h *stock) EnsurePool(ctx context.Context, p poolmgr.Pool) error {
	if err := h.Record(ctx, "ensure, exists %t", p.Deployment != nil); err != nil {
		return err
	}
	h.w.deployment(p.Environment, p.Name)
	return nil
}

func (h *stock) DeletePool(_ context.Context, p poolmgr.Pool) error {
	h.w.Erase("Deployment", p.Namespace, p.Name)
	return nil
}

func (h *stock) DeletePod(_ context.Context, pod *corev1.Pod) error {
	h.w.Erase("Pod", pod.Namespace, pod.Name)
	return nil
}

func (h *stock) Tracks(pod *corev1.Pod) bool {
	_, isCached := h.cached.Load(pod.Name)
	return isCached
}

func (w *world) deployment(env metav1.Object, name string) {
	labels := labelsOf(env, warm+", environmentName: "+env.GetName())
	w.Store("Deployment", w.settings.FunctionNamespaceOf(env.GetNamespace()), name, "metadata: {labels: "+labels+"}")
}

func (w *world) expectAfter(d time.Duration, kind, namespace string, want ...string) {
	w.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	assert.Equal(w.t, want, w.Names(kind, namespace), kind)
}

func TestAnEnvironmentKeepsOnePoolThroughEditsAndRelabelling(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		h := w.useStockHost()
		for i := range 4 {
			w.Apply("Environment", "a", "go", fmt.Sprintf("{metadata: {annotations: {n: '%d'}}, spec: {version: 3}}", i))
			fixture.Add(t, w.pools, "a")
			h.Expect(t, fmt.Sprintf("ensure, exists %t", i > 0))
			fixture.Remove(t, w.pools, "a")
			h.Take()
		}
		w.expectAfter(time.Hour, "Deployment", "a", "poolmgr-go-a-2")
	})
}

func TestAnEditMakesNoSecondPoolWhileTheWatchLags(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.useStockHost()
		w.Lag("Deployment")
		fixture.Add(t, w.pools, "a")
		w.env("a", "go", 1)
		w.env("a", "go", 2)
		w.expectAfter(0, "Deployment", "a", "poolmgr-go-a-2")
	})
}

func TestOfSeveralPoolsTheNewestStays(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.useStockHost()
		env := w.env("a", "go", 1)
		for _, name := range []string{"z", "y", "x"} {
			w.deployment(env, name)
			time.Sleep(time.Second)
		}
		fixture.Add(t, w.pools, "a")
		w.expectAfter(time.Second, "Deployment", "a", "x")
		w.deployment(env, "of-an-older-replica")
		w.expectAfter(time.Second, "Deployment", "a", "of-an-older-replica")
	})
}

func TestAPoolThatIsDeletedByHandOrCannotBeUpdatedIsMadeAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		h := w.useStockHost()
		w.env("a", "go", 1)
		fixture.Add(t, w.pools, "a")
		h.Take()
		w.Delete("Deployment", "a", "poolmgr-go-a-2")
		h.Expect(t, "ensure, exists false")

		h.On("ensure, exists true", func(context.Context) error { return fixture.SelectorRefusal("go") })
		w.env("a", "go", 2)
		w.expectAfter(time.Minute, "Deployment", "a", "poolmgr-go-a-2")
		h.Expect(t, "ensure, exists true", "ensure, exists false")
		fixture.ExpectActive(t, w.pools, "a")
	})
}

func TestAStartRemovesThePoolAndPodsOfADeletedEnvironmentAndNoNeighbours(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.useStockHost()
		for _, namespace := range []string{"default", "pods"} {
			env := w.env(namespace, "go", 1)
			w.deployment(env, "of-"+namespace)
			w.pod(env, "of-"+namespace, specialized, ready)
			w.Delete("Environment", namespace, "go")
		}
		for _, kind := range []string{"Deployment", "Pod"} {
			w.Store(kind, "pods", "unlabelled", "metadata: {labels: {executorType: poolmgr, managed: 'false', environmentUid: x}}")
		}
		fixture.Add(t, w.pools, "default")
		w.expectAfter(0, "Pod", "pods", "of-pods", "unlabelled")
		w.expectAfter(time.Hour, "Deployment", "pods", "of-pods", "unlabelled")
		w.expectAfter(0, "Pod", "pods", "of-pods", "unlabelled")
	})
}

func TestAPoolWhoseEnvironmentTheWatchHasYetToShowStays(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.useStockHost()
		w.Lag("Environment")
		fixture.Add(t, w.pools, "a")
		w.deployment(w.env("a", "go", 1), "of-another-replica")
		w.expectAfter(time.Minute, "Deployment", "a", "of-another-replica")
	})
}

func TestAPodThatTheHostDoesNotTrackGoesAfterItsTimeout(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		h := w.useStockHost()
		env := w.env("a", "go", 1)
		w.function(env, "f", "idletimeout: 30")
		ofF := specialized + ", functionUid: " + string(w.Get("Function", "a", "f").GetUID())
		for _, name := range []string{"adopted", "earlier"} {
			w.pod(env, name, ofF, ready)
		}
		w.pod(env, "warm", warm, ready)
		h.cached.Store("adopted", true)
		fixture.Add(t, w.pools, "a")
		w.pod(env, "given-up", ofF, ready)
		w.expectAfter(29*time.Second, "Pod", "a", "adopted", "earlier", "given-up", "warm")
		w.expectAfter(100*time.Second, "Pod", "a", "adopted", "given-up", "warm") // A cold start may take this long.
		w.expectAfter(time.Hour, "Pod", "a", "adopted", "warm")
		h.cached.Delete("adopted")
		w.expectAfter(time.Hour, "Pod", "a", "warm")
	})
}

func TestAHostThatCannotBeAskedLosesOnlyThePodsOfEarlierRuns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		env := w.env("a", "go", 1)
		w.pod(env, "earlier", specialized, ready)
		w.serve("a")
		w.pod(env, "own", specialized, ready)
		time.Sleep(time.Hour)
		w.host.Expect(t, "delete pod a/earlier")
	})
}

func TestAPoolThatIsReplacedForItsSelectorLosesItsSpecializedPods(t *testing.T) {
	for _, refusal := range []error{fixture.SelectorRefusal("go"), lifecycle.Permanent(fixture.SelectorRefusal("go"))} {
		inWorld(t, func(t *testing.T, w *world) {
			h := w.useStockHost()
			env := w.env("a", "go", 1)
			w.function(env, "f", "retainPods: 1")
			fixture.Add(t, w.pools, "a")
			h.Take()
			w.specialize(env, "f", "p")
			h.On("ensure, exists true", func(context.Context) error { return refusal })
			w.env("a", "go", 2)
			w.expectCached("a")
			w.expectAfter(time.Minute, "Pod", "a")
			h.Expect(t, "ensure, exists true", "ensure, exists false")
			fixture.ExpectActive(t, w.pools, "a")
		})
	}
}

func TestAPodThatIsSpecializedDuringTheStartIsNotTakenForAnEarlierRuns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		shared, err := executor.NewShared(w.Fission(), w.settings)
		assert.NoError(t, err)
		w.pools, err = poolmgr.New(shared, w.host, poolmgr.Options{})
		assert.NoError(t, err)
		env := w.env("a", "go", 1)
		w.function(env, "f", "")
		w.pod(env, "earlier", specialized, ready)
		w.pod(env, "own", warm, ready)
		// The start waits for this handler, and requests are served by then.
		coldStart := func(any) { w.pod(env, "own", specialized, ready) }
		assert.NoError(t, fission.Handle(w.pools, shared.Functions(), cache.ResourceEventHandlerFuncs{AddFunc: coldStart}))
		fixture.Add(t, w.pools, "a")
		time.Sleep(time.Hour)
		w.host.Expect(t, "ensure a/go 1", "delete pod a/earlier")
	})
}

func TestASpecializedPodThatHasFailedIsRemoved(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.useStockHost()
		env := w.env("a", "go", 1)
		w.pod(env, "earlier", specialized, "phase: Failed")
		w.pod(env, "warm", warm, "phase: Failed")
		w.pod(w.Apply("Environment", "a", "shared", "spec: {allowedFunctionsPerContainer: infinite}"), "infinite", specialized, "phase: Failed")
		w.pod(w.env("a", "gone", 1), "orphan", specialized, "phase: Failed")
		w.Delete("Environment", "a", "gone")
		fixture.Add(t, w.pools, "a")
		w.pod(env, "own", specialized, "phase: Failed")
		w.expectAfter(time.Hour, "Pod", "a", "warm")
	})
}
