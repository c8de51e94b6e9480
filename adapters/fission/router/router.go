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
	"strings"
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

// Options configure an HTTPTriggerSet. The zero value works.
type Options struct {
	// Reserved holds exact paths, such as /router-healthz, that no trigger can shadow. A key
	// such as "POST /login" reserves one method, and leaves triggers the rest. The path "/"
	// is tenants' home page, so its handler answers only if no trigger does.
	Reserved map[string]http.Handler

	// NotFound answers what no trigger matches. The default is a plain 404.
	NotFound http.Handler

	// UseEncodedPath matches the escaped path, so that %2F is not a slash.
	UseEncodedPath bool

	// Policy decides what each namespace may claim, as ByAnnotations does. By default every
	// trigger is allowed, and is Exclusive. It needs Namespaces.
	Policy Policy

	// Namespaces is usually kube.CoreV1().Namespaces(). With a Policy, the router lists and
	// watches each tenant's Namespace through it.
	Namespaces informerset.Client[*corev1.NamespaceList]

	// PatternSteps bounds the steps of one namespace's templates together, because other
	// namespaces' requests may have to run them. A plain variable is one step, and [0-9]{4}
	// is four. The youngest triggers are refused. The default is 20,000.
	PatternSteps int

	// StopGrace is how long the requests in flight may go on once their namespace stops.
	// The default is 5 seconds.
	StopGrace time.Duration

	// Lifecycle configures the adapter when it is driven alone.
	Lifecycle lifecycle.Options
}

func (o Options) check() error {
	for key, handler := range o.Reserved {
		path := key
		if name, rest, _ := strings.Cut(key, " "); methodOf(name) != otherMethod {
			path = rest
		}
		if handler == nil || path != cleanPath(path) {
			return fmt.Errorf("reserved path %q must be clean and have a handler", key)
		}
	}
	if o.Policy != nil && o.Namespaces == nil {
		return errors.New("a Policy needs Options.Namespaces")
	}
	if o.PatternSteps < 0 || o.StopGrace < 0 {
		return errors.New("PatternSteps or StopGrace is negative")
	}
	return nil
}

// reserved returns the host's handler for a request, or nil.
func (o Options) reserved(method, path string) http.Handler {
	if len(o.Reserved) == 0 {
		return nil
	}
	if handler := o.Reserved[method+" "+path]; handler != nil {
		return handler
	}
	return o.Reserved[path]
}

// reserves reports whether the host takes path from triggers for all of methods.
func (o Options) reserves(path string, methods methodSet) bool {
	for m := range methods.all() {
		if o.reserved(m.String(), path) == nil {
			return false
		}
	}
	return methods != 0 && path != homePath
}

// An HTTPTriggerSet is the public http.Handler. A namespace's routes are served
// when its start has returned, and gone as soon as its stop begins.
type HTTPTriggerSet struct {
	*fission.Driver
	host Host
	opts Options
	// The triggers have a Set apart from the functions, so that a namespace has its claims
	// even if it cannot read those.
	triggerSet  *informerset.Set[string]
	triggers    *informerset.View[string, *fission.HTTPTrigger]
	namespaces  *informerset.View[string, *corev1.Namespace] // It is nil without a Policy.
	functionSet *informerset.Set[string]
	functions   *informerset.View[string, *fission.Function]
	tenants     kit.Values[string, *tenant]
	owners      atomic.Pointer[owners] // It is nil until there is a Lifecycle.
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
	routes, backends := adapter.NewWatches(cluster, nil), adapter.NewWatches(cluster, nil)
	s := &HTTPTriggerSet{
		host: host, opts: opts,
		triggerSet: routes.Set, triggers: routes.HTTPTriggers(), functionSet: backends.Set, functions: backends.Functions(),
	}
	err := errors.Join(opts.check(), routes.Err(), backends.Err())
	if err == nil && opts.Policy != nil {
		clientFor := func(name string) namedClient { return namedClient{opts.Namespaces, name} }
		s.namespaces, err = informerset.Watch(s.triggerSet, "namespaces", informerset.Reflector(clientFor, informerset.FeedOptions[*corev1.Namespace]{}))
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

// ownersOn begins with no claims when l takes the place of another Lifecycle.
func (s *HTTPTriggerSet) ownersOn(l *lifecycle.Lifecycle[string]) *owners {
	current := s.owners.Load()
	if current == nil || current.lifecycle != l {
		// If two starts get here at once, both use the one that is stored.
		s.owners.CompareAndSwap(current, &owners{lifecycle: l, patternSteps: s.opts.PatternSteps, held: map[string]heldOwner{}})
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
	if err := s.Enter(ctx, scope); err != nil {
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
