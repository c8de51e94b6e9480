package deployer_test

import (
	"testing"

	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestNewdeployAndContainerLeaveNothingBehind(t *testing.T) {
	withEachPreset(t, func(t *testing.T, r *rig) {
		uid := r.function("default", "f", "")
		r.object("Deployment", "functions", uid, "spec: {replicas: 1}")
		r.object("Service", "functions", uid, "spec: {}")
		lifecycletest.Check(t, "default", r.manager)
		const deploy, removed = "Create functions/f", "stopped default: removed"
		r.host.Expect(t, deploy, removed, deploy, removed, removed, deploy, "stopped default: shutdown")
		if open := r.Watches("default") + r.Watches("functions"); open != 0 {
			t.Errorf("%d watches are open", open)
		}
	})
}
