package router_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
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

type world struct {
	*fixture.Cluster
	t      testing.TB
	host   *host
	router *router.HTTPTriggerSet
}

func newWorld(t testing.TB, opts router.Options) *world {
	w := &world{Cluster: fixture.New(t), t: t, host: &host{}}
	var err error
	if w.router, err = router.New(w.Fission(), w.host, opts); err != nil {
		t.Fatal(err)
	}
	return w
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, router.Options{})) })
}

// route creates a function and a trigger for it, both under name.
func (w *world) route(namespace, name, spec string) {
	w.Apply("Function", namespace, name, "spec: {}")
	w.trigger(namespace, name, spec)
}

func (w *world) trigger(namespace, name, spec string) {
	w.Apply("HTTPTrigger", namespace, name, fmt.Sprintf("spec: {functionref: {type: name, name: %s}, %s}", name, spec))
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

func (w *world) expect(request, want string) {
	w.t.Helper()
	expect(w.t, w.router, map[string]string{request: want})
}

// servedBy returns the namespace that answers a GET, or else the code.
func servedBy(h http.Handler, target string) string {
	namespace, _, _ := strings.Cut(ask(h, "GET "+target), "/")
	return namespace
}
