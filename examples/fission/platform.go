package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/container"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/newdeploy"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/shard"
)

// A platform is the part of this program that a Fission fork would write. The
// tour and the real cluster run the same one.
type platform struct {
	cluster fission.Cluster
	getenv  func(string) string
	log     *slog.Logger

	process   *fission.Process
	lifecycle *lifecycle.Lifecycle[string]
	// shards is nil unless replicas split the namespaces.
	shards  *shard.Source[string]
	routes  http.Handler
	reapers []func(context.Context) error
}

// A splitter returns a source with this replica's share of the namespaces.
type splitter func(all lifecycle.Source[string]) (*shard.Source[string], error)

// newPlatform wires up all six components. If split is nil, they serve every selected namespace.
func newPlatform(
	client dynamic.Interface, selector string, split splitter, getenv func(string) string, log *slog.Logger,
) (*platform, error) {
	settings, err := fission.SettingsFromEnv(getenv)
	if err != nil {
		return nil, err
	}
	// If neither variable is set, Fission serves "default". This program then serves only the
	// namespaces that have the label.
	if getenv("FISSION_RESOURCE_NAMESPACES") == "" && getenv("FISSION_DEFAULT_NAMESPACE") == "" {
		settings.ResourceNamespaces = nil
	}
	p := &platform{cluster: fission.Cluster{Client: client}, getenv: getenv, log: log}
	opts := fission.ProcessOptions{Selector: selector, Settings: &settings, Lifecycle: lifecycle.Options{Logger: log}}
	if split != nil {
		opts.Wrap = func(all lifecycle.Source[string]) (_ lifecycle.Source[string], err error) {
			p.shards, err = split(all)
			return p.shards, err
		}
	}
	p.process, err = fission.NewProcess(client.Resource(namespaceResource()), opts)
	if err != nil {
		return nil, err
	}
	p.lifecycle = p.process.Lifecycle()
	if split != nil {
		p.lifecycle.Observe(p.logRun)
	}
	return p, errors.Join(p.addRouter(), p.addExecutor(), p.addBuilders())
}

// logRun lets the replicas' logs show which of them ran a namespace when. An observer receives an
// event some time after the change, so the line has the change's own time: before the first
// component starts, or after the last has stopped.
func (p *platform) logRun(e lifecycle.Event[string]) {
	runs := func(s lifecycle.State) bool { return s.Phase != lifecycle.Stopped && s.Phase != lifecycle.Pending }
	if e.Subscriber != "" || runs(e.Old) == runs(e.New) {
		return
	}
	at := e.New.Since.Format(time.RFC3339Nano)
	if runs(e.New) {
		p.log.Info("run began", "namespace", e.Key, "at", at)
	} else {
		p.log.Info("run ended", "namespace", e.Key, "at", at, "cause", e.New.Cause.String())
	}
}

func (p *platform) addRouter() error {
	routes, err := router.New(p.cluster, routerHost{p.host("router")}, router.Options{})
	if err != nil {
		return err
	}
	p.routes = routes
	return p.process.Add(routes)
}

func (p *platform) addExecutor() error {
	shared, err := executor.NewShared(p.cluster, p.process.Settings())
	if err != nil {
		return err
	}
	pools, poolsErr := poolmgr.New(shared, poolHost{p.host("poolmgr")}, poolmgr.Options{})
	deploys, deploysErr := newdeploy.New(shared, deployHost{p.host("newdeploy")}, deployer.Options{})
	containers, containersErr := container.New(shared, deployHost{p.host("container")}, deployer.Options{})
	if err := errors.Join(poolsErr, deploysErr, containersErr); err != nil {
		return err
	}
	return errors.Join(
		p.process.Add(pools, deploys, containers),
		p.addReaper(fission.ExecutorPoolmgr, pools.Namespaces, pools),
		p.addReaper(fission.ExecutorNewdeploy, deploys.Namespaces, deploys),
		p.addReaper(fission.ExecutorContainer, containers.Namespaces, containers),
	)
}

// addReaper adds an idle reaper for one executor type, because these hosts have no address cache. A
// fork keeps its own reapers instead.
func (p *platform) addReaper(name fission.ExecutorType, running func() []string, idle executor.Reapable) error {
	interval, err := executor.ReapIntervalFromEnv(p.getenv, name)
	if err != nil {
		return err
	}
	opts := executor.ReapOptions{Interval: interval, Logger: p.log.With("component", name)}
	p.reapers = append(p.reapers, func(ctx context.Context) error { return executor.Reap(ctx, running, idle, opts) })
	return nil
}

func (p *platform) addBuilders() error {
	environments, err := buildermgr.NewEnvironmentWatcher(p.cluster, environmentHost{p.host("environments")},
		buildermgr.EnvironmentOptions{Settings: p.process.Settings()})
	if err != nil {
		return err
	}
	packages, err := buildermgr.NewPackageWatcher(environments, packageHost{p.host("packages")},
		buildermgr.PackageOptions{})
	if err != nil {
		return err
	}
	return p.process.Add(environments, packages)
}

func (p *platform) host(component string) host { return host{p.log.With("component", component)} }

// run blocks until ctx ends, and every namespace and reaper has stopped.
func (p *platform) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.process.Run(ctx) })
	for _, reap := range p.reapers {
		group.Go(func() error { return reap(ctx) })
	}
	return group.Wait()
}

func namespaceResource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
}
