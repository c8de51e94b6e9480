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
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/container"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/newdeploy"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/shard"
)

// A platform is the part of this program that a Fission fork would write. The
// tour and the real cluster run the same one.
type platform struct {
	cluster  fission.Cluster
	settings fission.Settings
	getenv   func(string) string
	log      *slog.Logger

	lifecycle *lifecycle.Lifecycle[string]
	live      *resolver.Resolver[string]
	shards    *shard.Source[string] // nil unless sharded
	routes    http.Handler
	reapers   []func(context.Context) error
}

func newPlatform(client dynamic.Interface, selector string, getenv func(string) string, log *slog.Logger) (*platform, error) {
	settings, err := fission.SettingsFromEnv(getenv)
	if err != nil {
		return nil, err
	}
	sources := []lifecycle.Source[string]{resolver.Namespaces(client.Resource(namespaceResource()), selector)}
	// With neither variable the settings name "default", which nobody asked for.
	if getenv("FISSION_RESOURCE_NAMESPACES") != "" || getenv("FISSION_DEFAULT_NAMESPACE") != "" {
		sources = append(sources, resolver.Static(settings.ResourceNamespaces...))
	}
	p := &platform{
		cluster: fission.Cluster{Client: client}, settings: settings, getenv: getenv, log: log,
		lifecycle: lifecycle.New[string](lifecycle.Options{Logger: log}),
		live:      resolver.New(sources...),
	}
	// No component comes after another, so one that lacks a right fails alone.
	if err := errors.Join(p.addRouter(), p.addExecutor(), p.addBuilders()); err != nil {
		return nil, err
	}
	return p, nil
}

// shard narrows the live namespaces to this replica's.
func (p *platform) shard(config *rest.Config, leaseNamespace string, shards int) (err error) {
	p.shards, err = shard.New(config, p.live, shard.Options{Namespace: leaseNamespace, Name: "tenure-fission", Shards: shards})
	if err != nil {
		return err
	}
	p.live = resolver.New(p.shards)
	p.lifecycle.Observe(p.logRun)
	return nil
}

// logRun lets the replicas' logs show who ran a namespace when. An observer receives
// late, so the time is the change's own: before the first component starts, and
// after the last has stopped.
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
	return p.lifecycle.Register("router", routes)
}

func (p *platform) addExecutor() error {
	shared, err := executor.NewShared(p.cluster, p.settings)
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
		p.addExecutorType(fission.ExecutorPoolmgr, pools, pools),
		p.addExecutorType(fission.ExecutorNewdeploy, deploys, deploys),
		p.addExecutorType(fission.ExecutorContainer, containers, containers),
	)
}

func (p *platform) addExecutorType(name fission.ExecutorType, t lifecycle.Subscriber[string], idle executor.Reapable) error {
	interval, err := executor.ReapIntervalFromEnv(p.getenv, name)
	if err != nil {
		return err
	}
	opts := executor.ReapOptions{Interval: interval, Logger: p.log.With("component", name)}
	p.reapers = append(p.reapers, func(ctx context.Context) error { return executor.Reap(ctx, p.live.Snapshot, idle, opts) })
	return p.lifecycle.Register(string(name), t)
}

func (p *platform) addBuilders() error {
	environments, err := buildermgr.NewEnvironmentWatcher(p.cluster, environmentHost{p.host("environments")},
		buildermgr.EnvironmentOptions{Settings: p.settings})
	if err != nil {
		return err
	}
	packages, err := buildermgr.NewPackageWatcher(environments, packageHost{p.host("packages")}, buildermgr.PackageOptions{})
	if err != nil {
		return err
	}
	return errors.Join(p.lifecycle.Register("environments", environments), p.lifecycle.Register("packages", packages))
}

func (p *platform) host(component string) host { return host{p.log.With("component", component)} }

// run blocks until ctx ends, and every namespace and reaper has stopped.
func (p *platform) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.lifecycle.Run(ctx, p.live) })
	for _, reap := range p.reapers {
		group.Go(func() error { return reap(ctx) })
	}
	return group.Wait()
}

func namespaceResource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
}
