package tenanttest

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// nobody is a user to whom nothing is bound. The server's 403 names it.
const nobody = "tenanttest:forbidden"

// A transport applies the faults to the manager's requests.
type transport struct {
	faults *faults
	next   http.RoundTripper
}

// WrappedRoundTripper lets client-go find the connections.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

// RoundTrip blocks a slow tenant's request until its delay is over, or its context ends.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	namespace := namespaceOf(req)
	if namespace == "" {
		return t.next.RoundTrip(req)
	}
	if err := t.faults.hold(req.Context(), namespace); err != nil {
		if req.Body != nil {
			// A RoundTripper must close the body, even if it fails.
			_ = req.Body.Close()
		}
		return nil, err
	}
	switch {
	case forbids(t.faults.in(namespace)):
		return t.next.RoundTrip(asNobody(req))
	case req.URL.Query().Get("watch") == "true":
		return t.watch(req, namespace)
	}
	return t.next.RoundTrip(req)
}

// namespaceOf returns the namespace that a request is within. That is "" for a request across all
// namespaces, and for one about the Namespace object itself or its subresources.
func namespaceOf(req *http.Request) string {
	_, below, _ := strings.Cut(req.URL.Path, "/namespaces/")
	namespace, below, _ := strings.Cut(below, "/")
	if below == "" || below == "status" || below == "finalize" {
		return ""
	}
	return namespace
}

// asNobody returns a copy of req that impersonates the user without rights. It replaces any
// impersonation that req has, whose groups could bring rights with them.
func asNobody(req *http.Request) *http.Request {
	req = req.Clone(req.Context())
	for name := range req.Header {
		if strings.HasPrefix(name, "Impersonate-") {
			req.Header.Del(name)
		}
	}
	req.Header.Set(authenticationv1.ImpersonateUserHeader, nobody)
	return req
}

// watch opens a watch that Forbid can end.
func (t *transport) watch(req *http.Request, namespace string) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	resp, err := t.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	body := &watchBody{body: resp.Body, faults: t.faults, cancel: cancel}
	t.faults.track(body, namespace)
	resp.Body = body
	return resp, nil
}

// A watchBody is the body of an open watch. Once it has been ended, its reader takes it for a watch
// that has timed out.
type watchBody struct {
	body    io.ReadCloser
	faults  *faults
	cancel  context.CancelFunc
	isEnded atomic.Bool
}

func (w *watchBody) end() {
	w.isEnded.Store(true)
	w.cancel()
}

func (w *watchBody) Read(buf []byte) (int, error) {
	n, err := w.body.Read(buf)
	if w.isEnded.Load() {
		return 0, io.EOF
	}
	return n, err
}

func (w *watchBody) Close() error {
	defer w.cancel()
	w.faults.forget(w)
	return w.body.Close()
}
