package router_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
)

func (w *world) storeTemplates(namespace, format string, n int) {
	w.Store("Function", namespace, "f", "spec: {}")
	for i := range n {
		w.Store("HTTPTrigger", namespace, fmt.Sprint("t", i),
			fmt.Sprintf("spec: {functionref: {type: name, name: f}, method: GET, relativeurl: %q}", fmt.Sprintf(format, i)))
	}
}

func TestALookupTriesFewOfTheTemplatesUnderOneDirectory(t *testing.T) {
	for template, path := range map[string]string{
		"/api/{version}/r%d":            "/api/v1/r77",
		"/api/{v:v[0-9]+}/all/r%d/{id}": "/api/v1/all/r77/x",
		"/api/{rest:.*}/r%d":            "/api/a/b/r77",
		"/api/r%d-{id}":                 "/api/r77-x",
		"/api/{id}.r%d":                 "/api/x.r77",
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.storeTemplates("a", template, 200)
			fixture.Add(t, w.router, "a")
			w.expect("GET "+path, "a/f /")
			w.expect("PUT "+path, "405")
			w.expect("GET "+strings.Replace(path, "r77", "r777", 1), "404")
			if tried := w.router.TemplatesTried(path); tried > 2 {
				t.Errorf("%s: a lookup tries %d templates", template, tried)
			}
			w.Delete("HTTPTrigger", "a", "t77")
			w.expect("GET "+path, "404")
		})
	}
}

func TestAHugeTemplateIsItsOwnTriggersProblem(t *testing.T) {
	for _, template := range []string{strings.Repeat("/{a}", 5000), strings.Repeat("/{a}", 300), "/{a:x{1000}}/{b:y{1000}}/{c:z{1000}}"} {
		inWorld(t, func(t *testing.T, w *world) {
			w.route("a", "huge", fmt.Sprintf("method: GET, relativeurl: %q", template))
			w.route("a", "fine", `method: GET, relativeurl: "/{id:[a-z]{1,63}}"`)
			fixture.Add(t, w.router, "a")
			fixture.ExpectProblem(t, w.router, "a", "the limit is")
			w.expect("GET /x", "a/fine /")
		})
	}
}

func TestAWriteToAFunctionsStatusMakesNoNewHandler(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.route("a", "f", "method: GET, relativeurl: /f")
		fixture.Add(t, w.router, "a")
		w.host.Expect(t, "handler a/f")
		w.Apply("Function", "a", "f", "{spec: {}, status: {ready: true}}")
		w.host.Expect(t)
		w.Apply("Function", "a", "f", "spec: {functionTimeout: 5}")
		w.host.Expect(t, "handler a/f")
	})
}

func TestTheDefaultNamespaceCanBeNamedUnlessAFunctionHasItsName(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Apply("Function", "default", "f", "spec: {}")
		fixture.Add(t, w.router, "default")
		expect(t, w.router.Internal(), map[string]string{"GET /fission-function/default/f/x": "default/f /x", "GET /fission-function/f": "default/f /"})
		w.Apply("Function", "default", "default", "spec: {}")
		expect(t, w.router.Internal(), map[string]string{"GET /fission-function/default/f": "default/default /f"})
	})
}

func TestAReservedMethodLeavesTriggersTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "healthy") })
		w := newWorld(t, router.Options{Reserved: map[string]http.Handler{"GET /up": healthy}})
		w.route("a", "post", "method: POST, relativeurl: /up")
		w.route("b", "get", "method: GET, relativeurl: /up")
		fixture.Add(t, w.router, "a", "b")
		expect(t, w.router, map[string]string{"GET /up": "healthy", "POST /up": "a/post /", "PUT /up": "405"})
		fixture.ExpectActive(t, w.router, "a")
		fixture.ExpectProblem(t, w.router, "b", "reserved")
	})
}

type outcomeHost struct {
	silentHost
}

func (h *outcomeHost) TriggerOutcome(ctx context.Context, trigger *fission.HTTPTrigger, problem error) error {
	return h.Record(ctx, "%s: %v", trigger.Name, problem)
}

func TestAHostLearnsEachTriggersOutcomeWhenItChanges(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		h := &outcomeHost{}
		set, err := router.New(w.Fission(), h, router.Options{})
		assert.NoError(t, err)
		fixture.Add(t, set, "a")
		const spec = "method: GET, relativeurl: /x"
		w.route("a", "old", spec)
		w.route("a", "new", spec)
		h.Expect(t, "old: <nil>", `new: GET "/x" is also the route of the older trigger old`)
		w.trigger("a", "old", spec) // as a write of its conditions
		h.Expect(t)
		w.Delete("Function", "a", "old")
		h.Expect(t, `old: function "old" does not exist, or has no handler yet`)
		w.Delete("HTTPTrigger", "a", "old")
		h.Expect(t, "new: <nil>")
	})
}

// BenchmarkTemplates has one tenant's templates under one directory.
func BenchmarkTemplates(b *testing.B) {
	for _, n := range []int{1_000, 10_000} {
		w := &world{Cluster: fixture.New(b), t: b}
		w.storeTemplates("big", "/api/{version}/r%d", n)
		w.storeTemplates("other", "/api/{version}/other%d", 1)
		set, err := router.New(w.Fission(), &silentHost{}, router.Options{})
		assert.NoError(b, err)
		fixture.Add(b, set, "other")
		req, out := httptest.NewRequest(http.MethodGet, "/api/v1/other0", nil), &statusWriter{ResponseWriter: httptest.NewRecorder()}
		request := func() {
			if out.ask(set, req) != http.StatusNoContent {
				b.Error("no route")
			}
		}
		b.Run(fmt.Sprint("start-and-stop/templates=", n), func(b *testing.B) {
			defer fixture.Meanwhile(b, request)()
			for b.Loop() {
				if err := errors.Join(set.AddNamespace(b.Context(), "big"), set.RemoveNamespace(b.Context(), "big")); err != nil {
					b.Fatal(err)
				}
			}
		})
		fixture.Add(b, set, "big")
		b.Run(fmt.Sprint("request/templates=", n), func(b *testing.B) {
			for b.Loop() {
				request()
			}
		})
	}
}
