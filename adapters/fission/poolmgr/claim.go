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

// claimLapse is how long a claim outlasts its caller's context. A write that relabels the
// pod may be on its way when that ends, and the watch has to show it first.
const claimLapse = 5 * time.Minute

// claims are the warm pods that cold starts have taken, until the watch shows that
// they have left their pool.
type claims struct {
	lapses *kit.Queue[string, types.UID]

	mu    sync.Mutex
	taken map[types.UID]*claim
	// waiting has the claims that have no pod yet, by Environment name, first come first.
	waiting map[string]*list.List
}

// A claim is one call of ClaimWarmPod. The lock of claims guards it until isAnswered is closed.
type claim struct {
	ctx         context.Context // It is the caller's.
	environment string
	isAnswered  chan struct{}
	pod         *corev1.Pod
	err         error
	// isAbandoned says that ctx had ended by the last check.
	isAbandoned bool
}

// ClaimWarmPod takes a pod of an Environment's pool that no other call has. It waits for
// one, behind earlier calls, until ctx ends or the namespace stops. The claim lasts until the
// pod is labelled as specialized or is deleted. Call giveBack if you leave it warm. Without
// that, the claim lapses five to ten minutes after ctx has ended.
//
// The pod of an "infinite" Environment serves every function, and is never taken.
func (m *Manager) ClaimWarmPod(ctx context.Context, namespace, environment string) (pod *corev1.Pod, giveBack func(), err error) {
	t, err := m.tenants.Find(namespace)
	if err != nil {
		return nil, nil, err
	}
	mine := &claim{ctx: ctx, environment: environment, isAnswered: make(chan struct{})}
	err = t.scope.Do(ctx, func(ctx context.Context) error {
		place := t.claims.enqueue(mine)
		t.serveClaims(environment)
		select {
		case <-mine.isAnswered:
		case <-ctx.Done():
			t.claims.withdraw(place, context.Cause(ctx))
		}
		return mine.err
	})
	if err != nil {
		return nil, nil, err
	}
	return mine.pod, func() { t.giveBack(mine) }, nil
}

func (c *claims) enqueue(mine *claim) (place *list.Element) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting[mine.environment] == nil {
		c.waiting[mine.environment] = list.New()
	}
	return c.waiting[mine.environment].PushBack(mine)
}

// withdraw answers a claim with err, unless it has been answered meanwhile.
func (c *claims) withdraw(place *list.Element, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !signals.IsClosed(place.Value.(*claim).isAnswered) {
		c.answer(place, nil, err)
	}
}

// answer needs the lock.
func (c *claims) answer(place *list.Element, pod *corev1.Pod, err error) *claim {
	answered := place.Value.(*claim)
	line := c.waiting[answered.environment]
	line.Remove(place)
	if line.Len() == 0 {
		delete(c.waiting, answered.environment)
	}
	answered.pod = pod
	answered.err = err
	close(answered.isAnswered)
	return answered
}

// serveClaims gives an Environment's free pods to those who wait, or tells them that it has gone.
func (t *tenant) serveClaims(environment string) {
	c := &t.claims
	c.mu.Lock()
	defer c.mu.Unlock()
	line := c.waiting[environment]
	if line == nil {
		return
	}
	pool, pods, err := t.claimablePods(environment)
	for line.Len() > 0 && (err != nil || len(pods) > 0) {
		switch {
		case err != nil:
			c.answer(line.Front(), nil, err)
		case isInfinite(pool.Environment):
			c.answer(line.Front(), pods[0], nil)
		default:
			c.taken[pods[0].UID] = c.answer(line.Front(), pods[0], nil)
			c.lapses.AddAfter(pods[0].UID, claimLapse)
			pods = pods[1:]
		}
	}
}

// claimablePods leaves out those of a pool's old version, which would be deleted once they
// were specialized. The claims' lock is held.
func (t *tenant) claimablePods(environment string) (Pool, []*corev1.Pod, error) {
	pool, err := t.manager.Pool(t.scope.Key(), environment)
	if err != nil {
		return pool, nil, err
	}
	pods, err := t.manager.warmPods(pool)
	return pool, slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return t.claims.taken[pod.UID] != nil || t.isRetired(pod) }), err
}

// giveBack does nothing if mine has lapsed, and the pod is another claim's by now.
func (t *tenant) giveBack(mine *claim) {
	t.claims.mu.Lock()
	if t.claims.taken[mine.pod.UID] == mine {
		delete(t.claims.taken, mine.pod.UID)
	}
	t.claims.mu.Unlock()
	t.serveClaims(mine.environment)
}

func (t *tenant) checkLapse(_ context.Context, uid types.UID) error {
	if lapsed := t.claims.lapsed(uid); lapsed != nil {
		t.giveBack(lapsed)
	}
	return nil
}

// lapsed returns the claim on a pod if that has lapsed, and otherwise arranges the next check.
func (c *claims) lapsed(uid types.UID) *claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := c.taken[uid]
	if held == nil || held.isAbandoned {
		return held
	}
	held.isAbandoned = held.ctx.Err() != nil
	c.lapses.AddAfter(uid, claimLapse)
	return nil
}

// followForClaims ends the claim on a pod that has left its pool, and offers one that is ready.
func (t *tenant) followForClaims(e informerset.Event[string, *corev1.Pod]) {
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
