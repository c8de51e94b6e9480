package router_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// host answers with "<namespace>/<function> <forwarded path>".
type host struct {
	fixture.Calls
	serve func(*http.Request)
}

func (h *host) FunctionHandler(ctx context.Context, fn *fission.Function) (http.Handler, error) {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if h.serve != nil {
			h.serve(req)
		}
		_, _ = fmt.Fprintf(w, "%s/%s %s", fn.Namespace, fn.Name, req.URL.EscapedPath()) //nolint:gosec // a test's echo
	}), h.Record(ctx, "handler %s/%s", fn.Namespace, fn.Name)
}

type rig struct {
	*fixture.Cluster
	t      testing.TB
	host   *host
	router *router.HTTPTriggerSet
}

func newRig(t testing.TB, opts router.Options) *rig {
	r := &rig{Cluster: fixture.New(t), t: t, host: &host{}}
	var err error
	r.router, err = router.New(r.Fission(), r.host, opts)
	assert.NoError(t, err)
	return r
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, router.Options{})) })
}

// route creates a function and a trigger for it, both under name.
func (r *rig) route(namespace, name, spec string) {
	r.Apply("Function", namespace, name, "spec: {}")
	r.trigger(namespace, name, spec)
}

func (r *rig) trigger(namespace, name, spec string) {
	r.Apply("HTTPTrigger", namespace, name, fmt.Sprintf("spec: {functionref: {type: name, name: %s}, %s}", name, spec))
}

// ask takes "METHOD target", and returns the body of a 200 or else the code.
func ask(h http.Handler, request string) string {
	method, target, _ := strings.Cut(request, " ")
	answer := httptest.NewRecorder()
	h.ServeHTTP(answer, httptest.NewRequest(method, target, nil))
	if answer.Code != http.StatusOK {
		return strings.TrimSpace(fmt.Sprint(answer.Code, " ", answer.Header().Get("Location")))
	}
	return answer.Body.String()
}

func expect(t testing.TB, h http.Handler, answers map[string]string) {
	t.Helper()
	for request, want := range answers {
		if got := ask(h, request); got != want {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func (r *rig) expect(request, want string) {
	r.t.Helper()
	expect(r.t, r.router, map[string]string{request: want})
}

// servedBy returns the namespace that answers a GET, or else the code.
func servedBy(h http.Handler, target string) string {
	namespace, _, _ := strings.Cut(ask(h, "GET "+target), "/")
	return namespace
}

// get creates a GET trigger for the function "f", a second after whatever came before. It creates
// that function too if need be.
func (r *rig) get(namespace, name, spec string) {
	time.Sleep(time.Second)
	if r.Get("Function", namespace, "f") == nil {
		r.Apply("Function", namespace, "f", "spec: {}")
	}
	r.Apply("HTTPTrigger", namespace, name, "spec: {functionref: {type: name, name: f}, method: GET, "+spec+"}")
}

// replica returns another router on the same cluster.
func (r *rig) replica(opts router.Options, namespaces ...string) *router.HTTPTriggerSet {
	other, err := router.New(r.Fission(), r.host, opts)
	assert.NoError(r.t, err)
	fixture.Add(r.t, other, namespaces...)
	return other
}
