package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// emptyWorkload has almost nothing in its namespaces, so it shows what a namespace itself costs.
func emptyWorkload(s settings) workload {
	return workload{
		name:       "empty",
		namespaces: s.namespaces,
		each:       counts{configMaps: configMapsEach},
		create: func(ctx context.Context, cluster *testcluster.Cluster) (string, error) {
			return createEmpty(ctx, cluster, s)
		},
		contenders: emptyContenders(),
		measure:    measureEmpty,
		columns:    []string{goroutines, memory, ready, dials, addMedian, addP99, addCalls, labelled, getOne, listOne, listAll, loneLabel, writeRate, redials},
		targets:    emptyTargets(),
	}
}

// Those without "watchlist" in their name leave that to their own default: on
// for the caches and factories, off for tenure's Reflector feed.
func emptyContenders() []contender {
	return []contender{
		{name: "cr-list", start: fixedListCache},
		{name: "tenure-cache", start: tenureCache(controllerruntime.Options{})},
		{name: "reflectors", start: bareReflectors(false)},
		{name: "reflectors-watchlist", start: bareReflectors(true)},
		{name: "tenure-reflector", start: tenureReflector(false)},
		{name: "tenure-reflector-watchlist", start: tenureReflector(true)},
		{name: "factories", start: bareFactories},
		{name: "tenure-factory", start: tenureFactory},
		{name: "cr-clusterwide", start: clusterWideCache},
		{name: "tenure-clusterwide", start: tenureClusterWide},
		{name: "tenure-cache-clusterwide", start: tenureCache(controllerruntime.Options{ClusterWide: true})},
		{name: "cr-list-writer", start: fixedListCache, disturbance: writer},
		{name: "tenure-reflector-writer", start: tenureReflector(false), disturbance: writer},
		{name: "tenure-reflector-restart", start: tenureReflector(false), disturbance: restart},
		{name: "reflectors-http1", start: bareReflectors(false), disturbance: slowDials},
		{name: "tenure-reflector-http1", start: tenureReflector(false), disturbance: slowDials},
	}
}

func emptyTargets() []target {
	return []target{
		{goroutines, "tenure-reflector", "cr-list", 0.20},
		{memory, "tenure-reflector", "cr-list", 0.16},
		{ready, "tenure-reflector", "cr-list", 0.4},
		{ready, "tenure-reflector", "reflectors", 1.1},
		{ready, "tenure-reflector-http1", "", 20},
		{ready, "tenure-reflector-writer", "cr-list-writer", 1},
		{dials, "tenure-reflector", "cr-list", 0.2},
		{redials, "tenure-reflector-restart", "tenure-reflector-restart", 2},
		{addMedian, "tenure-reflector", "reflectors", 1.25},
		{addMedian, "tenure-reflector-watchlist", "reflectors-watchlist", 1.25},
		{memory, "tenure-factory", "factories", 1.15},
		{memory, "tenure-clusterwide", "cr-clusterwide", 1.5},
		{goroutines, "tenure-cache", "cr-list", 0.135},
		{memory, "tenure-cache", "cr-list", 0.13},
		{getOne, "tenure-cache", "cr-list", 1},
		{listOne, "tenure-cache", "cr-list", 1},
		{listAll, "tenure-cache", "cr-list", 1},
		{memory, "tenure-cache-clusterwide", "cr-clusterwide", 1.75},
	}
}

func createEmpty(ctx context.Context, cluster *testcluster.Cluster, s settings) (description string, err error) {
	namespaces := slices.Concat(tenantNames(s.namespaces), newcomerNames(s.newcomers))
	err = inParallel(ctx, namespaces, func(ctx context.Context, i int, namespace string) error {
		labels := map[string]string{wantedLabel: strconv.FormatBool(i < s.namespaces)}
		if _, err := cluster.CreateNamespace(ctx, namespace, labels); err != nil {
			return err
		}
		for _, name := range names("config", configMapsEach) {
			configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"key": "value"}}
			if _, err := cluster.Client.CoreV1().ConfigMaps(namespace).Create(ctx, configMap, metav1.CreateOptions{}); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	description = fmt.Sprintf("The cost of a namespace: %d namespaces, each with %d tiny ConfigMaps.", s.namespaces, configMapsEach)
	return description, createLeases(ctx, cluster)
}

func measureEmpty(ctx context.Context, a *arena, run running, grown footprint, r result) error {
	r[memory] = grown.bytes / kib / float64(len(a.tenants))
	r[goroutines] = grown.goroutines / float64(len(a.tenants))
	if run.reader != nil {
		if err := a.readConfigMaps(ctx, run.reader, r); err != nil {
			return err
		}
	}
	return a.measureNewcomers(ctx, run, r)
}

func (a *arena) readConfigMaps(ctx context.Context, reader client.Reader, r result) error {
	get := func(namespace string) error {
		return reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "config-0"}, &corev1.ConfigMap{})
	}
	list := func(namespace string, atLeast int) error {
		var configMaps corev1.ConfigMapList
		if err := reader.List(ctx, &configMaps, client.InNamespace(namespace)); err != nil {
			return err
		}
		if len(configMaps.Items) < atLeast {
			return fmt.Errorf("listed %d ConfigMaps, want %d", len(configMaps.Items), atLeast)
		}
		return nil
	}
	listTenant := func(namespace string) error { return list(namespace, configMapsEach) }
	listTenants := func(namespace string) error { return list(namespace, configMapsEach*len(a.tenants)) }
	return errors.Join(
		measureRead(r, getOne, time.Nanosecond, a.tenants, get),
		measureRead(r, listOne, time.Nanosecond, a.tenants, listTenant),
		measureRead(r, listAll, time.Millisecond, []string{metav1.NamespaceAll}, listTenants),
	)
}
