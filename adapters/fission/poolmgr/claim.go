package poolmgr

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// claimLapse is how long a claim outlasts its caller's context. A write that relabels the
// pod may be on its way when that ends, and the watch has to show it first.
const claimLapse = 5 * time.Minute

// claims are the warm pods that cold starts have taken, until the watch shows that
// they have left their pool.
type claims struct {
	lapses *kit.Queue[string, types.UID]

	mu      sync.Mutex
	taken   map[types.UID]*claim
	changed signals.Change
}

type claim struct {
	ctx context.Context // It is the caller's.
	// isAbandoned says that ctx had ended by the last check.
	isAbandoned bool
}

func newClaims(scope *lifecycle.Scope[string]) *claims {
	c := &claims{taken: map[types.UID]*claim{}}
	c.lapses = kit.NewQueue(scope, "claim of pod", 1, c.checkLapse)
	return c
}

// ClaimWarmPod takes a pod of an Environment's pool that no other call has, and
// waits for one until ctx ends or the namespace stops. The claim lasts until the pod
// is labelled as specialized or is deleted. Call giveBack if you leave it warm. Without
// that, the claim lapses five to ten minutes after ctx has ended.
//
// The pod of an "infinite" Environment serves every function, and is never taken.
func (m *Manager) ClaimWarmPod(ctx context.Context, namespace, environment string) (pod *corev1.Pod, giveBack func(), err error) {
	t, err := m.tenants.Find(namespace)
	if err != nil {
		return nil, nil, err
	}
	mine := &claim{ctx: ctx}
	err = t.scope.Do(ctx, func(ctx context.Context) (err error) {
		t.claims.mu.Lock()
		defer t.claims.mu.Unlock()
		waitErr := t.claims.changed.Await(ctx, &t.claims.mu, func() bool {
			pod, err = t.claim(environment, mine)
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
	return pod, func() { t.claims.giveBack(pod.UID, mine) }, nil
}

// claim returns nil if no pod is free. The claims' lock is held.
func (t *tenant) claim(environment string, mine *claim) (*corev1.Pod, error) {
	pool, err := t.manager.Pool(t.scope.Key(), environment)
	if err != nil {
		return nil, err
	}
	pods, err := t.manager.warmPods(pool)
	for _, pod := range pods {
		if t.claims.taken[pod.UID] != nil {
			continue
		}
		if !isInfinite(pool.Environment) {
			t.claims.taken[pod.UID] = mine
			t.claims.lapses.AddAfter(pod.UID, claimLapse)
		}
		return pod, nil
	}
	return nil, err
}

func (c *claims) giveBack(uid types.UID, mine *claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.taken[uid] == mine {
		delete(c.taken, uid)
		c.changed.Notify()
	}
}

func (c *claims) checkLapse(_ context.Context, uid types.UID) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch held := c.taken[uid]; {
	case held == nil:
	case held.isAbandoned:
		delete(c.taken, uid)
		c.changed.Notify()
	default:
		held.isAbandoned = held.ctx.Err() != nil
		c.lapses.AddAfter(uid, claimLapse)
	}
	return nil
}

// follow ends the claim on a pod that has left its pool, and offers one that is ready.
func (c *claims) follow(e informerset.Event[string, *corev1.Pod]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Type == informerset.Deleted || e.Object.Labels[labelManaged] != "true" {
		delete(c.taken, e.Object.UID)
	} else if adapter.IsReady(e.Object) {
		c.changed.Notify()
	}
}

// wake makes those who wait look again.
func (c *claims) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed.Notify()
}
