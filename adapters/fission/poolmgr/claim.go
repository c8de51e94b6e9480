package poolmgr

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/signals"
)

// claims are the warm pods that cold starts have taken, until the cache shows that
// they have left their pool.
type claims struct {
	mu      sync.Mutex
	taken   map[types.UID]bool
	changed signals.Change
}

// ClaimWarmPod takes a pod of an Environment's pool that no other call has, and
// waits for one until ctx ends or the namespace stops. The claim lasts until the pod
// is labelled as specialized or is deleted. Call giveBack if you leave it warm.
//
// The pod of an "infinite" Environment serves every function, and is never taken.
func (m *Manager) ClaimWarmPod(ctx context.Context, namespace, environment string) (pod *corev1.Pod, giveBack func(), err error) {
	c, err := m.tenants.Find(namespace)
	if err != nil {
		return nil, nil, err
	}
	err = c.scope.Do(ctx, func(ctx context.Context) (err error) {
		c.claims.mu.Lock()
		defer c.claims.mu.Unlock()
		waitErr := c.claims.changed.Await(ctx, &c.claims.mu, func() bool {
			pod, err = c.claim(environment)
			return pod != nil || err != nil
		})
		if waitErr != nil {
			return context.Cause(ctx)
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return pod, sync.OnceFunc(func() { c.claims.drop(pod.UID) }), nil
}

// claim returns nil if no pod is free. The claims' lock is held.
func (c *podController) claim(environment string) (*corev1.Pod, error) {
	pool, err := c.manager.Pool(c.scope.Key(), environment)
	if err != nil {
		return nil, err
	}
	pods, err := c.manager.warmPods(pool)
	for _, pod := range pods {
		if !c.claims.taken[pod.UID] {
			if !isInfinite(pool.Environment) {
				c.claims.taken[pod.UID] = true
			}
			return pod, nil
		}
	}
	return nil, err
}

// drop also makes those who wait look again.
func (c *claims) drop(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.taken, uid)
	c.changed.Notify()
}
