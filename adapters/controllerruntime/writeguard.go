package controllerruntime

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
)

// A writeGuard keeps Options.Finalizers out of the next namespace with a deleted tenant's name. That
// tenant runs on for as long as its source lags, and no drain would visit the new namespace.
//
// It is a transport, because a reconciler can come by an object in many ways, cached or not, but
// every finalizer that it adds passes here.
type writeGuard struct {
	tenants *Tenants
	prefix  string // of each path, for a server behind a proxy
	next    http.RoundTripper
}

// withWriteGuard returns copies of config and httpClient whose requests pass a writeGuard. httpClient
// may be nil.
func (t *Tenants) withWriteGuard(config *rest.Config, httpClient *http.Client) (*rest.Config, *http.Client, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, nil, err
	}
	wrap := func(next http.RoundTripper) http.RoundTripper {
		return writeGuard{tenants: t, prefix: strings.TrimSuffix(server.Path, "/"), next: next}
	}
	config = rest.CopyConfig(config)
	config.Wrap(wrap)
	if httpClient != nil {
		own := *httpClient
		if own.Transport == nil {
			own.Transport = http.DefaultTransport
		}
		own.Transport = wrap(own.Transport)
		httpClient = &own
	}
	return config, httpClient, nil
}

// WrappedRoundTripper lets client-go find the connections.
func (g writeGuard) WrappedRoundTripper() http.RoundTripper { return g.next }

// RoundTrip blocks a write that may add a finalizer until the server has confirmed the tenant's
// namespace, or the request's context ends.
func (g writeGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	w, isWrite := g.writeOf(req)
	if !isWrite {
		return g.next.RoundTrip(req)
	}
	tenant, isRunning := g.tenants.running.Get(w.namespace)
	if !isRunning {
		return g.next.RoundTrip(req)
	}
	body, err := io.ReadAll(req.Body)
	_ = req.Body.Close()
	if err == nil && g.mayAddFinalizer(w, body) {
		err = tenant.cache.Confirm(req.Context())
	}
	if err != nil {
		return nil, err
	}
	again := *req
	again.Body = io.NopCloser(bytes.NewReader(body))
	return g.next.RoundTrip(&again)
}

// A write is a request that creates or changes one namespaced object. The name of a new one is "".
type write struct{ namespace, resource, name string }

// writeOf parses req, and reports whether it is a write that can set finalizers. Of the subresources
// only the status is, through which built-in kinds take finalizers too.
func (g writeGuard) writeOf(req *http.Request) (w write, isWrite bool) {
	isWrite = req.Method == http.MethodPost || req.Method == http.MethodPut || req.Method == http.MethodPatch
	if !isWrite || req.Body == nil {
		return w, false
	}
	_, path, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, g.prefix), "/namespaces/")
	w.namespace, path, _ = strings.Cut(path, "/")
	w.resource, path, _ = strings.Cut(path, "/")
	w.name, path, _ = strings.Cut(path, "/")
	isObjectOrStatus := path == "" || path == "status"
	return w, w.resource != "" && isObjectOrStatus
}

// mayAddFinalizer reports whether the write may put one of Options.Finalizers on an object that lacks
// it. It searches the bytes, since JSON, protobuf and each type of patch all spell a name out. A false
// alarm costs at most one request for the namespace.
func (g writeGuard) mayAddFinalizer(w write, body []byte) bool {
	return slices.ContainsFunc(g.tenants.opts.Finalizers, func(finalizer string) bool {
		return bytes.Contains(body, []byte(finalizer)) && !g.isUpdateOfHolder(w, body, finalizer)
	})
}

// isUpdateOfHolder reports whether the write has the UID of an object that holds finalizer already.
// The server refuses it for any other object.
func (g writeGuard) isUpdateOfHolder(w write, body []byte, finalizer string) bool {
	all, _ := g.tenants.group.Collections(w.namespace)
	return slices.ContainsFunc(all, func(collection caches.Collection) bool {
		resource, _, _ := strings.Cut(collection.Resource(), ".")
		if resource != w.resource {
			return false
		}
		obj, err := collection.Get(w.name)
		if err != nil || obj.GetUID() == "" {
			return false
		}
		return slices.Contains(obj.GetFinalizers(), finalizer) && bytes.Contains(body, []byte(obj.GetUID()))
	})
}
