package router_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
)

func TestAReservedMethodLeavesTriggersTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "healthy") })
		r := newRig(t, router.Options{Reserved: map[string]http.Handler{"GET /up": healthy}})
		r.route("a", "post", "method: POST, relativeurl: /up")
		r.route("b", "get", "method: GET, relativeurl: /up")
		fixture.Add(t, r.router, "a", "b")
		expect(t, r.router, map[string]string{"GET /up": "healthy", "POST /up": "a/post /", "PUT /up": "405"})
		fixture.ExpectActive(t, r.router, "a")
		fixture.ExpectProblem(t, r.router, "b", "reserved")
	})
}

func TestNoTenantShadowsAReservedPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		says := func(text string) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, text) })
		}
		r := newRig(t,
			router.Options{Reserved: map[string]http.Handler{"/r/healthz": says("ok")}, NotFound: says("fallback")})
		r.route("a", "wide", "method: GET, prefix: /r/")
		r.route("b", "thief", "method: GET, relativeurl: /r/healthz")
		fixture.Add(t, r.router, "a", "b")
		expect(t, r.router, map[string]string{"GET /r/healthz": "ok", "GET /r/x": "a/wide /x", "GET /": "fallback"})
		fixture.ExpectProblem(t, r.router, "b", "is reserved")
	})
}

func TestTheHomePageIsATenantsBeforeItIsTheHosts(t *testing.T) {
	for _, key := range []string{"GET /", "/"} {
		synctest.Test(t, func(t *testing.T) {
			healthy := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "healthy") })
			r := newRig(t, router.Options{Reserved: map[string]http.Handler{key: healthy}})
			r.get("a", "t", "host: a.example, prefix: /")
			r.get("b", "t", "host: b.example, relativeurl: /")
			r.route("b", "post", "method: POST, relativeurl: /")
			fixture.Add(t, r.router, "a", "b")
			expect(t, r.router, map[string]string{"GET http://a.example/": "a/f /", "GET http://b.example/": "b/f /",
				"GET /": "healthy"})
			fixture.ExpectActive(t, r.router, "b")
		})
	}
}
