// Package router serves the HTTPTriggers and Functions of live namespaces. It
// keeps the rules of package fission.
//
// All namespaces share one URL space, and each request belongs to one of them: the one
// whose trigger has matched its host, path and method for the longest. So a new or edited
// trigger gets only the requests that no other namespace has. The prefix "/" without a
// host is the exception, and yields to every other trigger. Triggers that were created in
// the same second go by their UIDs, so that replicas agree. A [Policy] can confine
// namespaces, and let them share.
//
// Among that namespace's triggers, the winner is:
//
//  1. an exact path, then the route with the most literal directories;
//  2. among those, one that names the host;
//  3. then a template before a plain prefix;
//  4. then the oldest.
//
// A namespace keeps its requests while it cannot serve them. They get 503 while it starts
// or has failed, and 404 while a function is missing. A trigger with a [Problem] marks its
// namespace Degraded, and harms no other route.
package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const defaultStopGrace = 5 * time.Second

// A Host does the proxying.
type Host interface {
	fission.StopListener

	// FunctionHandler returns the handler for one generation of a function, and
	// is called again when that changes. If it fails, the previous handler serves
	// until a retry succeeds. It should not block: a namespace's start waits for
	// the first call for each of its functions.
	//
	// Requests arrive with the path to forward and the X-Fission headers set. The
	// namespace's stop gives them Options.StopGrace, and then cancels their contexts, makes
	// their writes fail, and waits for them.
	FunctionHandler(ctx context.Context, fn *fission.Function) (http.Handler, error)
}

// An HTTPTriggerSet is the public http.Handler. A namespace's routes are served
// when its start has returned, and gone as soon as its stop begins.
type HTTPTriggerSet struct {
	*fission.Driver
	host Host
	opts Options
	// The triggers and the functions have a Set each, so that a namespace has its claims even if it
	// cannot read its functions.
	triggerSet *informerset.Set[string]
	triggers   *informerset.View[string, *fission.HTTPTrigger]
	// namespaces watches each tenant's own Namespace, and is nil without a Policy.
	namespaces  *informerset.View[string, *corev1.Namespace]
	functionSet *informerset.Set[string]
	functions   *informerset.View[string, *fission.Function]
	tenants     kit.Values[string, *tenant]
	// owners is nil until there is a Lifecycle.
	owners atomic.Pointer[owners]
}

// New returns an HTTPTriggerSet with no namespaces.
func New(cluster fission.Cluster, host Host, opts Options) (*HTTPTriggerSet, error) {
	if host == nil {
		return nil, errors.New("router: the Host is nil")
	}
	opts.Reserved = maps.Clone(opts.Reserved)
	opts.PatternSteps = cmp.Or(opts.PatternSteps, defaultPatternSteps)
	opts.StopGrace = cmp.Or(opts.StopGrace, defaultStopGrace)
	if opts.NotFound == nil {
		opts.NotFound = http.NotFoundHandler()
	}
	routes := adapter.NewWatches(cluster, nil)
	backends := adapter.NewWatches(cluster, nil)
	s := &HTTPTriggerSet{
		host:        host,
		opts:        opts,
		triggerSet:  routes.Set,
		triggers:    routes.HTTPTriggers(),
		functionSet: backends.Set,
		functions:   backends.Functions(),
	}
	err := errors.Join(opts.check(), routes.Err(), backends.Err())
	if err == nil && opts.Policy != nil {
		clientFor := func(name string) namedClient { return namedClient{opts.Namespaces, name} }
		feed := informerset.Reflector(clientFor, informerset.FeedOptions[*corev1.Namespace]{})
		s.namespaces, err = informerset.Watch(s.triggerSet, "namespaces", feed)
	}
	if err != nil {
		return nil, fmt.Errorf("router: %w", err)
	}
	s.Driver = fission.NewDriver("router", s, opts.Lifecycle, s.triggerSet, s.functionSet, &s.tenants)
	return s, nil
}

// Triggers returns the watch on HTTPTriggers, for a host that keeps Ingresses.
func (s *HTTPTriggerSet) Triggers() *informerset.View[string, *fission.HTTPTrigger] {
	return s.triggers
}

// Functions returns the watch on Functions.
func (s *HTTPTriggerSet) Functions() *informerset.View[string, *fission.Function] {
	return s.functions
}

// Bind implements lifecycle.Binder.
func (s *HTTPTriggerSet) Bind(l *lifecycle.Lifecycle[string]) {
	s.ownersOn(l)
	s.Driver.Bind(l)
}

// ownersOn returns the claims on l. If l takes the place of another Lifecycle, it begins with none.
func (s *HTTPTriggerSet) ownersOn(l *lifecycle.Lifecycle[string]) *owners {
	current := s.owners.Load()
	if current == nil || current.lifecycle != l {
		next := &owners{lifecycle: l, patternSteps: s.opts.PatternSteps, held: map[string]heldOwner{}}
		// If two starts get here at once, both use the one that is stored.
		s.owners.CompareAndSwap(current, next)
	}
	return s.owners.Load()
}

// Start implements lifecycle.Subscriber.
func (s *HTTPTriggerSet) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	adapter.DeferStopped(scope, s.host)
	t := newTenant(s, s.ownersOn(scope.Lifecycle()), scope)
	// The claims come first, so that no rival gets a request whatever fails or hangs below.
	if err := s.triggerSet.Start(ctx, scope); err != nil {
		return err
	}
	if err := t.followTriggers(ctx); err != nil {
		return err
	}
	if err := adapter.StartSets(ctx, scope, s.host, s.functionSet); err != nil {
		return err
	}
	if err := s.MarkRunning(ctx, scope); err != nil {
		return err
	}
	if err := t.followFunctions(ctx); err != nil {
		return err
	}
	s.tenants.Put(scope, t)
	t.hasStarted.Store(true)
	t.owner.reportAll()
	return nil
}
