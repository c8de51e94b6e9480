// Multicluster serves the labelled namespaces of many clusters with one Lifecycle
// and one Set. It finds the clusters in a hub's kubeconfig Secrets, and logs each
// tenant's start, its ConfigMaps and its stop.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	hubconfig "github.com/tenure/tenure/examples/internal/kubeconfig"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

// A tenant is the key: one namespace in one cluster.
type tenant = resolver.Nested[kubeconfig.Cluster, string]

type options struct {
	kubeconfig, namespace, clusters, selector string
	rotate                                    bool
}

func main() {
	var opts options
	flags := flag.NewFlagSet("multicluster", flag.ExitOnError)
	flags.StringVar(&opts.kubeconfig, "kubeconfig", "", "the hub's `file` (required)")
	flags.StringVar(&opts.namespace, "namespace", "tenure-clusters", "the hub's `namespace` that holds the Secrets")
	flags.StringVar(&opts.clusters, "clusters", "example.com/cluster=true", "label `selector` for those Secrets")
	flags.StringVar(&opts.selector, "selector", "example.com/managed=true", "label `selector` for the namespaces to serve")
	flags.BoolVar(&opts.rotate, "rotate-in-place", false, "take a cluster's new credentials without stopping its tenants")
	_ = flags.Parse(os.Args[1:]) // exits on an error
	if flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "multicluster: unexpected argument %q\n", flags.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, opts, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "multicluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, log *slog.Logger) error {
	secrets, err := hubSecrets(opts)
	if err != nil {
		return err
	}
	if _, err := labels.Parse(opts.selector); err != nil { // now, rather than in each cluster
		return fmt.Errorf("-selector %q: %w", opts.selector, err)
	}
	tenants := lifecycle.New[tenant](lifecycle.Options{Logger: log})
	var clients kit.Values[kubeconfig.Cluster, *corev1client.CoreV1Client] // each outlives its tenants
	source := resolver.Nest(secrets, func(scope *lifecycle.Scope[kubeconfig.Cluster]) (lifecycle.Source[string], error) {
		config, err := secrets.Config(scope)
		if err != nil {
			return nil, err
		}
		config.QPS, config.Burst = 200, 400 // each tenant's start is a list
		client, err := corev1client.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		clients.Put(scope, client)
		return resolver.Namespaces(client.Namespaces(), opts.selector), nil
	})
	configMapsOf := func(t tenant) corev1client.ConfigMapInterface {
		client, _ := clients.Get(t.Outer)
		return client.ConfigMaps(t.Inner)
	}

	set := informerset.New(informerset.Options[tenant]{})
	configMaps, err := informerset.Watch(set, "configmaps",
		informerset.Reflector(configMapsOf, informerset.FeedOptions[*corev1.ConfigMap]{}))
	if err != nil {
		return err
	}
	serve := func(_ context.Context, scope *lifecycle.Scope[tenant]) error {
		log := log.With("tenant", scope.Key().Outer.Name+"/"+scope.Key().Inner)
		log.Info("start")
		scope.Defer(func(ctx context.Context) error {
			log.Info("stop", "cause", lifecycle.CauseOf(ctx))
			return nil
		})
		_, err := configMaps.HandleScope(scope, func(_ context.Context, e informerset.Event[tenant, *corev1.ConfigMap]) {
			log.Info("configmap", "event", e.Type, "name", e.Object.Name)
		})
		return err
	}
	err = errors.Join(
		tenants.Register("informers", set),
		tenants.Register("log", lifecycle.StartFunc[tenant](serve), "informers"),
	)
	if err != nil {
		return err
	}

	done := make(chan error, 1)
	go func() { done <- tenants.Run(ctx, source) }()
	if tenants.WaitReady(ctx) == nil {
		log.Info("ready")
	}
	return <-done
}

func hubSecrets(opts options) (*kubeconfig.Source, error) {
	config, err := hubconfig.Load(opts.kubeconfig)
	if err != nil {
		return nil, err
	}
	if problems := validation.IsDNS1123Label(opts.namespace); len(problems) > 0 {
		return nil, fmt.Errorf("-namespace %q: %s", opts.namespace, problems[0])
	}
	hub, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	secrets, err := kubeconfig.New(hub.Secrets(opts.namespace), kubeconfig.Options{Selector: opts.clusters, RotateInPlace: opts.rotate})
	if err != nil {
		return nil, fmt.Errorf("-clusters: %w", err)
	}
	return secrets, nil
}
