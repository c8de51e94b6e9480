package main

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/informers"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const startsAtOnce = 8

func kinds() map[string]client.Object {
	return map[string]client.Object{"configmaps": &corev1.ConfigMap{}, "secrets": &corev1.Secret{}, "pods": &corev1.Pod{}}
}

func fixedListCache(ctx context.Context, a *arena) (running, error) {
	namespaces := map[string]cache.Config{}
	for _, namespace := range a.tenants {
		namespaces[namespace] = cache.Config{}
	}
	return runCache(ctx, a, cache.New, cache.Options{DefaultNamespaces: namespaces})
}

func clusterWideCache(ctx context.Context, a *arena) (running, error) {
	return runCache(ctx, a, cache.New, cache.Options{})
}

func runCache(ctx context.Context, a *arena, newCache cache.NewCacheFunc, opts cache.Options) (running, error) {
	c, err := newCache(a.config, opts)
	if err != nil {
		return running{}, err
	}
	for _, kind := range kinds() {
		informer, err := c.GetInformer(ctx, kind)
		if err != nil {
			return running{}, err
		}
		for range consumers {
			if _, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: a.receive}); err != nil {
				return running{}, err
			}
		}
	}
	ctx, fail := context.WithCancelCause(ctx)
	go func() { fail(c.Start(ctx)) }()
	if !c.WaitForCacheSync(ctx) {
		return running{}, context.Cause(ctx)
	}
	return running{reader: c}, nil
}

func (a *arena) startPaced(add func(namespace string) error) error {
	var group errgroup.Group
	group.SetLimit(startsAtOnce)
	for _, namespace := range a.tenants {
		group.Go(func() error { return add(namespace) })
	}
	return group.Wait()
}

// signallingStore tells the consumers of its first list, and then says it has synced.
type signallingStore struct {
	toolscache.Store
	arena  *arena
	synced func()
}

func (s signallingStore) Replace(objs []any, version string) error {
	defer s.synced()
	for range consumers {
		for _, obj := range objs {
			s.arena.receive(obj)
		}
	}
	return s.Store.Replace(objs, version)
}

type listWatch struct {
	*toolscache.ListWatch
	watchList bool
}

func (lw listWatch) IsWatchListSemanticsUnSupported() bool { return !lw.watchList }

// bareReflectors is the floor: no retries of a start, no status, no stop.
func bareReflectors(watchList bool) func(context.Context, *arena) (running, error) {
	return func(ctx context.Context, a *arena) (running, error) {
		add := func(namespace string) error {
			var synced sync.WaitGroup
			for resource, kind := range kinds() {
				synced.Add(1)
				lw := toolscache.NewListWatchFromClient(a.client.CoreV1().RESTClient(), resource, namespace, fields.Everything())
				store := signallingStore{toolscache.NewStore(toolscache.MetaNamespaceKeyFunc), a, sync.OnceFunc(synced.Done)}
				go toolscache.NewReflector(listWatch{lw, watchList}, kind, store, 0).RunWithContext(ctx)
			}
			synced.Wait()
			return nil
		}
		return running{add: add}, a.startPaced(add)
	}
}

func (a *arena) newFactory(namespace string) informers.SharedInformerFactory {
	return informers.NewSharedInformerFactoryWithOptions(a.client, 0, informers.WithNamespace(namespace))
}

// bareFactories has one handler per kind, which is the least that a factory can cost.
func bareFactories(ctx context.Context, a *arena) (running, error) {
	a.listeners = 1
	var kept sync.Map
	add := func(namespace string) error {
		factory := a.newFactory(namespace)
		kept.Store(namespace, factory)
		core := factory.Core().V1()
		var err error
		for _, informer := range []toolscache.SharedIndexInformer{core.ConfigMaps().Informer(), core.Secrets().Informer(), core.Pods().Informer()} {
			_, addErr := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: a.receive})
			err = errors.Join(err, addErr)
		}
		factory.StartWithContext(ctx)
		return errors.Join(err, factory.WaitForCacheSyncWithContext(ctx).AsError())
	}
	return running{add: add}, a.startPaced(add)
}
