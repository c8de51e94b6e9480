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

// A rig maps the namespace "default" to "pods".
type rig struct {
	*fixture.Cluster
	t        *testing.T
	host     *host
	settings fission.Settings
	pools    *poolmgr.Manager
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: fixture.New(t), t: t, host: &host{}, settings: fission.Settings{FunctionNamespace: "pods"}}
		shared, err := executor.NewShared(r.Fission(), r.settings)
		assert.NoError(t, err)
		r.pools, err = poolmgr.New(shared, r.host, poolmgr.Options{})
		assert.NoError(t, err)
		test(t, r)
	})
}

// serve adds namespaces and forgets the host calls of their start.
func (r *rig) serve(namespaces ...string) {
	fixture.Add(r.t, r.pools, namespaces...)
	r.host.Take()
}

func (r *rig) env(namespace, name string, size int) metav1.Object {
	return r.Apply("Environment", namespace, name, fmt.Sprintf("spec: {version: 3, poolsize: %d}", size))
}

const (
	warm        = `managed: "true"`
	specialized = `managed: "false"`
	ready       = "podIP: 192.0.2.1, containerStatuses: [{ready: true}]"
)

func labelsOf(env metav1.Object, more string) string {
	return fmt.Sprintf("{executorType: poolmgr, environmentNamespace: %s, environmentUid: %s, %s}", env.GetNamespace(),
		env.GetUID(), more)
}

func (r *rig) pod(env metav1.Object, name, labels, status string) {
	body := fmt.Sprintf("{metadata: {labels: %s}, status: {%s}}", labelsOf(env, labels), status)
	r.Apply("Pod", r.settings.FunctionNamespaceOf(env.GetNamespace()), name, body)
}

func (r *rig) replicaSet(env metav1.Object, hash string, replicas int) {
	body := fmt.Sprintf("{metadata: {labels: %s}, spec: {replicas: %d, selector: {matchLabels: %[1]s}}}",
		labelsOf(env, warm+", hash: "+hash), replicas)
	r.Apply("ReplicaSet", r.settings.FunctionNamespaceOf(env.GetNamespace()), hash, body)
}

func (r *rig) function(env metav1.Object, name, spec string) {
	r.Apply("Function", env.GetNamespace(), name, fmt.Sprintf("spec: {environment: {name: %s}, %s}", env.GetName(), spec))
}

// specialize makes a pod and caches it, with its name for an address.
func (r *rig) specialize(env metav1.Object, function, pod string) executor.Service {
	r.t.Helper()
	r.pod(env, pod, specialized, ready)
	s, err := r.pools.Cache().Add(r.t.Context(), env.GetNamespace(), function, coldStartAt(pod, pod))
	assert.NoError(r.t, err)
	return s
}

func (r *rig) expectCached(namespace string, want ...string) {
	r.t.Helper()
	services, err := r.pools.Cache().List(namespace)
	assert.NoError(r.t, err)
	var got []string
	for _, s := range services {
		got = append(got, s.Name)
	}
	assert.Equal(r.t, want, got, "cached pods")
}

// coldStartAt returns a cold start that succeeds at once.
func coldStartAt(pod, address string) func(context.Context, *fission.Function) (executor.Endpoint, error) {
	return func(context.Context, *fission.Function) (executor.Endpoint, error) {
		return executor.Endpoint{Name: pod, Address: address}, nil
	}
}
