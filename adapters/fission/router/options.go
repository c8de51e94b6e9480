package router

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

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

// reserves reports whether the host takes path from triggers for all of methods. It never takes the
// home page.
func (o Options) reserves(path string, methods methodSet) bool {
	for m := range methods.all() {
		if o.reserved(m.String(), path) == nil {
			return false
		}
	}
	return methods != 0 && path != homePath
}
