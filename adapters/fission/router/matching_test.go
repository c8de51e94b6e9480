package router_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
)

func TestOneTriggerMatchesAsInFission(t *testing.T) {
	for spec, answers := range map[string]map[string]string{
		"method: GET, relativeurl: /x": {
			"GET /x": "a/f /", "GET /x?q=1": "a/f /", "GET /x/": "404", "GET /xy": "404",
			"HEAD /x": "405", "POST /x": "405", "PURGE /x": "405", "POST /y": "404",
			"GET //x?q=1": "301 /x?q=1", "GET /y/../x": "301 /x",
		},
		"method: GET, relativeurl: /x/":                    {"GET /x/": "a/f /", "GET /x": "404", "GET /x/y": "404"},
		"method: GET, prefix: /p":                          {"GET /p": "a/f /", "GET /p/": "a/f /", "GET /p/x/y": "a/f /x/y", "GET /px": "404"},
		"method: GET, prefix: /p/":                         {"GET /p": "404", "GET /p/x": "a/f /x", "POST /p/x": "405"},
		"method: GET, prefix: /":                           {"GET /": "a/f /", "GET /any/thing": "a/f /any/thing"},
		"method: GET, prefix: /p, keepPrefix: true":        {"GET /p": "a/f /p", "GET /p/x": "a/f /p/x"},
		"method: GET, prefix: /p, relativeurl: /x":         {"GET /p/1": "a/f /1", "GET /x": "404"},
		"method: GET, prefix: '', relativeurl: /x":         {"GET /x": "a/f /"},
		"method: GET, relativeurl: '/u/{id}/n'":            {"GET /u/7/n": "a/f /", "GET /u/7/8/n": "404", "PUT /u/7/n": "405"},
		"method: GET, relativeurl: '/u-{id:[0-9]+}'":       {"GET /u-7": "a/f /", "GET /u-x": "404"},
		"method: GET, relativeurl: '/s/{rest:.*}'":         {"GET /s/1/2/3": "a/f /", "GET /t/1": "404"},
		"method: GET, prefix: '/v/{n}'":                    {"GET /v/1": "a/f /", "GET /v/1/x": "a/f /x", "GET /v": "404"},
		"method: PUT, methods: [GET, POST], prefix: /m":    {"GET /m": "a/f /", "POST /m": "a/f /", "PUT /m": "a/f /", "OPTIONS /m": "405"},
		"method: GET, corsConfig: {maxAge: 1s}, prefix: /": {"OPTIONS /": "a/f /"},
		"relativeurl: /x":                                  {"GET /x": "405"},
		"method: GET, host: a.test, relativeurl: /x": {
			"GET http://a.test/x": "a/f /", "GET http://A.test:8080/x": "a/f /", "GET http://b.test/x": "404",
			"POST http://a.test/x": "405", "POST http://b.test/x": "404",
		},
	} {
		t.Run(spec, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				r.route("a", "f", spec)
				fixture.Add(t, r.router, "a")
				expect(t, r.router, answers)
			})
		})
	}
}

func TestWithinANamespaceTheMostSpecificRouteWins(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "all", "method: GET, relativeurl: '/{rest:.*}'")
		r.route("a", "short", "methods: [GET, POST], prefix: /p")
		r.route("a", "long", "method: GET, prefix: /p/q")
		r.route("a", "template", "method: GET, relativeurl: '/p/{n:[0-9]+}'")
		r.route("a", "exact", "method: GET, relativeurl: /p/q/r")
		r.route("a", "host", "method: GET, host: b.test, prefix: /p/")
		fixture.Add(t, r.router, "a")
		expect(t, r.router, map[string]string{
			"GET /other": "a/all /", "GET /p/x": "a/short /x", "GET /p/q/x": "a/long /x", "GET /p/7": "a/template /",
			"GET /p/q/r": "a/exact /", "POST /p/q/r": "a/short /q/r", "GET http://b.test/p/x": "a/host /x",
			"PUT /p/q/r": "405",
		})
		fixture.ExpectActive(t, r.router, "a")
	})
}

