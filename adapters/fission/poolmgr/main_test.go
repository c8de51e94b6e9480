package poolmgr_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/internal/assert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type host struct{ fixture.Calls }

func (h *host) EnsurePool(ctx context.Context, p poolmgr.Pool) error {
	return h.Record(ctx, "ensure %s/%s %d", p.Namespace, p.Environment.Name, p.Size)
}

func (h *host) DeletePool(ctx context.Context, p poolmgr.Pool) error {
	return h.Record(ctx, "delete pool %s/%s", p.Namespace, p.Environment.Name)
}

func (h *host) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	return h.Record(ctx, "delete pod %s/%s", pod.Namespace, pod.Name)
}

// A world maps the namespace "default" to "pods".
type world struct {
	*fixture.Cluster
	t        *testing.T
	host     *host
	settings fission.Settings
	pools    *poolmgr.Manager
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Cluster: fixture.New(t), t: t, host: &host{}, settings: fission.Settings{FunctionNamespace: "pods"}}
		shared, err := executor.NewShared(w.Fission(), w.settings)
		assert.NoError(t, err)
		w.pools, err = poolmgr.New(shared, w.host, poolmgr.Options{})
		assert.NoError(t, err)
		test(t, w)
	})
}

// serve adds namespaces and forgets the host calls of their start.
func (w *world) serve(namespaces ...string) {
	fixture.Add(w.t, w.pools, namespaces...)
	w.host.Take()
}

func (w *world) env(namespace, name string, size int) metav1.Object {
	return w.Apply("Environment", namespace, name, fmt.Sprintf("spec: {version: 3, poolsize: %d}", size))
}

const (
	warm        = `managed: "true"`
	specialized = `managed: "false"`
	ready       = "podIP: 192.0.2.1, containerStatuses: [{ready: true}]"
)

func labelsOf(env metav1.Object, more string) string {
	return fmt.Sprintf("{executorType: poolmgr, environmentNamespace: %s, environmentUid: %s, %s}", env.GetNamespace(), env.GetUID(), more)
}

func (w *world) pod(env metav1.Object, name, labels, status string) {
	body := fmt.Sprintf("{metadata: {labels: %s}, status: {%s}}", labelsOf(env, labels), status)
	w.Apply("Pod", w.settings.FunctionNamespaceOf(env.GetNamespace()), name, body)
}

func (w *world) replicaSet(env metav1.Object, hash string, replicas int) {
	body := fmt.Sprintf("{metadata: {labels: %s}, spec: {replicas: %d, selector: {matchLabels: %[1]s}}}", labelsOf(env, warm+", hash: "+hash), replicas)
	w.Apply("ReplicaSet", w.settings.FunctionNamespaceOf(env.GetNamespace()), hash, body)
}

func (w *world) function(env metav1.Object, name, spec string) {
	w.Apply("Function", env.GetNamespace(), name, fmt.Sprintf("spec: {environment: {name: %s}, %s}", env.GetName(), spec))
}

// specialize makes a pod and caches it, with its name for an address.
func (w *world) specialize(env metav1.Object, function, pod string) executor.Service {
	w.t.Helper()
	w.pod(env, pod, specialized, ready)
	s, err := w.pools.Cache().Add(w.t.Context(), env.GetNamespace(), function, func(context.Context, *fission.Function) (executor.Endpoint, error) {
		return executor.Endpoint{Name: pod, Address: pod}, nil
	})
	assert.NoError(w.t, err)
	return s
}

func (w *world) expectCached(namespace string, want ...string) {
	w.t.Helper()
	services, err := w.pools.Cache().List(namespace)
	assert.NoError(w.t, err)
	var got []string
	for _, s := range services {
		got = append(got, s.Name)
	}
	assert.Equal(w.t, want, got, "cached pods")
}
