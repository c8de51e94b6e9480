package fission_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig has a Process that serves "default", whose pods are in "pods".
type rig struct {
	*fixture.Cluster
	fixture.Calls
	t       *testing.T
	process *fission.Process
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	t.Setenv("FISSION_RESOURCE_NAMESPACES", "default")
	t.Setenv("FISSION_FUNCTION_NAMESPACE", "pods")
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: fixture.New(t), t: t}
		var err error
		r.process, err = fission.NewProcess(r.Resource("Namespace"), fission.ProcessOptions{})
		assert.NoError(t, err)
		test(t, r)
	})
}

func (r *rig) label(namespace string, isManaged bool) {
	r.Apply("Namespace", "", namespace, fmt.Sprintf("metadata: {labels: {fission.io/managed: '%t'}}", isManaged))
}

// run runs the Process until the test ends.
func (r *rig) run(components ...fission.Component) {
	assert.NoError(r.t, r.process.Add(components...))
	stopped := make(chan error)
	go func() { stopped <- r.process.Run(r.t.Context()) }()
	r.t.Cleanup(func() { assert.NoError(r.t, <-stopped) })
	synctest.Wait()
}

func (r *rig) watch(kind string, opts fission.WatchOptions) *fission.Watcher {
	record := func(verb string) func(any) {
		return func(obj any) {
			_ = r.Record(r.t.Context(), "%s %s %s", verb, kind, cache.MetaObjectToName(obj.(metav1.Object)))
		}
	}
	return fission.Watch(kind, r.Resource(kind).Namespace,
		cache.ResourceEventHandlerFuncs{AddFunc: record("add"), DeleteFunc: record("delete")}, opts)
}

func (r *rig) readiness() int {
	answer := httptest.NewRecorder()
	r.process.Ready().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	return answer.Code
}
