package testcluster

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RunNamespaceController runs kube-controller-manager's namespace controller until ctx ends. If that is
// not among the binaries, it runs the stand-in, and isReal is false. The caller must call wait.
func (c *Cluster) RunNamespaceController(ctx context.Context) (isReal bool, wait func(), err error) {
	binary, err := c.tether(filepath.Join(c.assets, "kube-controller-manager"))
	if errors.Is(err, os.ErrNotExist) {
		return false, c.RunNamespaceStandIn(ctx), nil
	}
	if err != nil {
		return false, nil, err
	}
	kubeconfig, err := c.Kubeconfig(c.Admin)
	if err != nil {
		return false, nil, err
	}
	p, err := start(ctx, binary, "--kubeconfig", kubeconfig, "--controllers=namespace-controller",
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400")
	if err != nil {
		return false, nil, err
	}
	// The end of ctx kills the process, so its exit status says nothing.
	return true, func() { _ = p.Wait() }, nil
}

// RunNamespaceStandIn empties and finalizes terminating namespaces until ctx ends. It deletes in the worst
// order, with the rights first, and does not report what is left. The caller must call wait.
func (c *Cluster) RunNamespaceStandIn(ctx context.Context) (wait func()) {
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			c.sweepNamespaces(ctx)
			time.Sleep(200 * time.Millisecond)
		}
	})
	return running.Wait
}

// sweepNamespaces makes one pass over the terminating namespaces. Whatever fails is left to the next.
func (c *Cluster) sweepNamespaces(ctx context.Context) {
	// The real controller waits as long before it touches a namespace.
	const delay = 5 * time.Second
	opts := metav1.ListOptions{FieldSelector: "status.phase=" + string(corev1.NamespaceTerminating)}
	terminating, err := c.Client.CoreV1().Namespaces().List(ctx, opts)
	if err != nil {
		return
	}
	for _, ns := range terminating.Items {
		if time.Since(ns.DeletionTimestamp.Time) < delay {
			continue
		}
		var left error
		for _, resource := range slices.Backward(contents()) {
			left = errors.Join(left, c.deleteAll(ctx, ns.Name, resource))
		}
		if left == nil {
			_ = c.finalize(ctx, ns.Name)
		}
	}
}
