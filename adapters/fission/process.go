package fission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// DefaultSelector selects the namespaces that a Process serves, besides its static ones.
const DefaultSelector = "fission.io/managed=true"

// ProcessOptions configure a Process. The zero value works.
type ProcessOptions struct {
	// Selector is in kubectl's syntax. The default is DefaultSelector.
	Selector string
	// Settings name the static namespaces, and where the pods and builders of "default"
	// are. By default they are read from the environment, as by SettingsFromEnv.
	Settings *Settings
	// Wrap may put a source of its own around the labelled and static namespaces,
	// such as one from package shard or offboard.
	Wrap func(lifecycle.Source[string]) (lifecycle.Source[string], error)
	// Lifecycle has the logger and the timeouts.
	Lifecycle lifecycle.Options
}

// A Process is the wiring that each of Fission's processes needs. It runs its
// components in the namespaces that have the label, and in the static ones.
type Process struct {
	settings  Settings
	lifecycle *lifecycle.Lifecycle[string]
	source    *resolver.Resolver[string]
}

// NewProcess returns a Process with no components. namespaces is usually
// kube.CoreV1().Namespaces(), and needs the rights to list and watch them.
func NewProcess[L runtime.Object](namespaces informerset.Client[L], opts ProcessOptions) (*Process, error) {
	if namespaces == nil {
		return nil, errors.New("fission: the client for namespaces is nil")
	}
	selector := cmp.Or(opts.Selector, DefaultSelector)
	parsed, err := resolver.ParseSelector(selector)
	if err != nil {
		return nil, fmt.Errorf("fission: %w", err)
	}
	if parsed.Empty() {
		return nil, fmt.Errorf("fission: the selector %q is blank, and would select every namespace", selector)
	}
	settings, err := opts.settings()
	if err != nil {
		return nil, fmt.Errorf("fission: %w", err)
	}
	source := resolver.New(resolver.Namespaces(namespaces, selector), resolver.Static(settings.ResourceNamespaces...))
	if opts.Wrap != nil {
		wrapped, err := opts.Wrap(source)
		if err != nil {
			return nil, err
		}
		source = resolver.New(wrapped)
	}
	return &Process{settings: settings, lifecycle: lifecycle.New[string](opts.Lifecycle), source: source}, nil
}

func (o ProcessOptions) settings() (Settings, error) {
	if o.Settings != nil {
		return *o.Settings, nil
	}
	return SettingsFromEnv(os.Getenv)
}

// Settings returns the namespace settings, to give to executor.NewShared and to the environment
// watcher.
func (p *Process) Settings() Settings { return p.settings }

// Lifecycle returns the Lifecycle that runs the components, for status and metrics.
func (p *Process) Lifecycle() *lifecycle.Lifecycle[string] { return p.lifecycle }

// Add adds components before Run. In each namespace a component syncs its watches before
// it calls its host, and waits for no other, so one that lacks a right fails alone.
func (p *Process) Add(components ...Component) error { return p.register(components) }

// AddAfter is Add for components that depend on the component first. In each namespace they start
// once first has started, and stop before it stops.
func (p *Process) AddAfter(first Component, components ...Component) error {
	if first == nil {
		return errors.New("fission: a component is nil")
	}
	return p.register(components, first.driver().name)
}

func (p *Process) register(components []Component, after ...string) error {
	for _, c := range components {
		if c == nil {
			return errors.New("fission: a component is nil")
		}
		if watcher, ok := c.(*Watcher); ok && watcher.err != nil {
			return watcher.err
		}
		if err := p.lifecycle.Register(c.driver().name, c, after...); err != nil {
			return err
		}
	}
	return nil
}

// Run blocks until ctx ends, and every namespace has stopped. A Process runs once.
func (p *Process) Run(ctx context.Context) error { return p.lifecycle.Run(ctx, p.source) }

// Ready returns the handler for a readiness probe. It answers 200 once each of the
// initial namespaces has started or failed, so one bad tenant does not keep it at 503.
func (p *Process) Ready() http.Handler { return statuspage.Ready(p.lifecycle) }
