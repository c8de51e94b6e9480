package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

type (
	configMapOptions = informerset.FeedOptions[*corev1.ConfigMap]
	secretOptions    = informerset.FeedOptions[*corev1.Secret]
	podOptions       = informerset.FeedOptions[*corev1.Pod]
)

func tenureReflector(watchList bool) func(context.Context, *arena) (running, error) {
	return func(ctx context.Context, a *arena) (running, error) {
		core := a.client.CoreV1()
		return runTenure(ctx, a,
			informerset.Reflector(core.ConfigMaps, configMapOptions{WatchList: watchList}),
			informerset.Reflector(core.Secrets, secretOptions{WatchList: watchList}),
			informerset.Reflector(core.Pods, podOptions{WatchList: watchList}))
	}
}

func tenureCache(opts controllerruntime.Options) func(context.Context, *arena) (running, error) {
	return func(ctx context.Context, a *arena) (running, error) {
		opts.Selector = a.selector
		tenants, err := controllerruntime.New(opts)
		if err != nil {
			return running{}, err
		}
		run, err := runCache(ctx, a, tenants.NewCache, cache.Options{})
		run.awaitActive = observeNewcomers(ctx, tenants.Lifecycle())
		return run, err
	}
}

func tenureClusterWide(ctx context.Context, a *arena) (running, error) {
	core := a.client.CoreV1()
	return runTenure(ctx, a,
		informerset.ClusterWide(core.ConfigMaps, configMapOptions{}),
		informerset.ClusterWide(core.Secrets, secretOptions{}),
		informerset.ClusterWide(core.Pods, podOptions{}))
}

func tenureFactory(ctx context.Context, a *arena) (running, error) {
	type (
		factory  = informers.SharedInformerFactory
		informer = toolscache.SharedIndexInformer
	)
	factories := informerset.NewFactories(func(namespace string) (factory, error) { return a.newFactory(namespace), nil })
	return runTenure(ctx, a,
		informerset.FromFactory(factories, func(f factory) informer { return f.Core().V1().ConfigMaps().Informer() }, configMapOptions{}),
		informerset.FromFactory(factories, func(f factory) informer { return f.Core().V1().Secrets().Informer() }, secretOptions{}),
		informerset.FromFactory(factories, func(f factory) informer { return f.Core().V1().Pods().Informer() }, podOptions{}))
}

func consume[T metav1.Object](a *arena, set *informerset.Set[string], resource string, feed informerset.Feed[string, T]) error {
	view, err := informerset.Watch(set, resource, feed)
	if err != nil {
		return err
	}
	for range consumers {
		view.Handle(func(_ context.Context, e informerset.Event[string, T]) { a.receive(e.Object) })
	}
	return nil
}

// runTenure follows the label, so its figures include the watch on namespaces.
func runTenure(ctx context.Context, a *arena,
	configMaps informerset.Feed[string, *corev1.ConfigMap], secrets informerset.Feed[string, *corev1.Secret], pods informerset.Feed[string, *corev1.Pod],
) (running, error) {
	set, lc := informerset.New(informerset.Options[string]{}), lifecycle.New[string](lifecycle.Options{})
	err := errors.Join(
		consume(a, set, "configmaps", configMaps), consume(a, set, "secrets", secrets), consume(a, set, "pods", pods),
		lc.Register("informers", set))
	if err != nil {
		return running{}, err
	}
	var manual resolver.Manual[string]
	ctx, fail := context.WithCancelCause(ctx)
	go func() { fail(lc.Run(ctx, resolver.New(a.labelled(), &manual))) }()
	if err := lc.WaitReady(ctx); err != nil {
		return running{}, errors.Join(err, context.Cause(ctx))
	}
	awaitActive := observeNewcomers(ctx, lc)
	return running{
		awaitActive: awaitActive,
		add:         func(namespace string) error { return errors.Join(manual.Add(namespace), awaitActive(namespace)) },
	}, nil
}

func (a *arena) labelled() lifecycle.Source[string] {
	if a.isPartial {
		return resolver.Static(a.tenants...)
	}
	return resolver.Namespaces(a.client.CoreV1().Namespaces(), a.selector)
}

func observeNewcomers(ctx context.Context, lc *lifecycle.Lifecycle[string]) (awaitActive func(string) error) {
	active := make(chan string, 1)
	lc.Observe(func(e lifecycle.Event[string]) {
		if e.Subscriber == "" && e.New.Phase == lifecycle.Active && strings.HasPrefix(e.Key, "newcomer-") {
			active <- e.Key
		}
	})
	return func(namespace string) error {
		select {
		case got := <-active:
			if got != namespace {
				return fmt.Errorf("%s turned Active instead of %s", got, namespace)
			}
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
