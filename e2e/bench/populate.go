package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clientrest "k8s.io/client-go/rest"

	"github.com/tenure/tenure/e2e/bench/internal/realistic"
	"github.com/tenure/tenure/e2e/internal/testcluster"
)

// A populator creates the real workload's objects, and notes their sizes as the server returns them.
type populator struct {
	core                      corev1client.CoreV1Interface
	each                      counts
	pods, configMaps, secrets sizes
}

func populate(ctx context.Context, cluster *testcluster.Cluster, namespaces int, each counts) (description string, err error) {
	config := clientrest.CopyConfig(cluster.Admin)
	config.ContentType = runtime.ContentTypeProtobuf
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return "", err
	}
	p := &populator{core: core, each: each}
	err = inParallel(ctx, tenantNames(namespaces), func(ctx context.Context, i int, namespace string) error {
		labels := map[string]string{wantedLabel: "true", tenthLabel: strconv.FormatBool(isTenth(i))}
		if _, err := cluster.CreateNamespace(ctx, namespace, labels); err != nil {
			return err
		}
		objects := realistic.New(namespace)
		if err := p.createConfiguration(ctx, objects, namespace); err != nil {
			return err
		}
		return p.createPods(ctx, objects, namespace)
	})
	if err != nil {
		return "", err
	}
	return strings.Join([]string{
		fmt.Sprintf("Real objects: %d namespaces, each with these. Sizes are in protobuf, with managedFields.", namespaces),
		fmt.Sprintf("  %d Pods: %s", each.pods, p.pods.summary()),
		fmt.Sprintf("  %d ConfigMaps: %s", each.configMaps, p.configMaps.summary()),
		fmt.Sprintf("  %d Secrets: %s", each.secrets, p.secrets.summary()),
	}, "\n"), nil
}

func (p *populator) createConfiguration(ctx context.Context, objects *realistic.Generator, namespace string) error {
	byHelm := metav1.CreateOptions{FieldManager: "helm"}
	for _, name := range names("config", p.each.configMaps) {
		configMap, err := p.core.ConfigMaps(namespace).Create(ctx, objects.ConfigMap(name), byHelm)
		if err != nil {
			return err
		}
		p.configMaps.add(configMap.Size())
	}
	for _, name := range names("secret", p.each.secrets) {
		secret, err := p.core.Secrets(namespace).Create(ctx, objects.Secret(name), byHelm)
		if err != nil {
			return err
		}
		p.secrets.add(secret.Size())
	}
	return nil
}

// createPods writes as a controller and then as a kubelet, so that a Pod has the managedFields of both.
func (p *populator) createPods(ctx context.Context, objects *realistic.Generator, namespace string) error {
	pods := p.core.Pods(namespace)
	for _, pod := range objects.Pods(p.each.pods) {
		created, err := pods.Create(ctx, pod, metav1.CreateOptions{FieldManager: "kube-controller-manager"})
		if err != nil {
			return err
		}
		objects.SetRunning(created)
		started, err := pods.UpdateStatus(ctx, created, metav1.UpdateOptions{FieldManager: "kubelet"})
		if err != nil {
			return err
		}
		p.pods.add(started.Size())
	}
	return nil
}

// sizes collects the encoded sizes of one kind's objects. It is safe for concurrent use.
type sizes struct {
	mu    sync.Mutex
	bytes []int
}

func (s *sizes) add(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes = append(s.bytes, bytes)
}

func (s *sizes) summary() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := 0
	for _, bytes := range s.bytes {
		sum += bytes
	}
	return fmt.Sprintf("mean %d bytes, from %d to %d", sum/len(s.bytes), slices.Min(s.bytes), slices.Max(s.bytes))
}
