package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
)

const secretsEach = 3

// realWorkload has objects like a production cluster's, so it shows what a cache costs an operator.
func realWorkload(s settings) workload {
	each := counts{pods: s.pods, configMaps: configMapsEach, secrets: secretsEach}
	return workload{
		name:       "real",
		namespaces: s.realNamespaces,
		each:       each,
		create: func(ctx context.Context, cluster *testcluster.Cluster) (string, error) {
			return populate(ctx, cluster, s.realNamespaces, each)
		},
		contenders: realContenders(),
		measure:    measureReal,
		columns:    []string{live, peak, ready, bootCalls, wire, getPod, listPods},
		targets:    realTargets(),
	}
}

func realContenders() []contender {
	selective := []contender{
		{name: "cr-list", start: fixedListCache},
		{name: "tenure-cache", start: tenureCache(controllerruntime.Options{})},
		{name: "tenure-cache-compact", start: tenureCache(controllerruntime.Options{Compact: true})},
		{name: "tenure-cache-clusterwide", start: tenureCache(controllerruntime.Options{ClusterWide: true})},
		{name: "tenure-cache-clusterwide-compact", start: tenureCache(controllerruntime.Options{ClusterWide: true, Compact: true})},
		{name: "tenure-reflector", start: tenureReflector(false)},
		{name: "tenure-clusterwide", start: tenureClusterWide},
	}
	// The cluster-wide cache runs once, because it holds everything whoever the tenants are.
	all := []contender{{name: "cr-clusterwide", start: clusterWideCache}}
	all = append(all, selective...)
	for _, c := range selective {
		all = append(all, contender{name: c.name + "-tenth", start: c.start, share: everyTenth})
	}
	return all
}

func realTargets() []target {
	const peer = "cr-clusterwide"
	return []target{
		{live, "tenure-cache-clusterwide-tenth", peer, 0.13},
		{live, "tenure-cache-clusterwide", peer, 1.05},
		{live, "tenure-cache-clusterwide-compact-tenth", peer, 0.08},
		{live, "tenure-cache-clusterwide-compact", peer, 0.55},
		{live, "tenure-cache", peer, 1.12},
		{getPod, "tenure-cache", peer, 1.1},
		{listPods, "tenure-cache", peer, 1.1},
		{getPod, "tenure-cache-clusterwide", peer, 1.1},
		{listPods, "tenure-cache-clusterwide", peer, 1.1},
		{getPod, "tenure-cache-compact", peer, 1.7},
		{listPods, "tenure-cache-compact", peer, 1.7},
		{getPod, "tenure-cache-clusterwide-compact", peer, 1.7},
		{listPods, "tenure-cache-clusterwide-compact", peer, 1.7},
	}
}

func measureReal(ctx context.Context, a *arena, run running, grown footprint, r result) error {
	r[live] = grown.bytes / mib
	if run.reader == nil {
		return nil
	}
	return a.readPods(ctx, run.reader, r)
}

func (a *arena) readPods(ctx context.Context, reader client.Reader, r result) error {
	keys, err := a.podKeys(ctx, reader)
	if err != nil {
		return err
	}
	get := func(key client.ObjectKey) error { return reader.Get(ctx, key, &corev1.Pod{}) }
	list := func(namespace string) error {
		_, err := a.podsIn(ctx, reader, namespace)
		return err
	}
	return errors.Join(
		measureRead(r, getPod, time.Microsecond, keys, get),
		measureRead(r, listPods, time.Microsecond, a.tenants, list),
	)
}

// podKeys returns the keys of all the tenants' Pods. They are in the same order for
// every contender, and it is not the order in which a cache has allocated the Pods.
func (a *arena) podKeys(ctx context.Context, reader client.Reader) ([]client.ObjectKey, error) {
	var keys []client.ObjectKey
	for _, namespace := range a.tenants {
		pods, err := a.podsIn(ctx, reader, namespace)
		if err != nil {
			return nil, err
		}
		for i := range pods {
			keys = append(keys, client.ObjectKeyFromObject(&pods[i]))
		}
	}
	slices.SortFunc(keys, func(x, y client.ObjectKey) int { return strings.Compare(x.String(), y.String()) })
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // the order must be repeatable
	random.Shuffle(len(keys), reflect.Swapper(keys))
	return keys, nil
}

func (a *arena) podsIn(ctx context.Context, reader client.Reader, namespace string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := reader.List(ctx, &pods, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	if len(pods.Items) != a.each.pods {
		return nil, fmt.Errorf("listed %d Pods in %s, want %d", len(pods.Items), namespace, a.each.pods)
	}
	return pods.Items, nil
}
