package router

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
)

const (
	internalPrefix   = "/fission-function/"
	defaultNamespace = "default"
)

type triggerKey struct{}

// TriggerOf returns the trigger that routed a request to a function's handler,
// or nil for an internal route.
func TriggerOf(req *http.Request) *fission.HTTPTrigger {
	tr, _ := req.Context().Value(triggerKey{}).(*fission.HTTPTrigger)
	return tr
}

// ServeHTTP serves the triggers. It answers 405 if a route matches but for the
// method, and redirects a path that is not clean.
func (s *HTTPTriggerSet) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	path, clean := s.pathOf(w, req)
	if !clean {
		return
	}
	if reserved := s.reserved(req.Method, path); reserved != nil {
		reserved.ServeHTTP(w, req)
		return
	}
	m := s.table.lookUp(hostOf(req), path, methodBit(req.Method))
	switch {
	case m.route != nil:
		tr := m.route.trigger
		ctx := context.WithValue(req.Context(), triggerKey{}, tr.object)
		if !tr.tenant.forward(ctx, w, req, m.backend, m.route.forwarded(path), m.route.variables(path)) {
			s.opts.NotFound.ServeHTTP(w, req)
		}
	case m.wrongMethod:
		w.WriteHeader(http.StatusMethodNotAllowed)
	default:
		s.opts.NotFound.ServeHTTP(w, req)
	}
}

func (s *HTTPTriggerSet) reserved(method, path string) http.Handler {
	if len(s.opts.Reserved) == 0 {
		return nil
	}
	if handler := s.opts.Reserved[method+" "+path]; handler != nil {
		return handler
	}
	return s.opts.Reserved[path]
}

// Internal returns the handler that reaches every function, by any method, at
// /fission-function/<namespace>/<name> and below. It bypasses triggers, so keep
// it off the public listener.
//
// Functions of the namespace "default" are at /fission-function/<name>. One that
// is named like a live namespace keeps that exact path only: everything below
// belongs to the namespace. They are at /fission-function/default/<name> too, unless
// one of them is named "default".
func (s *HTTPTriggerSet) Internal() http.Handler { return http.HandlerFunc(s.serveInternal) }

func (s *HTTPTriggerSet) serveInternal(w http.ResponseWriter, req *http.Request) {
	path, clean := s.pathOf(w, req)
	if !clean {
		return
	}
	rest, ok := strings.CutPrefix(path, internalPrefix)
	if !ok {
		http.NotFound(w, req)
		return
	}
	namespace := defaultNamespace
	function, rest, _ := strings.Cut(rest, "/")
	if rest != "" && s.isNamespace(function) {
		namespace = function
		function, rest, _ = strings.Cut(rest, "/")
	}
	t, err := s.tenants.Find(namespace)
	if errors.Is(err, informerset.ErrNotSynced) {
		http.Error(w, "the namespace is not ready", http.StatusServiceUnavailable)
		return
	}
	var b *backend
	if t != nil {
		b = t.backend(function)
	}
	if b == nil || !t.forward(req.Context(), w, req, b, "/"+rest, nil) {
		http.NotFound(w, req)
	}
}

func (s *HTTPTriggerSet) isNamespace(name string) bool {
	if name == defaultNamespace {
		fn, _ := s.functions.Get(name, name)
		return fn == nil
	}
	_, err := s.tenants.Find(name)
	return !errors.Is(err, informerset.ErrNotWatched)
}

// pathOf returns the path to match, or answers with a redirect to the clean one.
func (s *HTTPTriggerSet) pathOf(w http.ResponseWriter, req *http.Request) (string, bool) {
	path := req.URL.Path
	if s.opts.UseEncodedPath {
		path = req.URL.EscapedPath()
	}
	clean := cleanPath(path)
	if clean == path {
		return path, true
	}
	location := *req.URL
	setPath(&location, clean, s.opts.UseEncodedPath)
	w.Header().Set("Location", location.String())
	w.WriteHeader(http.StatusMovedPermanently)
	return "", false
}

func hostOf(req *http.Request) string {
	host := req.Host
	if strings.Contains(host, ":") {
		if bare, _, err := net.SplitHostPort(host); err == nil {
			host = bare
		}
	}
	return strings.ToLower(host)
}

// forward reports false, having written nothing, if the namespace has stopped.
func (t *tenant) forward(
	ctx context.Context, w http.ResponseWriter, req *http.Request, b *backend, path string, variables map[string]string,
) bool {
	return t.scope.Do(ctx, func(ctx context.Context) error {
		out := req.Clone(ctx)
		setPath(out.URL, path, t.set.opts.UseEncodedPath)
		if out.Header == nil {
			out.Header = http.Header{}
		}
		for name := range out.Header {
			if strings.HasPrefix(name, "X-Fission-Params-") { // a caller must not be able to forge one
				delete(out.Header, name)
			}
		}
		for name, value := range variables {
			out.Header.Set("X-Fission-Params-"+name, value)
		}
		out.Header.Set("X-Fission-Full-Url", req.URL.String())
		out.Header.Set("X-Fission-Function-Uid", string(b.function.UID))
		out.Header.Set("X-Fission-Function-Name", b.function.Name)
		out.Header.Set("X-Fission-Function-Namespace", b.function.Namespace)
		out.Header.Set("X-Fission-Function-ResourceVersion", b.function.ResourceVersion)
		b.handler.ServeHTTP(w, out)
		return nil
	}) == nil
}
