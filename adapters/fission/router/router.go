// Package router serves the HTTPTriggers and Functions of live namespaces. It
// keeps the rules of package fission.
//
// All namespaces share one URL space. Of the routes that match a request and
// allow its method, the winner is:
//
//  1. an exact path, then the route with the most literal directories;
//  2. among those, one that names the host;
//  3. then a template before a plain prefix;
//  4. then the oldest trigger; within one second, the one that had the lower
//     resource version when it was first seen.
//
// A trigger that loses its own route to an older one, is invalid, or names a
// missing function marks its namespace Degraded. No other route is harmed.
//
// A path may have 8,192 bytes. A template may have 1,024, and its patterns 2,000
// steps with their repeats written out.
package router

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A Host does the proxying.
type Host interface {
	fission.StopListener

	// FunctionHandler returns the handler for one generation of a function, and
	// is called again when that changes. If it fails, the previous handler serves
	// until a retry succeeds. It should not block: a namespace's start waits for
	// the first call for each of its functions.
	//
	// Requests arrive with the path to forward and the X-Fission headers set.
	// The namespace's stop cancels their contexts and waits for them, so drain
	// the HTTP server before shutting down.
	FunctionHandler(ctx context.Context, fn *fission.Function) (http.Handler, error)
}

// Options configure an HTTPTriggerSet. The zero value works.
type Options struct {
	// Reserved holds exact paths, such as /router-healthz, that no trigger can
	// shadow. A key such as "GET /" reserves one method, and leaves triggers the rest.
	Reserved map[string]http.Handler

	// NotFound answers what no trigger matches. The default is a plain 404.
	NotFound http.Handler

	// UseEncodedPath matches the escaped path, so that %2F is not a slash.
	UseEncodedPath bool

	// Lifecycle configures the adapter when it is driven alone.
	Lifecycle lifecycle.Options
}

// An HTTPTriggerSet is the public http.Handler. A namespace's routes are served
// when its start has returned, and gone as soon as its stop begins.
type HTTPTriggerSet struct {
	*fission.Driver
	host      Host
	opts      Options
	set       *informerset.Set[string]
	triggers  *informerset.View[string, *fission.HTTPTrigger]
	functions *informerset.View[string, *fission.Function]
	tenants   kit.Values[string, *tenant]
	table     table
}

// New returns an HTTPTriggerSet with no namespaces.
func New(cluster fission.Cluster, host Host, opts Options) (*HTTPTriggerSet, error) {
	if host == nil {
		return nil, errors.New("router: the Host is nil")
	}
	for key, handler := range opts.Reserved {
		path := key
		if method, rest, _ := strings.Cut(key, " "); methodBit(method) != 0 {
			path = rest
		}
		if handler == nil || path != cleanPath(path) {
			return nil, fmt.Errorf("router: reserved path %q must be clean and have a handler", key)
		}
	}
	opts.Reserved = maps.Clone(opts.Reserved)
	if opts.NotFound == nil {
		opts.NotFound = http.NotFoundHandler()
	}
	watches := adapter.NewWatches(cluster, nil)
	s := &HTTPTriggerSet{host: host, opts: opts, set: watches.Set, triggers: watches.HTTPTriggers(), functions: watches.Functions()}
	if err := watches.Err(); err != nil {
		return nil, fmt.Errorf("router: %w", err)
	}
	s.Driver = fission.NewDriver("router", s, opts.Lifecycle, s.set, &s.tenants)
	return s, nil
}

// Triggers returns the watch on HTTPTriggers, for a host that keeps Ingresses.
func (s *HTTPTriggerSet) Triggers() *informerset.View[string, *fission.HTTPTrigger] {
	return s.triggers
}

// Start implements lifecycle.Subscriber.
func (s *HTTPTriggerSet) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := adapter.Begin(ctx, scope, s.host, s.set); err != nil {
		return err
	}
	t := newTenant(s, scope)
	scope.Defer(t.withdraw)

	queue := kit.NewQueue(scope, "function", adapter.Workers, t.syncFunction)
	err := adapter.Follow(ctx, scope, s.functions, func(e informerset.Event[string, *fission.Function]) {
		if e.Type == informerset.Deleted {
			t.setBackend(e.Object.Name, nil) // now, even if the host is busy
		}
		queue.Add(e.Object.Name)
	})
	if err != nil {
		return err
	}
	if err := queue.WaitTried(ctx); err != nil {
		return fmt.Errorf("waiting for the host's function handlers: %w", err)
	}
	if err := adapter.Follow(ctx, scope, s.triggers, t.onTrigger); err != nil {
		return err
	}
	s.tenants.Put(scope, t)
	t.started.Store(true)
	return nil
}
