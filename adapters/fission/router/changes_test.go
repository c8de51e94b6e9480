package router_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

const getX = "method: GET, relativeurl: /x"

func TestRemovalTakesRoutesAndWatchesAndReAddingBringsThemBack(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.route("a", "f", getX)
		w.route("b", "f", "method: GET, relativeurl: /b")
		fixture.Add(t, w.router, "a", "b", "a")
		w.expect("GET /x", "a/f /")
		w.host.Expect(t, "handler a/f", "handler b/f")

		fixture.Remove(t, w.router, "a")
		w.expect("GET /x", "404")
		w.expect("POST /x", "404")
		expect(t, w.router.Internal(), map[string]string{"GET /fission-function/a/f": "404"})
		assert.Equal(t, 0, w.Watches("a"), "open watches")
		fixture.Remove(t, w.router, "a")
		w.host.Expect(t, "stopped a: removed")
		w.expect("GET /b", "b/f /")

		fixture.Add(t, w.router, "a")
		w.expect("GET /x", "a/f /")
		assert.SameItems(t, []string{"list", "watch"}, slices.Collect(maps.Keys(w.Requests())))
	})
}

func TestANewTenantUnderAnOldNameInheritsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.route("a", "f", getX)
		fixture.Add(t, w.router, "a")
		fixture.Remove(t, w.router, "a")
		w.Delete("Function", "a", "f")
		w.Delete("HTTPTrigger", "a", "f")
		w.route("a", "g", "method: GET, relativeurl: /new")
		fixture.Add(t, w.router, "a")
		expect(t, w.router, map[string]string{"GET /x": "404", "GET /new": "a/g /"})
		expect(t, w.router.Internal(), map[string]string{"GET /fission-function/a/f": "404"})
	})
}

func TestRoutesFollowTriggersAndFunctions(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Apply("Function", "b", "f", "spec: {}")
		fixture.Add(t, w.router, "a", "b")
		w.trigger("a", "f", getX)
		w.expect("GET /x", "404") // another namespace's function does not count
		fixture.ExpectProblem(t, w.router, "a", `function "f" does not exist`)

		w.Apply("Function", "a", "f", "spec: {}")
		w.expect("GET /x", "a/f /")
		fixture.ExpectActive(t, w.router, "a")

		w.trigger("a", "f", "method: GET, relativeurl: /y")
		expect(t, w.router, map[string]string{"GET /x": "404", "GET /y": "a/f /"})

		w.Delete("Function", "a", "f")
		w.expect("GET /y", "404")
		w.Delete("HTTPTrigger", "a", "f")
		fixture.ExpectActive(t, w.router, "a")
	})
}

func TestTheOlderTriggerKeepsItsRouteInAnyOrderOfArrival(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Hour} {
		for _, order := range [][]string{{"old", "new"}, {"new", "old"}} {
			inWorld(t, func(t *testing.T, w *world) {
				w.route("old", "f", "method: GET, relativeurl: '/x/{a}'")
				time.Sleep(gap)
				w.route("new", "f", "methods: [GET, POST], relativeurl: '/x/{b}'")
				if gap > 0 {
					w.trigger("old", "f", "methods: [GET, PUT], relativeurl: '/x/{a}'") // an edit keeps its age
				}
				fixture.Add(t, w.router, order...)
				expect(t, w.router, map[string]string{"GET /x/1": "old/f /", "POST /x/1": "new/f /"})
				fixture.ExpectActive(t, w.router, "old")
				fixture.ExpectProblem(t, w.router, "new", "is shadowed")

				fixture.Remove(t, w.router, "old")
				w.expect("GET /x/1", "new/f /")
				fixture.ExpectActive(t, w.router, "new")
			})
		}
	}
}

func TestAnEditKeepsTheRouteAgainstATriggerOfTheSameSecond(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.router, "old", "new")
		w.route("old", "f", getX)
		w.route("new", "f", getX)
		w.trigger("old", "f", "methods: [GET, PUT], relativeurl: /x")
		w.expect("GET /x", "old/f /")

		w.Delete("HTTPTrigger", "old", "f")
		w.trigger("old", "f", getX) // a namesake is a newcomer
		w.expect("GET /x", "new/f /")
	})
}

func TestAConflictNamesTheMethodThatIsLost(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.route("a", "read", getX+", corsConfig: {}")
		w.route("a", "write", "method: POST, relativeurl: /x, corsConfig: {}")
		fixture.Add(t, w.router, "a")
		w.expect("POST /x", "a/write /")
		fixture.ExpectProblem(t, w.router, "a", `OPTIONS "/x" is also the route of the older trigger read`)
		w.trigger("a", "read", "method: POST, relativeurl: /x")
		fixture.ExpectProblem(t, w.router, "a", `POST "/x" is also the route of the older trigger read`)
	})
}

