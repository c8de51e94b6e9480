package main

import (
	"context"
	"log/slog"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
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
	clients kit.Values[kubeconfig.Cluster, *corev1client.CoreV1Client] // each outlives its tenants
}

func (f *fleet) configMaps(t tenant) corev1client.ConfigMapInterface {
	client, _ := f.clients.Get(t.cluster)
	return client.ConfigMaps(t.namespace)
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
	f.clients.Put(scope, client)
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
		why = lifecycle.Deselected // the cluster's namespaces live on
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
