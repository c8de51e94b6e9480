package poolmgr_test

import (
	"testing"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestThePoolManagerLeavesNothingBehind(t *testing.T) {
	for _, namespace := range []string{"a", "default"} {
		inWorld(t, func(t *testing.T, w *world) {
			env := w.env(namespace, "go", 2)
			w.function(env, "f", "")
			w.replicaSet(env, "one", 2)
			w.pod(env, "warm", warm, ready)
			w.host.On("ensure", fixture.Hang)
			lifecycletest.Check(t, namespace, w.pools)
			pods := w.settings.FunctionNamespaceOf(namespace)
			ensure, stopped := "ensure "+pods+"/go 2", "stopped "+namespace
			w.host.Expect(t, ensure, stopped+": removed", ensure, stopped+": removed", stopped+": removed", ensure, stopped+": shutdown")
			assert.Equal(t, 0, w.Watches(namespace)+w.Watches(pods), "watches")
		})
	}
}
