package router_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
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
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "f", getX)
		r.route("b", "f", "method: GET, relativeurl: /b")
		fixture.Add(t, r.router, "a", "b", "a")
		r.expect("GET /x", "a/f /")
		r.host.Expect(t, "handler a/f", "handler b/f")

		fixture.Remove(t, r.router, "a")
		r.expect("GET /x", "404")
		r.expect("POST /x", "404")
		expect(t, r.router.Internal(), map[string]string{"GET /fission-function/a/f": "404"})
		assert.Equal(t, 0, r.Watches("a"), "open watches")
		fixture.Remove(t, r.router, "a")
		r.host.Expect(t, "stopped a: removed")
		r.expect("GET /b", "b/f /")

		fixture.Add(t, r.router, "a")
		r.expect("GET /x", "a/f /")
		assert.SameItems(t, []string{"list", "watch"}, slices.Collect(maps.Keys(r.Requests())))
	})
}

func TestANewTenantUnderAnOldNameInheritsNothing(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "f", getX)
		fixture.Add(t, r.router, "a")
		fixture.Remove(t, r.router, "a")
		r.Delete("Function", "a", "f")
		r.Delete("HTTPTrigger", "a", "f")
		r.route("a", "g", "method: GET, relativeurl: /new")
		fixture.Add(t, r.router, "a")
		expect(t, r.router, map[string]string{"GET /x": "404", "GET /new": "a/g /"})
		expect(t, r.router.Internal(), map[string]string{"GET /fission-function/a/f": "404"})
	})
}

func TestRoutesFollowTriggersAndFunctions(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Apply("Function", "b", "f", "spec: {}")
		fixture.Add(t, r.router, "a", "b")
		r.trigger("a", "f", getX)
		r.expect("GET /x", "404") // another namespace's function does not count
		fixture.ExpectProblem(t, r.router, "a", `function "f" does not exist`)

		r.Apply("Function", "a", "f", "spec: {}")
		r.expect("GET /x", "a/f /")
		fixture.ExpectActive(t, r.router, "a")

		r.trigger("a", "f", "method: GET, relativeurl: /y")
		expect(t, r.router, map[string]string{"GET /x": "404", "GET /y": "a/f /"})

		r.Delete("Function", "a", "f")
		r.expect("GET /y", "404")
		r.Delete("HTTPTrigger", "a", "f")
		fixture.ExpectActive(t, r.router, "a")
	})
}

func TestAFailedHostCallIsRetriedWhileTheOldHandlerServes(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "f", getX)
		fixture.Add(t, r.router, "a")
		r.host.On("handler", func(context.Context) error { return errors.New("no proxy today") })
		r.Apply("Function", "a", "f", "spec: {functionTimeout: 5}")
		fixture.ExpectProblem(t, r.router, "a", "function f: no proxy today")
		r.expect("GET /x", "a/f /")
		r.host.On("handler", nil)
		time.Sleep(250 * time.Millisecond)
		fixture.ExpectActive(t, r.router, "a")
	})
}

func TestAFunctionDeletedWhileTheHostWorksGetsNoRoute(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.router, "a")
		release := make(chan struct{})
		r.host.On("handler", fixture.WaitFor(release))
		r.route("a", "f", getX)
		r.Delete("Function", "a", "f")
		close(release)
		synctest.Wait()
		r.expect("GET /x", "404")
	})
}

func TestAForbiddenNamespaceHeals(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "f", getX)
		r.Forbid("a", true)
		fixture.Add(t, r.router)
		if err := r.router.AddNamespace(t.Context(), "a"); !apierrors.IsForbidden(err) {
			t.Fatalf("AddNamespace: %v, want the 403", err)
		}
		r.host.Expect(t, "stopped a: failed")
		r.Forbid("a", false)
		time.Sleep(250 * time.Millisecond)
		r.expect("GET /x", "a/f /")
	})
}

func TestOnALifecycleItCannotBeDrivenDirectly(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "f", getX)
		lc := lifecycle.New[string](lifecycle.Options{})
		ctx, cancel := context.WithCancel(t.Context())
		err := lc.Register("router", r.router)
		done := make(chan error)
		go func() { done <- lc.Run(ctx, nil) }()
		err = errors.Join(err, lc.Add(ctx, "a"))
		r.expect("GET /x", "a/f /")
		assert.ErrorContains(t, r.router.RemoveNamespace(ctx, "a"), "registered on a Lifecycle")
		cancel()
		if err := errors.Join(err, <-done); err != nil {
			t.Fatal(err)
		}
		r.host.Expect(t, "handler a/f", "stopped a: shutdown")
	})
}

func TestBadInputIsNamed(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		_, noHost := router.New(r.Fission(), nil, router.Options{})
		_, noClient := router.New(fission.Cluster{}, r.host, router.Options{})
		_, badPath := router.New(r.Fission(), r.host,
			router.Options{Reserved: map[string]http.Handler{"x": http.NotFoundHandler()}})
		for text, err := range map[string]error{
			"Host is nil": noHost, "neither a Client nor a Feed for functions": noClient, `reserved path "x"`: badPath,
			"empty":                          r.router.AddNamespace(t.Context(), ""),
			`invalid namespace name "No_Go"`: r.router.AddNamespace(t.Context(), "No_Go"),
		} {
			assert.ErrorContains(t, err, text)
		}
	})
}

func TestAWriteToAFunctionsStatusMakesNoNewHandler(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "f", "method: GET, relativeurl: /f")
		fixture.Add(t, r.router, "a")
		r.host.Expect(t, "handler a/f")
		r.Apply("Function", "a", "f", "{spec: {}, status: {ready: true}}")
		r.host.Expect(t)
		r.Apply("Function", "a", "f", "spec: {functionTimeout: 5}")
		r.host.Expect(t, "handler a/f")
	})
}
