package poolmgr_test

import (
	"testing"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestThePoolManagerLeavesNothingBehind(t *testing.T) {
	for _, namespace := range []string{"a", "default"} {
		withRig(t, func(t *testing.T, r *rig) {
			env := r.env(namespace, "go", 2)
			r.function(env, "f", "")
			r.replicaSet(env, "one", 2)
			r.pod(env, "warm", warm, ready)
			r.host.On("ensure", fixture.Hang)
			lifecycletest.Check(t, namespace, r.pools)
			pods := r.settings.FunctionNamespaceOf(namespace)
			ensure, stopped := "ensure "+pods+"/go 2", "stopped "+namespace
			r.host.Expect(t, ensure, stopped+": removed", ensure, stopped+": removed", stopped+": removed", ensure,
				stopped+": shutdown")
			assert.Equal(t, 0, r.Watches(namespace)+r.Watches(pods), "watches")
		})
	}
}