func TestABadTriggerIsReportedAndHarmsNoOther(t *testing.T) {
	const ref = "functionref: {type: name, name: f}, "
	weights := func(w string) string {
		return getX + ", functionref: {type: function-weights, functionweights: {" + w + "}}"
	}
	for spec, problem := range map[string]string{
		ref + "method: GET":                                "does not begin with a slash",
		ref + "method: GET, relativeurl: x":                "does not begin with a slash",
		ref + "method: GET, relativeurl: /x//y":            "not clean",
		ref + "method: GET, relativeurl: '/{a'":            "unbalanced braces",
		ref + "method: GET, relativeurl: '/{a:(x|y)}'":     "capturing groups",
		ref + "method: GET, relativeurl: '/{a:[}'":         "invalid template",
		ref + "method: FETCH, relativeurl: /x":             `unknown method "FETCH"`,
		ref + getX + ", host: 'a b'":                       "invalid host",
		ref + "relativeurl: /y":                            "no method",
		ref + "methods: 7, relativeurl: /x":                "httptriggers.fission.io a/bad",
		getX + ", functionref: {type: label}":              "unknown functionref type",
		getX + ", functionref: {type: name}":               "has no name",
		weights("f: 0"):                                    "above zero",
		weights("f: -1"):                                   "out of range",
		weights("f: 9223372036854775807, g: 922337203685"): "out of range",
	} {
		t.Run(spec, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.Apply("HTTPTrigger", "a", "bad", "spec: {"+spec+"}")
				w.route("a", "f", "method: GET, relativeurl: /good")
				fixture.Add(t, w.router, "a")
				expect(t, w.router, map[string]string{"GET /good": "a/f /", "GET /x": "404"})
				fixture.ExpectProblem(t, w.router, "a", problem)
				w.Delete("HTTPTrigger", "a", "bad")
				fixture.ExpectActive(t, w.router, "a")
			})
		})
	}
}

func TestAFailedHostCallIsRetriedWhileTheOldHandlerServes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.route("a", "f", getX)
		fixture.Add(t, w.router, "a")
		w.host.On("handler", func(context.Context) error { return errors.New("no proxy today") })
		w.Apply("Function", "a", "f", "spec: {functionTimeout: 5}")
		fixture.ExpectProblem(t, w.router, "a", "function f: no proxy today")
		w.expect("GET /x", "a/f /")
		w.host.On("handler", nil)
		time.Sleep(250 * time.Millisecond)
		fixture.ExpectActive(t, w.router, "a")
	})
}

func TestAFunctionDeletedWhileTheHostWorksGetsNoRoute(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.router, "a")
		release := make(chan struct{})
		w.host.On("handler", fixture.WaitFor(release))
		w.route("a", "f", getX)
		w.Delete("Function", "a", "f")
		close(release)
		synctest.Wait()
		w.expect("GET /x", "404")
	})
}

func TestRemovalCancelsARequestAndWaitsForIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		release := make(chan struct{})
		var cause error
		w.host.serve = func(req *http.Request) {
			<-req.Context().Done()
			cause = context.Cause(req.Context())
			<-release
		}
		w.route("a", "f", getX)
		fixture.Add(t, w.router, "a")
		var request sync.WaitGroup
		request.Go(func() { ask(w.router, "GET /x") })
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := w.router.RemoveNamespace(ctx, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("RemoveNamespace with a request in flight: %v", err)
		}
		w.expect("GET /x", "404")
		close(release)
		fixture.Remove(t, w.router, "a")
		request.Wait()
		if !errors.Is(cause, lifecycle.CauseRemoved) {
			t.Errorf("the request ended with %v", cause)
		}
	})
}

func TestAForbiddenNamespaceHeals(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.route("a", "f", getX)
		w.Forbid("a", true)
		fixture.Add(t, w.router)
		if err := w.router.AddNamespace(t.Context(), "a"); !apierrors.IsForbidden(err) {
			t.Fatalf("AddNamespace: %v, want the 403", err)
		}
		w.host.Expect(t, "stopped a: failed")
		w.Forbid("a", false)
		time.Sleep(250 * time.Millisecond)
		w.expect("GET /x", "a/f /")
	})
}

func TestOnALifecycleItCannotBeDrivenDirectly(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.route("a", "f", getX)
		lc := lifecycle.New[string](lifecycle.Options{})
		ctx, cancel := context.WithCancel(t.Context())
		err := lc.Register("router", w.router)
		done := make(chan error)
		go func() { done <- lc.Run(ctx, nil) }()
		err = errors.Join(err, lc.Add(ctx, "a"))
		w.expect("GET /x", "a/f /")
		if err := w.router.RemoveNamespace(ctx, "a"); err == nil || !strings.Contains(err.Error(), "registered on a Lifecycle") {
			t.Errorf("RemoveNamespace: %v", err)
		}
		cancel()
		if err := errors.Join(err, <-done); err != nil {
			t.Fatal(err)
		}
		w.host.Expect(t, "handler a/f", "stopped a: shutdown")
	})
}

func TestBadInputIsNamed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, noHost := router.New(w.Fission(), nil, router.Options{})
		_, noClient := router.New(fission.Cluster{}, w.host, router.Options{})
		_, badPath := router.New(w.Fission(), w.host, router.Options{Reserved: map[string]http.Handler{"x": http.NotFoundHandler()}})
		for text, err := range map[string]error{
			"Host is nil": noHost, "neither a Client nor a Feed for functions": noClient, `reserved path "x"`: badPath,
			"empty":                          w.router.AddNamespace(t.Context(), ""),
			`invalid namespace name "No_Go"`: w.router.AddNamespace(t.Context(), "No_Go"),
		} {
			if err == nil || !strings.Contains(err.Error(), text) {
				t.Errorf("got %v, want an error with %q", err, text)
			}
		}
	})
}
