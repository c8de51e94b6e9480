package fission_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
	"github.com/tenure/tenure/resolver"
)

// A world has a Process that serves "default", whose pods are in "pods".
type world struct {
	*fixture.Cluster
	fixture.Calls
	t       *testing.T
	process *fission.Process
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	t.Setenv("FISSION_RESOURCE_NAMESPACES", "default")
	t.Setenv("FISSION_FUNCTION_NAMESPACE", "pods")
	synctest.Test(t, func(t *testing.T) {
		w := &world{Cluster: fixture.New(t), t: t}
		var err error
		w.process, err = fission.NewProcess(w.Resource("Namespace"), fission.ProcessOptions{})
		assert.NoError(t, err)
		test(t, w)
	})
}

func (w *world) label(namespace string, isManaged bool) {
	w.Apply("Namespace", "", namespace, fmt.Sprintf("metadata: {labels: {fission.io/managed: '%t'}}", isManaged))
}

// run runs the Process until the test ends.
func (w *world) run(components ...fission.Component) {
	assert.NoError(w.t, w.process.Add(components...))
	stopped := make(chan error)
	go func() { stopped <- w.process.Run(w.t.Context()) }()
	w.t.Cleanup(func() { assert.NoError(w.t, <-stopped) })
	synctest.Wait()
}

func (w *world) watch(kind string, opts fission.WatchOptions) *fission.Watcher {
	record := func(verb string) func(any) {
		return func(obj any) {
			_ = w.Record(w.t.Context(), "%s %s %s", verb, kind, cache.MetaObjectToName(obj.(metav1.Object)))
		}
	}
	return fission.Watch(kind, w.Resource(kind).Namespace, cache.ResourceEventHandlerFuncs{AddFunc: record("add"), DeleteFunc: record("delete")}, opts)
}

func (w *world) readiness() int {
	answer := httptest.NewRecorder()
	w.process.Ready().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	return answer.Code
}

func TestAProcessServesLabelledAndStaticNamespacesAndMapsDefault(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, namespace := range []string{"default", "pods", "blue", "stranger"} {
			w.Store("Pod", namespace, "p", "spec: {}")
			w.Store("Function", namespace, "f", "spec: {}")
		}
		w.label("blue", true)
		w.label("stranger", false)
		w.run(
			w.watch("Pod", fission.WatchOptions{In: w.process.Settings().FunctionNamespaceOf}),
			w.watch("Function", fission.WatchOptions{DeleteOnStop: true}),
		)
		w.ExpectInAnyOrder(t, "add Pod pods/p", "add Pod blue/p", "add Function default/f", "add Function blue/f")
		w.label("blue", false)
		w.Expect(t, "delete Function blue/f")
		assert.Equal(t, 0, w.Watches("blue"), "watches")
	})
}

func TestAProcessIsReadyOnceEachInitialNamespaceHasStartedOrFailed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Store("Function", "default", "f", "spec: {}")
		w.label("unbound", true)
		w.Forbid("unbound", true)
		w.On("add", fixture.Sleep(time.Second))
		w.run(w.watch("Function", fission.WatchOptions{}))
		assert.Equal(t, http.StatusServiceUnavailable, w.readiness())
		time.Sleep(2 * time.Second)
		assert.Equal(t, http.StatusOK, w.readiness())
	})
}

func TestAComponentFailsAloneButForThoseAddedAfterIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, kind := range []string{"Function", "Package", "Environment"} {
			w.Store(kind, "default", "x", "spec: {}")
		}
		w.ForbidKind("default", "Function", true)
		functions := w.watch("Function", fission.WatchOptions{})
		assert.NoError(t, w.process.Add(functions))
		assert.NoError(t, w.process.AddAfter(functions, w.watch("Package", fission.WatchOptions{})))
		w.run(w.watch("Environment", fission.WatchOptions{}))
		w.Expect(t, "add Environment default/x")
		w.ForbidKind("default", "Function", false)
		time.Sleep(time.Minute)
		w.Expect(t, "add Function default/x", "add Package default/x")
	})
}

func TestWrapNarrowsTheNamespaces(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var err error
		w.process, err = fission.NewProcess(w.Resource("Namespace"), fission.ProcessOptions{
			Wrap: func(source lifecycle.Source[string]) (lifecycle.Source[string], error) {
				return resolver.Except(source, resolver.Static("default")), nil
			},
		})
		assert.NoError(t, err)
		w.label("blue", true)
		watcher := w.watch("Function", fission.WatchOptions{})
		w.run(watcher)
		assert.Equal(t, []string{"blue"}, watcher.Namespaces())
	})
}

func TestAWatcherLeavesNothingBehind(t *testing.T) {
	lifecycletest.Check(t, "blue", fission.Watch("timer", forkClientset{}.TimeTriggers, cache.ResourceEventHandlerFuncs{}, fission.WatchOptions{}))
}

func TestBadWiringIsNamed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		process := func(opts fission.ProcessOptions) error {
			_, err := fission.NewProcess(w.Resource("Namespace"), opts)
			return err
		}
		refuse := func(lifecycle.Source[string]) (lifecycle.Source[string], error) { return nil, errors.New("no shards") }
		for text, err := range map[string]error{
			"invalid label selector": process(fission.ProcessOptions{Selector: "a in ("}),
			"unset value":            process(fission.ProcessOptions{Selector: "null"}),
			"is blank":               process(fission.ProcessOptions{Selector: " "}),
			"no shards":              process(fission.ProcessOptions{Wrap: refuse}),
			"component is nil":       w.process.Add(nil),
			"handler is nil":         w.process.Add(fission.Watch("timer", forkClientset{}.TimeTriggers, nil, fission.WatchOptions{})),
			"selector":               w.process.Add(w.watch("Pod", fission.WatchOptions{LabelSelector: "a in ("})),
			"Function":               w.process.Add(w.watch("Function", fission.WatchOptions{}), w.watch("Function", fission.WatchOptions{})),
		} {
			assert.ErrorContains(t, err, text)
		}
	})
	t.Setenv("FISSION_BUILDER_NAMESPACE", "Not_Valid")
	_, err := fission.NewProcess(fixture.New(t).Resource("Namespace"), fission.ProcessOptions{})
	assert.ErrorContains(t, err, "FISSION_BUILDER_NAMESPACE")
}