func TestRequestsCarryFissionsHeaders(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		var got http.Header
		var trigger string
		r.host.serve = func(req *http.Request) { got, trigger = req.Header, router.TriggerOf(req).Name }
		r.route("a", "f", "method: GET, relativeurl: '/u/{id}'")
		fixture.Add(t, r.router, "a")
		req := httptest.NewRequest(http.MethodGet, "/u/7?q=1", nil)
		req.Header.Set("X-Fission-Params-Admin", "forged")
		req.Header.Set("X-Fission-Function-Namespace", "forged")
		r.router.ServeHTTP(httptest.NewRecorder(), req)
		want := http.Header{
			"X-Fission-Params-Id": {"7"}, "X-Fission-Full-Url": {"/u/7?q=1"},
			"X-Fission-Function-Uid": {"uid-2"}, "X-Fission-Function-Name": {"f"},
			"X-Fission-Function-Namespace": {"a"}, "X-Fission-Function-Resourceversion": {"2"},
		}
		if diff := cmp.Diff(want, got); diff != "" || trigger != "f" {
			t.Errorf("trigger %q, headers (-want +got):\n%s", trigger, diff)
		}
		if req.URL.Path != "/u/7" {
			t.Errorf("the caller's request was changed to %s", req.URL)
		}
	})
}

func TestWeightsSplitTrafficAndZeroGetsNone(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for _, name := range []string{"big", "small", "zero"} {
			r.Apply("Function", "a", name, "spec: {}")
		}
		r.Apply("HTTPTrigger", "a", "t",
			"spec: {method: GET, relativeurl: /x, functionref: {type: function-weights, functionweights: {big: 3, small: 1, zero: 0}}}")
		fixture.Add(t, r.router, "a")
		counts := map[string]int{}
		for range 2000 {
			counts[ask(r.router, "GET /x")]++
		}
		// Seven standard deviations either way.
		if small := counts["a/small /"]; len(counts) != 2 || small < 364 || small > 636 {
			t.Errorf("got %v, want about 1500 big and 500 small", counts)
		}
		r.Delete("Function", "a", "small")
		r.expect("GET /x", "404")
	})
}

func TestEncodedPaths(t *testing.T) {
	for encoded, answers := range map[bool]map[string]string{
		false: {"GET /u/a%2Fb": "404", "GET /p/a%2Fb": "a/p /a/b", "GET /p/a%20b": "a/p /a%20b"},
		true:  {"GET /u/a%2Fb": "a/u /", "GET /p/a%2Fb": "a/p /a%2Fb", "GET /p//a%2Fb": "301 /p/a%2Fb"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, router.Options{UseEncodedPath: encoded})
			r.route("a", "u", "method: GET, relativeurl: '/u/{id}'")
			r.route("a", "p", "method: GET, prefix: /p")
			fixture.Add(t, r.router, "a")
			expect(t, r.router, answers)
		})
	}
}

func TestInternalRoutes(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Apply("Function", "a", "f", "spec: {}")
		r.Apply("Function", "default", "g", "spec: {}")
		r.Apply("Function", "default", "a", "spec: {}")
		r.Apply("Function", "default", "late", "spec: {}")
		fixture.Add(t, r.router, "a", "default")
		r.Forbid("late", true)
		if err := r.router.AddNamespace(t.Context(), "late"); err == nil {
			t.Fatal("a forbidden namespace started")
		}
		expect(t, r.router.Internal(), map[string]string{
			"GET /fission-function/a/f": "a/f /", "PURGE /fission-function/a/f/x/y": "a/f /x/y",
			"GET /fission-function/g": "default/g /", "GET /fission-function/g/x": "default/g /x",
			"GET /fission-function/default/g": "default/g /", "GET /fission-function/": "404", "GET /g": "404",
			// A function of "default" never gets a tenant's traffic.
			"GET /fission-function/a": "default/a /", "GET /fission-function/a/missing": "404",
			"GET /fission-function/late/f": "503",
		})
		r.expect("GET /fission-function/a/f", "404")
	})
}

func TestTheDefaultNamespaceCanBeNamedUnlessAFunctionHasItsName(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Apply("Function", "default", "f", "spec: {}")
		fixture.Add(t, r.router, "default")
		expect(t, r.router.Internal(), map[string]string{"GET /fission-function/default/f/x": "default/f /x",
			"GET /fission-function/f": "default/f /"})
		r.Apply("Function", "default", "default", "spec: {}")
		expect(t, r.router.Internal(), map[string]string{"GET /fission-function/default/f": "default/default /f"})
	})
}
