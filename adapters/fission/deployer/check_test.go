package deployer_test

import (
	"testing"

	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestNewdeployAndContainerLeaveNothingBehind(t *testing.T) {
	withEachPreset(t, func(t *testing.T, w *world) {
		uid := w.function("default", "f", "")
		w.object("Deployment", "functions", uid, "spec: {replicas: 1}")
		w.object("Service", "functions", uid, "spec: {}")
		lifecycletest.Check(t, "default", w.manager)
		const deploy, removed = "Create functions/f", "stopped default: removed"
		w.host.Expect(t, deploy, removed, deploy, removed, removed, deploy, "stopped default: shutdown")
		if open := w.Watches("default") + w.Watches("functions"); open != 0 {
			t.Errorf("%d watches are open", open)
		}
	})
}
