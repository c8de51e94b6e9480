package poolmgr

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle/kit"
)

// claimExpiry is the time between two checks of a claim, and so the least for which a claim
// outlasts its caller's context. A write that relabels the pod may be on its way when that context
// ends, and the watch has to show it before another caller may have the pod.
const claimExpiry = 5 * time.Minute

// claims are the warm pods that cold starts have taken, until the watch shows that
// they have left their pool.
type claims struct {
	// expiries checks each taken pod's claim once every claimExpiry.
	expiries *kit.Queue[string, types.UID]

	mu sync.Mutex
	// taken holds the claim on each pod, by the pod's UID.
	taken map[types.UID]*claim
	// waiting holds the claims that have no pod yet, by Environment name, oldest first.
	waiting map[string]*list.List
}

// A claim is one call of ClaimWarmPod. The lock of claims guards it, but pod and err may be read
// without that lock once answered is closed.
type claim struct {
	// ctx is the caller's.
	ctx         context.Context
	environment string
	answered    chan struct{}
	pod         *corev1.Pod
	err         error
	// isAbandoned says that ctx had ended by the last check.
	isAbandoned bool
}

// ClaimWarmPod takes a pod of an Environment's pool that no other call has. It waits for
// one, behind earlier calls, until ctx ends or the namespace stops. The claim lasts until the
// pod is labelled as specialized or is deleted. Call giveBack if you leave it warm. Without
// that, the claim expires five to ten minutes after ctx has ended.
//
// The pod of an "infinite" Environment serves every function, and is never taken.
func (m *Manager) ClaimWarmPod(
	ctx context.Context, namespace, environment string,
) (pod *corev1.Pod, giveBack func(), err error) {
	t, err := m.tenants.Find(namespace)
	if err != nil {
		return nil, nil, err
	}
	own := &claim{ctx: ctx, environment: environment, answered: make(chan struct{})}
	err = t.scope.Do(ctx, func(ctx context.Context) error {
		element := t.claims.enqueue(own)
		t.serveClaims(environment)
		select {
		case <-own.answered:
		case <-ctx.Done():
			t.claims.withdraw(element, context.Cause(ctx))
		}
		return own.err
	})
	if err != nil {
		return nil, nil, err
	}
	return own.pod, func() { t.giveBack(own) }, nil
}

// enqueue puts a claim behind those that wait for the same Environment.
func (c *claims) enqueue(own *claim) (element *list.Element) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting[own.environment] == nil {
		c.waiting[own.environment] = list.New()
	}
	return c.waiting[own.environment].PushBack(own)
}

// withdraw answers a claim with err, unless it has been answered meanwhile.
func (c *claims) withdraw(element *list.Element, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !signals.IsClosed(element.Value.(*claim).answered) {
		c.answer(element, nil, err)
	}
}

// answer gives a waiting claim its pod or its error, and returns that claim. c.mu is held.
func (c *claims) answer(element *list.Element, pod *corev1.Pod, err error) *claim {
	own := element.Value.(*claim)
	waiting := c.waiting[own.environment]
	waiting.Remove(element)
	if waiting.Len() == 0 {
		delete(c.waiting, own.environment)
	}
	own.pod = pod
	own.err = err
	close(own.answered)
	return own
}

// serveClaims gives an Environment's free pods to the claims that wait, oldest first. If the pool
// cannot be read, as when the Environment is gone, it fails them all.
func (t *tenant) serveClaims(environment string) {
	c := &t.claims
	c.mu.Lock()
	defer c.mu.Unlock()
	waiting := c.waiting[environment]
	if waiting == nil {
		return
	}
	pool, pods, err := t.claimablePods(environment)
	for waiting.Len() > 0 {
		switch {
		case err != nil:
			c.answer(waiting.Front(), nil, err)
		case len(pods) == 0:
			return
		case isInfinite(pool.Environment):
			c.answer(waiting.Front(), pods[0], nil)
		default:
			c.taken[pods[0].UID] = c.answer(waiting.Front(), pods[0], nil)
			c.expiries.AddAfter(pods[0].UID, claimExpiry)
			pods = pods[1:]
		}
	}
}

// claimablePods returns an Environment's pool, and its warm pods that no claim has taken. It leaves
// out those of the pool's old versions, which would be deleted once they were specialized. The lock
// of claims is held.
func (t *tenant) claimablePods(environment string) (Pool, []*corev1.Pod, error) {
	pool, err := t.manager.Pool(t.scope.Key(), environment)
	if err != nil {
		return pool, nil, err
	}
	pods, err := t.manager.warmPods(pool)
	isUnavailable := func(pod *corev1.Pod) bool { return t.claims.taken[pod.UID] != nil || t.isRetired(pod) }
	return pool, slices.DeleteFunc(pods, isUnavailable), err
}

// giveBack ends a claim, and offers its pod to the next one. If the claim has expired and another
// has taken the pod, that one keeps it.
func (t *tenant) giveBack(own *claim) {
	t.claims.mu.Lock()
	if t.claims.taken[own.pod.UID] == own {
		delete(t.claims.taken, own.pod.UID)
	}
	t.claims.mu.Unlock()
	t.serveClaims(own.environment)
}

// checkExpiry is the handler of claims.expiries.
func (t *tenant) checkExpiry(_ context.Context, uid types.UID) error {
	expired := t.claims.expiredOrRecheck(uid)
	if expired != nil {
		t.giveBack(expired)
	}
	return nil
}

// expiredOrRecheck returns the claim on a pod if its caller had gone by the last check. For any
// other claim it schedules the next check, and returns nil.
func (c *claims) expiredOrRecheck(uid types.UID) *claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := c.taken[uid]
	if held == nil || held.isAbandoned {
		return held
	}
	held.isAbandoned = held.ctx.Err() != nil
	c.expiries.AddAfter(uid, claimExpiry)
	return nil
}

// updateClaims ends the claim on a pod that has left its pool, and offers a warm pod that is ready
// to the claims that wait.
func (t *tenant) updateClaims(e informerset.Event[string, *corev1.Pod]) {
	pod := e.Object
	if e.Type == informerset.Deleted || pod.Labels[labelManaged] != "true" {
		t.claims.mu.Lock()
		defer t.claims.mu.Unlock()
		delete(t.claims.taken, pod.UID)
		return
	}
	if env, isFound := t.environmentOf(pod); isFound && adapter.IsReady(pod) {
		t.serveClaims(env.Name)
	}
}
