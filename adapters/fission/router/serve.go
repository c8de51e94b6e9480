package router

import (
	"cmp"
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
	homePath         = "/"
)

type triggerKey struct{}

// TriggerOf returns the trigger that routed a request to a function's handler,
// or nil for an internal route.
func TriggerOf(req *http.Request) *fission.HTTPTrigger {
	tr, _ := req.Context().Value(triggerKey{}).(*fission.HTTPTrigger)
	return tr
}

// ServeHTTP serves the triggers. It answers 405 if a route matches but for the method, and
// redirects a path that is not clean. Until each of the initial namespaces has started or
// failed, it answers 503 for all but the reserved paths.
func (s *HTTPTriggerSet) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	path, isClean := s.pathOf(w, req)
	if !isClean {
		return
	}
	reserved := s.opts.reserved(req.Method, path)
	if reserved != nil && path != homePath {
		reserved.ServeHTTP(w, req)
		return
	}
	owners := s.owners.Load()
	if owners != nil && !owners.isReady() && !owners.isClosing.Load() {
		unavailable(w)
		return
	}
	asked := request{host: hostOf(req), path: path, method: methodOf(req.Method)}
	if owners != nil {
		isAnswered := s.serveTrigger(w, req, owners, asked)
		if isAnswered {
			return
		}
	}
	switch {
	case reserved != nil:
		reserved.ServeHTTP(w, req)
	case owners != nil && owners.table.hasPath(asked):
		w.WriteHeader(http.StatusMethodNotAllowed)
	default:
		s.opts.NotFound.ServeHTTP(w, req)
	}
}

// serveTrigger gives req to the first matching trigger of its owner whose functions all have
// handlers. If triggers match but none can serve, it answers 503 or 404. If none matches, it writes
// nothing and reports false.
func (s *HTTPTriggerSet) serveTrigger(w http.ResponseWriter, req *http.Request, owners *owners, asked request) bool {
	var first *route
	var buffer [8]*route
	for _, r := range owners.table.lookUp(buffer[:0], asked) {
		if !r.pattern.matches(asked.path) {
			continue
		}
		t := r.claim.owner.run.Load()
		tr := r.claim.latest.Load()
		// A shutdown releases the namespaces one by one, so this one may be a rival of the true owner.
		if t == nil || !t.isServing() || owners.isClosing.Load() {
			unavailable(w)
			return true
		}
		if b := t.pick(tr); b != nil {
			ctx := context.WithValue(req.Context(), triggerKey{}, tr.object)
			path := tr.forwarded(r.pattern, asked.path)
			t.forward(w, outgoing(ctx, req, b, path, r.pattern.variables(asked.path), s.opts), b)
			return true
		}
		first = cmp.Or(first, r)
	}
	if first == nil {
		return false
	}
	if t := first.claim.owner.run.Load(); t == nil || t.awaitsHandler(first.claim.latest.Load()) {
		unavailable(w)
	} else {
		s.opts.NotFound.ServeHTTP(w, req)
	}
	return true
}

func unavailable(w http.ResponseWriter) {
	http.Error(w, "the namespace is not ready", http.StatusServiceUnavailable)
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
	path, isClean := s.pathOf(w, req)
	if !isClean {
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
		unavailable(w)
		return
	}
	var b *backend
	if t != nil {
		b = t.backends.Get(function)
	}
	if b == nil {
		http.NotFound(w, req)
		return
	}
	t.forward(w, outgoing(req.Context(), req, b, "/"+rest, nil, s.opts), b)
}

// isNamespace reports whether the first segment of an internal path names a namespace, and not a
// function of the namespace "default".
func (s *HTTPTriggerSet) isNamespace(name string) bool {
	if name == defaultNamespace {
		fn, _ := s.functions.Get(name, name)
		return fn == nil
	}
	_, err := s.tenants.Find(name)
	return !errors.Is(err, informerset.ErrNotWatched)
}

// pathOf returns the path to match. If req's path is not clean, it answers with a redirect to the
// clean one, and reports false.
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

// hostOf returns req's host in lower case, without a port or a final dot.
func hostOf(req *http.Request) string {
	host := req.Host
	if strings.Contains(host, ":") {
		if bare, _, err := net.SplitHostPort(host); err == nil {
			host = bare
		}
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// outgoing returns a copy of req as the function is to see it.
func outgoing(
	ctx context.Context, req *http.Request, b *backend, path string, variables map[string]string, opts Options,
) *http.Request {
	out := req.Clone(ctx)
	setPath(out.URL, path, opts.UseEncodedPath)
	if out.Header == nil {
		out.Header = http.Header{}
	}
	for name := range out.Header {
		// A caller must not be able to forge the value of a variable.
		if strings.HasPrefix(name, "X-Fission-Params-") {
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
	return out
}
