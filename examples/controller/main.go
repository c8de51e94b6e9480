// Controller is a plain client-go controller, with a generated lister and a
// workqueue, converted to follow a namespace label. It annotates each ConfigMap
// with the number of its entries. README.md says what the conversion changed.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/examples/internal/kubeconfig"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func main() {
	path := flag.String("kubeconfig", "", "the cluster's `file` (required)")
	selector := flag.String("selector", "example.com/managed=true", "label `selector` for the namespaces to serve")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *path, *selector)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path, selector string) error {
	if selector == "" {
		return errors.New("-selector is empty, which would select every namespace")
	}
	config, err := kubeconfig.Load(path)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}

	// An ordinary controller has one informer factory. This one has a factory for each namespace.
	factories := informerset.NewFactories(func(namespace string) (informers.SharedInformerFactory, error) {
		return informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace)), nil
	})
	pick := func(f informers.SharedInformerFactory) cache.SharedIndexInformer {
		return f.Core().V1().ConfigMaps().Informer()
	}
	set := informerset.New(informerset.Options[string]{})
	feed := informerset.FromFactory(factories, pick, informerset.FeedOptions[*corev1.ConfigMap]{})
	configMaps, err := informerset.Watch(set, "configmaps", feed)
	if err != nil {
		return err
	}
	lc := lifecycle.New[string](lifecycle.Options{Logger: slog.Default()})
	if err := lc.Register("informers", set); err != nil {
		return err
	}

	c := newController(client, configMaps)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.run(ctx) })
	group.Go(func() error { return lc.Run(ctx, resolver.Namespaces(client.CoreV1().Namespaces(), selector)) })
	return group.Wait()
}
