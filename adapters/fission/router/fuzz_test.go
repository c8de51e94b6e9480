package router_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/gorilla/mux"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
)

// FuzzRoutes gives one trigger any path. It must match what gorilla/mux would,
// leave older triggers alone, and leave no route behind.
func FuzzRoutes(f *testing.F) {
	for _, seed := range [][2]string{
		{"/x", "/x"}, {"/x", "/xy"}, {"/x", "/x/y"}, {"/x/", "/x"}, {"/", "/any/thing"}, {"/x", "//x"}, {"/a/../x", "/x"},
		{"", "/"}, {"x", "/x"}, {"/a b", "/a%20b"}, {"/é", "/%C3%A9/%ff"}, {"/steady", "/steady/x"},
		{"/u/{id}", "/u/a%2Fb"}, {"/u-{id:[0-9]+}/{n}", "/u-7/8/9"}, {"/{rest:.*}", "/1/2/"}, {"/{a}/{a}", "/1/2"},
		{"/{a:x|y}", "/y"}, {"/{a:[0-9]{2}}", "/12"}, {"/{a:(x)}", "/x"}, {"/{a:[}", "/["}, {"/{", "/{"}, {"/}", "/}"},
		{"/{}", "/x"},
		{`/{a:\Q}{b:\Q\E(x)?}`, `/)(%3FP<v1>\Q`}, {"/x/{a:x)|(?:y}", "/y"}, // These break out of their variable.
		{"/{a}.{b}/c", "/1.2.3/c"}, {"/x{a:[a-z/]+}y/z", "/xa/by/z"},
		{strings.Repeat("/x", 40), strings.Repeat("/x", 40)},
	} {
		for flags := range 4 {
			f.Add(seed[0], seed[1], flags&1 != 0, flags&2 != 0)
		}
	}
	f.Fuzz(func(t *testing.T, path, target string, prefix, encoded bool) {
		// The API server stores only valid text. To mux, U+FFFD would match any invalid byte.
		path = strings.ReplaceAll(strings.ToValidUTF8(path, ""), "\uFFFD", "")
		u, err := url.ParseRequestURI("/" + strings.TrimPrefix(target, "/"))
		if err != nil {
			u = &url.URL{Path: "/" + target}
		}
		synctest.Test(t, func(t *testing.T) { compareWithMux(t, path, u, prefix, encoded) })
	})
}

func compareWithMux(t *testing.T, path string, target *url.URL, prefix, encoded bool) {
	r := newRig(t, router.Options{UseEncodedPath: encoded})
	r.route("a", "neighbor", "methods: [GET, POST], relativeurl: /steady")
	r.route("b", "stranger", "methods: [GET, POST], relativeurl: /steady/x")
	fixture.Add(t, r.router, "a", "b")
	field := "relativeurl"
	if prefix {
		field = "prefix"
	}
	r.route("a", "f", fmt.Sprintf("method: GET, %s: %+q", field, path))

	status, _ := r.router.Status("a")
	isRefused := status.Err != nil && strings.Contains(status.Err.Error(), "error parsing regexp")

	var served *http.Request
	r.host.serve = func(req *http.Request) { served = req }
	serve := func(method string) (got outcome, trigger string) {
		served = nil
		answer := httptest.NewRecorder()
		r.router.ServeHTTP(answer, requestFor(method, target))
		got.Code = answer.Code
		if served == nil {
			return got, ""
		}
		rest, isAbsolute := strings.CutPrefix(served.URL.Path, "/")
		isTail := encoded || strings.HasSuffix(target.Path, rest)
		if !isAbsolute || !isTail {
			t.Errorf("%s was forwarded as %q", target, served.URL.Path)
		}
		for name := range served.Header {
			if strings.HasPrefix(name, paramsHeader) {
				got.setVariable(name, served.Header[name][0])
			}
		}
		return got, router.TriggerOf(served).Name
	}
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		got, trigger := serve(method)
		want, hasAnswer := askMux(path, prefix, encoded, requestFor(method, target))
		isOlderTriggers := trigger != "" && trigger != "f"
		if hasAnswer && !isRefused && !isOlderTriggers {
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s %q, %s %s (-mux +got):\n%s", field, path, method, target, diff)
			}
		}
	}
	expect(t, r.router, map[string]string{"GET /steady": "a/neighbor /", "GET /steady/x": "b/stranger /"})
	fixture.ExpectActive(t, r.router, "b")

	r.Delete("HTTPTrigger", "a", "f")
	if got, trigger := serve(http.MethodGet); trigger == "f" || got.Code == http.StatusMethodNotAllowed {
		t.Errorf("the deleted trigger still answers %d", got.Code)
	}
	fixture.ExpectActive(t, r.router, "a")
}

const paramsHeader = "X-Fission-Params-"

type outcome struct {
	Code      int
	Variables map[string]string // by header
}

func (o *outcome) setVariable(header, value string) {
	if o.Variables == nil {
		o.Variables = map[string]string{}
	}
	o.Variables[http.CanonicalHeaderKey(header)] = value
}

func requestFor(method string, target *url.URL) *http.Request {
	u := *target
	return &http.Request{Method: method, URL: &u, Header: http.Header{}}
}

// askMux registers a GET trigger as Fission does. It reports false where mux
// has no one answer: it panics, or two variables share a header.
func askMux(path string, prefix, encoded bool, req *http.Request) (want outcome, ok bool) {
	defer func() { ok = recover() == nil && ok }()
	ok = true
	handler := http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		for name, value := range mux.Vars(req) {
			want.setVariable(paramsHeader+name, value)
		}
		ok = len(want.Variables) == len(mux.Vars(req))
	})
	m := mux.NewRouter()
	if encoded {
		m.UseEncodedPath()
	}
	switch {
	case path == "":
		// Fission refuses such a trigger, so it has no route.
	case !prefix:
		m.Handle(path, handler).Methods(http.MethodGet)
	case strings.HasSuffix(path, "/"):
		m.PathPrefix(path).Handler(handler).Methods(http.MethodGet)
	default:
		m.Handle(path, handler).Methods(http.MethodGet)
		m.PathPrefix(path + "/").Handler(handler).Methods(http.MethodGet)
	}
	answer := httptest.NewRecorder()
	m.ServeHTTP(answer, req)
	want.Code = answer.Code
	return want, ok
}
