package main

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

// patience is how long a cluster that does not answer may delay readiness.
const patience = 5 * time.Second

// A fleet is the source of tenants. It runs a Lifecycle of its own, whose keys
// are clusters and whose one subscriber follows a cluster's namespaces.
type fleet struct {
	secrets  *kubeconfig.Source
	selector string
	tenants  *lifecycle.Lifecycle[tenant]
	log      *slog.Logger

	sink    lifecycle.Sink[tenant]
	clients sync.Map // from kubeconfig.Cluster to a client that outlives its tenants
}

func (f *fleet) configMaps(t tenant) corev1client.ConfigMapInterface {
	client, _ := f.clients.Load(t.cluster)
	return client.(*corev1client.CoreV1Client).ConfigMaps(t.namespace)
}

// Run blocks until ctx ends and every cluster has stopped.
func (f *fleet) Run(ctx context.Context, sink lifecycle.Sink[tenant]) error {
	f.sink = sink
	clusters := lifecycle.New[kubeconfig.Cluster](lifecycle.Options{Logger: f.log})
	if err := clusters.Register("namespaces", f); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- clusters.Run(ctx, f.secrets) }()
	if clusters.WaitReady(ctx) == nil {
		sink.Synced()
	}
	return <-done
}

// Start follows one cluster. It returns when that has named its tenants, or
// patience has run out; the watch goes on trying.
func (f *fleet) Start(ctx context.Context, scope *lifecycle.Scope[kubeconfig.Cluster]) error {
	config, err := f.secrets.Config(scope)
	if err != nil {
		return err
	}
	config.QPS, config.Burst = 200, 400 // each tenant's start is a list
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	f.clients.Store(scope.Key(), client)
	scope.Defer(func(ctx context.Context) error { return f.leave(ctx, scope.Key()) })

	waiting, synced := context.WithTimeout(ctx, patience)
	defer synced()
	scope.Go(func(ctx context.Context) error {
		return resolver.Namespaces(client.Namespaces(), f.selector).Run(ctx, clusterSink{f.sink, scope, synced})
	})
	<-waiting.Done()
	return nil
}

// leave stops a cluster's tenants, and waits for them before dropping its client.
func (f *fleet) leave(ctx context.Context, cluster kubeconfig.Cluster) error {
	why := lifecycle.HandedOver // new credentials must never look like removal
	if lifecycle.CauseOf(ctx) == lifecycle.CauseRemoved {
		why = lifecycle.Deleted
	}
	var stopping []<-chan struct{}
	for status := range f.tenants.All() {
		if status.Key.cluster == cluster {
			stopping = append(stopping, f.sink.Remove(status.Key, why))
		}
	}
	for _, stopped := range stopping {
		select {
		case <-stopped:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	f.clients.Delete(cluster)
	return nil
}

// A clusterSink turns one cluster's namespaces into tenants.
type clusterSink struct {
	tenants lifecycle.Sink[tenant]
	scope   *lifecycle.Scope[kubeconfig.Cluster]
	synced  func()
}

func (s clusterSink) Add(namespace, version string) {
	s.tenants.Add(tenant{s.scope.Key(), namespace}, version)
}

func (s clusterSink) Remove(namespace string, why lifecycle.Departure) <-chan struct{} {
	return s.tenants.Remove(tenant{s.scope.Key(), namespace}, why)
}

func (s clusterSink) Synced() { s.synced() }

func (s clusterSink) Report(err error) { s.scope.Report("namespaces", err) }
