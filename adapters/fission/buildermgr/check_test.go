package buildermgr_test

import (
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestTheEnvironmentWatcherLeavesNothingBehind(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		ensure, removed := "ensure a/env-"+w.environment("a", withBuilder), "stopped a: removed"
		lifecycletest.Check(t, "a", w.environments)
		w.builders.Expect(t, ensure, removed, ensure, removed, removed, ensure, "stopped a: shutdown")
		assert.Equal(t, 0, w.Watches("a"), "open watches")
	})
}

func TestThePackageWatcherLeavesNothingBehind(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.pod("a", w.environment("a", withBuilder), true)
		w.request("a", "p")
		w.blockBuilds()
		lifecycletest.Check(t, "a", w.packages)
		const running, build, removed = "running a/p", "build a/p", "stopped a: removed"
		w.host.Expect(t, running, build, "cancelled", removed, running, build, "cancelled", removed,
			removed, running, build, "cancelled", "stopped a: shutdown")
		assert.Equal(t, 0, w.Watches("a"), "open watches")
	})
}
