package controllerruntime_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/resolver"
)

// BenchmarkIndexedList finds one object among all namespaces, as a map function does. The tests of
// this package run on one processor, so its time includes the garbage collector's.
func BenchmarkIndexedList(b *testing.B) {
	for _, n := range []int{2_000, 20_000} {
		namespaces := tenantNames(n)
		tenure := func(opts controllerruntime.Options) cache.NewCacheFunc {
			opts.Source = resolver.Static(namespaces...)
			opts.Lifecycle.Logger = slog.New(slog.DiscardHandler)
			return func(config *rest.Config, cacheOpts cache.Options) (cache.Cache, error) {
				tenants, err := controllerruntime.New(opts)
				if err != nil {
					return nil, err
				}
				return tenants.NewCache(config, cacheOpts)
			}
		}
		run := func(name string, newCache cache.NewCacheFunc) {
			b.Run(fmt.Sprint(n, "/", name), func(b *testing.B) { benchIndexedList(b, namespaces, newCache) })
		}
		run("controller-runtime", cache.New)
		run("Roles", tenure(controllerruntime.Options{}))
		run("ClusterWide", tenure(controllerruntime.Options{ClusterWide: true}))
	}
}

func benchIndexedList(b *testing.B, namespaces []string, newCache cache.NewCacheFunc) {
	server := newFakeServer()
	for _, namespace := range namespaces {
		server.putConfigMap(namespace, "settings")
	}
	c, err := newCache(server.config(), cache.Options{Mapper: fakeMapper()})
	must(b, err)
	must(b, c.IndexField(b.Context(), &corev1.ConfigMap{}, "home", byNamespace))
	ctx, stop := context.WithCancel(b.Context())
	done := make(chan error)
	go func() { done <- c.Start(ctx) }()
	defer func() {
		stop()
		<-done
	}()
	c.WaitForCacheSync(ctx)
	find := func(i int) {
		var list corev1.ConfigMapList
		err := c.List(ctx, &list, client.MatchingFields{"home": namespaces[i%len(namespaces)]})
		if err != nil || len(list.Items) != 1 {
			b.Fatalf("found %d objects: %v", len(list.Items), err)
		}
	}
	find(0) // the first call builds the index
	for i := 0; b.Loop(); i++ {
		find(i)
	}
}
