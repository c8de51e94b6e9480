package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// Every contender watches ConfigMaps, Secrets and Pods for three consumers.
const (
	consumers      = 3
	configMapsEach = 3
	wantedLabel    = "example.com/wanted"
)

type workload struct {
	namespaces, newcomers int
	qps                   float64
	heapProfile           string
}

func (w workload) initial() []string { return names("tenant", w.namespaces) }
func (w workload) later() []string   { return names("newcomer", w.newcomers) }

func names(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return all
}

func (w workload) create(ctx context.Context, cluster *testcluster.Cluster) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i, namespace := range append(w.initial(), w.later()...) {
		group.Go(func() error {
			_, err := cluster.CreateNamespace(ctx, namespace, map[string]string{wantedLabel: fmt.Sprint(i < w.namespaces)})
			for _, name := range names("config", configMapsEach) {
				if err == nil {
					configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"key": "value"}}
					_, err = cluster.Client.CoreV1().ConfigMaps(namespace).Create(ctx, configMap, metav1.CreateOptions{})
				}
			}
			return err
		})
	}
	return group.Wait()
}
