package testcluster

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RunNamespaceController empties and finalizes terminating namespaces until ctx ends.
// It runs kube-controller-manager if that is among the binaries and mayBeReal is set.
// Otherwise it plays the controller's part in the worst order, with the rights first.
// The caller must call wait.
func (c *Cluster) RunNamespaceController(ctx context.Context, mayBeReal bool) (isReal bool, wait func(), err error) {
	binary, err := c.tether(filepath.Join(c.assets, "kube-controller-manager"))
	if !mayBeReal || errors.Is(err, os.ErrNotExist) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
				c.sweepNamespaces(ctx)
			}
		}()
		return false, func() { <-done }, nil
	}
	kubeconfig, configErr := c.Kubeconfig(c.Admin)
	if err := errors.Join(err, configErr); err != nil {
		return false, nil, err
	}
	p, err := start(ctx, binary, "--kubeconfig", kubeconfig, "--controllers=namespace-controller", "--leader-elect=false",
		"--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400")
	if err != nil {
		return false, nil, err
	}
	return true, func() { _ = p.Wait() }, nil // ctx has killed it
}

// sweepNamespaces leaves what fails to the next sweep.
func (c *Cluster) sweepNamespaces(ctx context.Context) {
	namespaces := c.Client.CoreV1().Namespaces()
	terminating, err := namespaces.List(ctx, metav1.ListOptions{FieldSelector: "status.phase=" + string(corev1.NamespaceTerminating)})
	if err != nil {
		return
	}
	for _, ns := range terminating.Items {
		if time.Since(ns.DeletionTimestamp.Time) < 5*time.Second { // as the real one waits
			continue
		}
		empty := true
		for _, resource := range slices.Backward(contents()) {
			objects := c.Dynamic.Resource(resource).Namespace(ns.Name)
			if left, err := objects.List(ctx, metav1.ListOptions{}); err != nil || len(left.Items) > 0 {
				empty, _ = false, objects.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
			}
		}
		ns.Spec.Finalizers = nil
		if empty {
			_, _ = namespaces.Finalize(ctx, &ns, metav1.UpdateOptions{})
		}
	}
}
