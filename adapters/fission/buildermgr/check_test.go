package buildermgr_test

import (
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestTheEnvironmentWatcherLeavesNothingBehind(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		ensure, removed := "ensure a/env-"+r.environment("a", withBuilder), "stopped a: removed"
		lifecycletest.Check(t, "a", r.environments)
		r.builders.Expect(t, ensure, removed, ensure, removed, removed, ensure, "stopped a: shutdown")
		assert.Equal(t, 0, r.Watches("a"), "open watches")
	})
}

func TestThePackageWatcherLeavesNothingBehind(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		r.pod("a", r.environment("a", withBuilder), true)
		r.request("a", "p")
		r.blockBuilds()
		lifecycletest.Check(t, "a", r.packages)
		const running, build, removed = "running a/p", "build a/p", "stopped a: removed"
		r.host.Expect(t, running, build, "cancelled", removed, running, build, "cancelled", removed,
			removed, running, build, "cancelled", "stopped a: shutdown")
		assert.Equal(t, 0, r.Watches("a"), "open watches")
	})
}
