package poolmgr_test

import (
	"context"
	"sync"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/internal/assert"
)

// A stockHost works as Fission does. It writes the pool that it is told to, and has an address
// cache of its own.
type stockHost struct {
	fixture.Calls
	rig    *rig
	cached sync.Map
}

func (r *rig) useStockHost() *stockHost {
	h := &stockHost{rig: r}
	shared, err := executor.NewShared(r.Fission(), r.settings)
	assert.NoError(r.t, err)
	r.pools, err = poolmgr.New(shared, h, poolmgr.Options{})
	assert.NoError(r.t, err)
	return h
}

func (h *stockHost) EnsurePool(ctx context.Context, p poolmgr.Pool) error {
	if err := h.Record(ctx, "ensure, exists %t", p.Deployment != nil); err != nil {
		return err
	}
	h.rig.deployment(p.Environment, p.Name)
	return nil
}

func (h *stockHost) DeletePool(_ context.Context, p poolmgr.Pool) error {
	h.rig.Erase("Deployment", p.Namespace, p.Name)
	return nil
}

func (h *stockHost) DeletePod(_ context.Context, pod *corev1.Pod) error {
	h.rig.Erase("Pod", pod.Namespace, pod.Name)
	return nil
}

func (h *stockHost) Tracks(pod *corev1.Pod) bool {
	_, isCached := h.cached.Load(pod.Name)
	return isCached
}

func (r *rig) deployment(env metav1.Object, name string) {
	labels := labelsOf(env, warm+", environmentName: "+env.GetName())
	r.Store("Deployment", r.settings.FunctionNamespaceOf(env.GetNamespace()), name, "metadata: {labels: "+labels+"}")
}

// expectAfter waits for d, and then checks the names of a kind's objects in namespace.
func (r *rig) expectAfter(d time.Duration, kind, namespace string, want ...string) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	assert.Equal(r.t, want, r.Names(kind, namespace), kind)
}
