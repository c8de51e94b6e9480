package fission_test

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
	"github.com/tenure/tenure/resolver"
)

func TestAProcessServesLabelledAndStaticNamespacesAndMapsDefault(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for _, namespace := range []string{"default", "pods", "blue", "stranger"} {
			r.Store("Pod", namespace, "p", "spec: {}")
			r.Store("Function", namespace, "f", "spec: {}")
		}
		r.label("blue", true)
		r.label("stranger", false)
		r.run(
			r.watch("Pod", fission.WatchOptions{In: r.process.Settings().FunctionNamespaceOf}),
			r.watch("Function", fission.WatchOptions{DeleteOnStop: true}),
		)
		r.ExpectInAnyOrder(t, "add Pod pods/p", "add Pod blue/p", "add Function default/f", "add Function blue/f")
		r.label("blue", false)
		r.Expect(t, "delete Function blue/f")
		assert.Equal(t, 0, r.Watches("blue"), "watches")
	})
}

func TestAProcessIsReadyOnceEachInitialNamespaceHasStartedOrFailed(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Store("Function", "default", "f", "spec: {}")
		r.label("unbound", true)
		r.Forbid("unbound", true)
		r.On("add", fixture.Sleep(time.Second))
		r.run(r.watch("Function", fission.WatchOptions{}))
		assert.Equal(t, http.StatusServiceUnavailable, r.readiness())
		time.Sleep(2 * time.Second)
		assert.Equal(t, http.StatusOK, r.readiness())
	})
}

func TestAComponentFailsAloneButForThoseAddedAfterIt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for _, kind := range []string{"Function", "Package", "Environment"} {
			r.Store(kind, "default", "x", "spec: {}")
		}
		r.ForbidKind("default", "Function", true)
		functions := r.watch("Function", fission.WatchOptions{})
		assert.NoError(t, r.process.Add(functions))
		assert.NoError(t, r.process.AddAfter(functions, r.watch("Package", fission.WatchOptions{})))
		r.run(r.watch("Environment", fission.WatchOptions{}))
		r.Expect(t, "add Environment default/x")
		r.ForbidKind("default", "Function", false)
		time.Sleep(time.Minute)
		r.Expect(t, "add Function default/x", "add Package default/x")
	})
}

func TestWrapNarrowsTheNamespaces(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		var err error
		r.process, err = fission.NewProcess(r.Resource("Namespace"), fission.ProcessOptions{
			Wrap: func(source lifecycle.Source[string]) (lifecycle.Source[string], error) {
				return resolver.Except(source, resolver.Static("default")), nil
			},
		})
		assert.NoError(t, err)
		r.label("blue", true)
		watcher := r.watch("Function", fission.WatchOptions{})
		r.run(watcher)
		assert.Equal(t, []string{"blue"}, watcher.Namespaces())
	})
}

func TestAWatcherLeavesNothingBehind(t *testing.T) {
	lifecycletest.Check(t, "blue",
		fission.Watch("timer", forkClientset{}.TimeTriggers, cache.ResourceEventHandlerFuncs{}, fission.WatchOptions{}))
}

func TestBadWiringIsNamed(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		process := func(opts fission.ProcessOptions) error {
			_, err := fission.NewProcess(r.Resource("Namespace"), opts)
			return err
		}
		refuse := func(lifecycle.Source[string]) (lifecycle.Source[string], error) { return nil, errors.New("no shards") }
		for text, err := range map[string]error{
			"invalid label selector": process(fission.ProcessOptions{Selector: "a in ("}),
			"unset value":            process(fission.ProcessOptions{Selector: "null"}),
			"is blank":               process(fission.ProcessOptions{Selector: " "}),
			"no shards":              process(fission.ProcessOptions{Wrap: refuse}),
			"component is nil":       r.process.Add(nil),
			"handler is nil":         r.process.Add(fission.Watch("timer", forkClientset{}.TimeTriggers, nil, fission.WatchOptions{})),
			"selector":               r.process.Add(r.watch("Pod", fission.WatchOptions{LabelSelector: "a in ("})),
			"Function":               r.process.Add(r.watch("Function", fission.WatchOptions{}), r.watch("Function", fission.WatchOptions{})),
		} {
			assert.ErrorContains(t, err, text)
		}
	})
	t.Setenv("FISSION_BUILDER_NAMESPACE", "Not_Valid")
	_, err := fission.NewProcess(fixture.New(t).Resource("Namespace"), fission.ProcessOptions{})
	assert.ErrorContains(t, err, "FISSION_BUILDER_NAMESPACE")
}
