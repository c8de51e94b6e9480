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
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	hubconfig "github.com/tenure/tenure/examples/internal/kubeconfig"
	"github.com/tenure/tenure/examples/internal/web"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

// A tenant is the key: one namespace in one cluster.
type tenant = resolver.Nested[kubeconfig.Cluster, string]

// defaultClusters selects the Secrets if no flag does.
const defaultClusters = "example.com/cluster=true"

type options struct {
	kubeconfig, namespace, format, clusters, selector, status string
	rotate                                                    bool
}

func main() {
	var opts options
	flags := flag.NewFlagSet("multicluster", flag.ExitOnError)
	flags.StringVar(&opts.kubeconfig, "kubeconfig", "", "the hub's `file` (required)")
	flags.StringVar(&opts.namespace, "namespace", "tenure-clusters", "the hub's `namespace` that holds the Secrets")
	flags.StringVar(&opts.format, "format", "",
		"the `tool` that writes those Secrets: cluster-api, istio or argo-cd (default: none)")
	flags.StringVar(&opts.clusters, "clusters", "",
		"label `selector` for those Secrets (default: the tool's label, or "+defaultClusters+")")
	flags.StringVar(&opts.selector, "selector", "example.com/managed=true",
		"label `selector` for the namespaces to serve")
	flags.BoolVar(&opts.rotate, "rotate-in-place", false,
		"take a cluster's new credentials without stopping its tenants")
	flags.StringVar(&opts.status, "status", "",
		"`address` for /status and /metrics, such as 127.0.0.1:8080 (default: no port)")
	// Parse exits on an error.
	_ = flags.Parse(os.Args[1:])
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
	// A bad selector is refused now. Otherwise it would fail in each cluster.
	if _, err := resolver.ParseSelector(opts.selector); err != nil {
		return fmt.Errorf("-selector: %w", err)
	}
	tenants := lifecycle.New[tenant](lifecycle.Options{Logger: log})

	// openCluster is called for each cluster, and returns the source of its tenants. The client
	// that it keeps lasts until they have all stopped.
	var clients kit.Values[kubeconfig.Cluster, *corev1client.CoreV1Client]
	openCluster := func(scope *lifecycle.Scope[kubeconfig.Cluster]) (lifecycle.Source[string], error) {
		config, err := secrets.Config(scope)
		if err != nil {
			return nil, err
		}
		// Each tenant's start makes a list request, so the default rate would make a boot slow.
		config.QPS = 200
		config.Burst = 400
		client, err := corev1client.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		clients.Put(scope, client)
		return resolver.Namespaces(client.Namespaces(), opts.selector), nil
	}
	source := resolver.Nest(secrets, openCluster)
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
	logTenant := func(_ context.Context, scope *lifecycle.Scope[tenant]) error {
		cluster := strings.TrimPrefix(scope.Key().Outer.String(), opts.namespace+"/")
		log := log.With("tenant", cluster+"/"+scope.Key().Inner)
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
		tenants.Register("log", lifecycle.StartFunc[tenant](logTenant), "informers"),
	)
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	// The page outlasts ctx, to show a tenant that is slow to stop.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	if opts.status != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", opts.status)
		if err != nil {
			return fmt.Errorf("-status: %w", err)
		}
		handler := newStatusHandler(tenants)
		group.Go(func() error { return web.Serve(serving, listener, handler) })
		log.Info("status", "address", listener.Addr())
	}
	group.Go(func() error {
		defer stopServing()
		return tenants.Run(ctx, source)
	})
	if tenants.WaitReady(ctx) == nil {
		log.Info("ready")
	}
	return group.Wait()
}

// hubSecrets returns the source of the clusters, which follows the Secrets in the hub.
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
	if opts.format == "" && opts.clusters == "" {
		opts.clusters = defaultClusters
	}
	secrets, err := kubeconfig.New(hub.Secrets(opts.namespace), kubeconfig.Options{
		Format: kubeconfig.Format(opts.format), Selector: opts.clusters, RotateInPlace: opts.rotate,
	})
	if err != nil {
		return nil, fmt.Errorf("-format or -clusters: %w", err)
	}
	return secrets, nil
}
