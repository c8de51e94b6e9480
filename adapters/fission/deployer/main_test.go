package deployer_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/container"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/newdeploy"
	"github.com/tenure/tenure/internal/assert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type host struct{ fixture.Calls }

func (h *host) Deploy(ctx context.Context, w deployer.Workload, change deployer.Change) error {
	return h.Record(ctx, "%v %s/%s", change, w.Namespace, w.Function.Name)
}

func (h *host) Undeploy(ctx context.Context, w deployer.Workload) error {
	return h.Record(ctx, "Undeploy %s/%s", w.Namespace, w.Function.Name)
}

func (h *host) Scale(ctx context.Context, d *appsv1.Deployment, replicas int) error {
	return h.Record(ctx, "Scale %s/%s to %d", d.Namespace, d.Name, replicas)
}

type preset struct {
	name string
	make func(*executor.Shared, deployer.Host, deployer.Options) (*deployer.Manager, error)
	idle time.Duration
}

// A rig has the Environment "env" in the namespaces a, b and default, and
// maps default to "functions".
type rig struct {
	*fixture.Cluster
	preset
	t       *testing.T
	shared  *executor.Shared
	host    *host
	manager *deployer.Manager
}

func withEachPreset(t *testing.T, test func(*testing.T, *rig)) {
	for _, p := range []preset{{"newdeploy", newdeploy.New, 2 * time.Minute}, {"container", container.New, time.Minute}} {
		t.Run(p.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &rig{Cluster: fixture.New(t), preset: p, t: t, host: &host{}}
				var err error
				r.shared, err = executor.NewShared(r.Fission(), fission.Settings{FunctionNamespace: "functions"})
				assert.NoError(t, err)
				r.manager, err = p.make(r.shared, r.host, deployer.Options{})
				assert.NoError(t, err)
				for _, namespace := range []string{"a", "b", "default"} {
					r.Store("Environment", namespace, "env", "spec: {runtime: {image: one}}")
				}
				test(t, r)
			})
		})
	}
}

func spec(executorType, more string) string {
	return fmt.Sprintf("spec: {environment: {name: env}, InvokeStrategy: {ExecutionStrategy: {ExecutorType: %q, MinScale: 1}}, %s}", executorType, more)
}

// function applies one of the preset's type, and returns its UID.
func (r *rig) function(namespace, name, more string) string {
	return string(r.Apply("Function", namespace, name, spec(r.name, more)).GetUID())
}

// object applies the Deployment or Service "obj" for a function.
func (r *rig) object(kind, namespace, uid, body string) {
	r.Apply(kind, namespace, "obj",
		fmt.Sprintf("{metadata: {labels: {executorType: %s, functionUid: %s}}, %s}", r.name, uid, body))
}

// services returns the cached services of namespace, and ends the test unless there are want of
// them.
func (r *rig) services(namespace string, want int) []executor.Service {
	r.t.Helper()
	synctest.Wait()
	services, err := r.manager.Cache().List(namespace)
	if err != nil || len(services) != want {
		r.t.Fatalf("%s has the services %v (%v), want %d", namespace, services, err, want)
	}
	return services
}

func (r *rig) reapAfter(d time.Duration, namespace string) {
	r.t.Helper()
	time.Sleep(d)
	assert.NoError(r.t, r.manager.ReapIdle(r.t.Context(), namespace))
}
