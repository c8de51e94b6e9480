package buildermgr_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func TestAPackageWithNoStatusGetsItsFirst(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.serve("a")
		r.Apply("Package", "a", "ready", "spec: {source: {url: src}, deployment: {literal: eA==}}")
		r.Apply("Package", "a", "empty", "spec: {}")
		r.Apply("Package", "a", "p", source)
		r.expect("none a/ready", "failed a/empty", "pending a/p", "running a/p", "build a/p", "succeeded a/p")
	})
}

func TestEachRequestIsBuiltOnce(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		r.serve("a")
		for range 3 {
			r.request("a", "p")
			r.Apply("Pod", "a", "other", "metadata: {labels: {owner: buildermgr}}")
			time.Sleep(time.Hour)
			r.expect("running a/p", "build a/p", "succeeded a/p")
		}
		fixture.ExpectActive(t, r.packages, "a")
	})
}

func TestARequestDuringABuildIsBuiltAfterIt(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		r.serve("a")
		r.host.On("build", fixture.Sleep(time.Minute))
		r.request("a", "p")
		r.request("a", "p")
		r.expect("running a/p", "build a/p")
		time.Sleep(time.Hour)
		r.expect("running a/p", "build a/p", "succeeded a/p")
	})
}

func TestARebuildIsNotLostWhenItsFirstWriteLandsButFails(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.serve("a")
		r.host.On("build", fixture.Sleep(time.Minute))
		r.request("a", "p")
		r.host.On("running", fixture.FailOnce())
		r.request("a", "p")
		time.Sleep(time.Hour)
		r.expect("running a/p", "build a/p", "running a/p", "build a/p", "succeeded a/p")
	})
}

func TestFailedStatusWritesAreRetriedWithoutASecondBuild(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		r.serve("a")
		r.host.On("running", fixture.FailOnce())
		r.host.On("succeeded", fixture.FailOnce())
		r.request("a", "p")
		fixture.ExpectProblem(t, r.packages, "a", "package p: refused")
		r.expect("running a/p", "running a/p", "build a/p", "succeeded a/p", "succeeded a/p")
		fixture.ExpectActive(t, r.packages, "a")
	})
}

func TestABuildThatFailsPanicsOrHangsIsFailedAndNotRetried(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		r.serve("a")
		for text, build := range map[string]func(context.Context) error{
			"output\nrefused":   fixture.FailOnce(),
			"boom":              func(context.Context) error { panic("boom") },
			"deadline exceeded": fixture.Hang,
		} {
			r.host.On("build", build)
			r.request("a", "p")
			time.Sleep(3 * time.Hour)
			r.expect("running a/p", "build a/p", "failed a/p")
			r.expectLog(text)
		}
	})
}

func TestABuildWaitsForItsOwnBuilderToBeReady(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.environments, "default")
		fixture.Add(t, r.packages, "default")
		r.request("default", "p")
		version := r.environment("default", withBuilder)
		r.environment("default", withBuilder) // a new version, but the same builder
		r.pod("builders", "older", true)
		r.pod("builders", version, false)
		time.Sleep(time.Minute)
		r.expect()
		r.pod("builders", version, true)
		r.expect("running default/p", "build default/p", "succeeded default/p")
		r.expectLog("built in builders")
	})
}

func TestABuildFailsWhenItsBuilderDoesNotCome(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		fixture.Add(t, r.packages, "a")
		failsAfter := func(timeout time.Duration, text string) {
			t.Helper()
			r.request("a", "p")
			time.Sleep(timeout - 2*time.Second)
			r.expect()
			time.Sleep(time.Second)
			r.expect("failed a/p")
			r.expectLog(text)
		}
		r.environment("a", "spec: {version: 2}")
		failsAfter(15*time.Minute, "has no builder")
		r.environment("a", withBuilder)
		failsAfter(15*time.Minute, "not ready within 15m")

		r.Apply("Package", "a", "p", "{spec: {environment: {namespace: b, name: env}}, status: {buildstatus: pending}}")
		r.expect("failed a/p")
		r.expectLog("in another namespace")
	})
}

func TestRemovalCancelsBuildsAndRunningIsPickedUpAgain(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.serve("a")
		r.blockBuilds()
		for _, name := range []string{"p", "q", "queued"} {
			r.request("a", name)
		}
		r.host.Take()
		fixture.Remove(t, r.packages, "a")
		fixture.Remove(t, r.packages, "a")
		r.expect("cancelled", "cancelled", "stopped a: removed")
		if open, deletes := r.Watches("a"), r.Requests()["delete"]; open != 0 || deletes != 0 {
			t.Errorf("%d open watches and %d deletions", open, deletes)
		}

		r.host.On("build", nil)
		fixture.Add(t, r.packages, "a", "a")
		time.Sleep(time.Minute)
		// Which two get the first slots decides what else is written.
		isIncidental := func(call string) bool {
			return strings.HasPrefix(call, "pending") || strings.HasPrefix(call, "running")
		}
		want := []string{"build a/p", "build a/q", "build a/queued", "succeeded a/p", "succeeded a/q", "succeeded a/queued"}
		assert.SameItems(t, want, slices.DeleteFunc(r.host.Take(), isIncidental))
		fixture.Remove(t, r.packages, "a")
		fixture.Add(t, r.packages, "a")
		r.expect("stopped a: removed")
	})
}

func TestANewTenantUnderAnOldNameInheritsNoBuildAndNoBuilder(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		r.serve("a")
		r.blockBuilds()
		r.request("a", "p")
		fixture.Remove(t, r.packages, "a")
		r.Delete("Package", "a", "p")
		r.Delete("Environment", "a", "env")
		r.host.On("build", nil)
		r.host.Take()

		version := r.environment("a", withBuilder)
		r.request("a", "p")
		fixture.Add(t, r.packages, "a")
		r.expect()
		r.pod("a", version, true)
		r.expect("running a/p", "build a/p", "succeeded a/p")
	})
}

func TestDeletingAPackageCancelsItsBuild(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		r.serve("a")
		r.blockBuilds()
		for _, name := range []string{"p", "q", "queued"} {
			r.request("a", name)
		}
		r.host.Take()
		r.Delete("Package", "a", "queued")
		r.Delete("Package", "a", "p")
		r.expect("cancelled")
		r.host.On("build", nil)
		r.request("a", "p")
		r.expect("running a/p", "build a/p", "succeeded a/p")
	})
}

func TestAnArchiveOfAnUnknownSortIsLeftAlone(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.serve("a")
		r.Apply("Package", "a", "typed", "spec: {deployment: {type: oci, oci: {image: x}}}")
		r.Apply("Package", "a", "untyped", "{spec: {deployment: {oci: {image: x}}}, status: {buildstatus: pending}}")
		r.Apply("Package", "a", "source", "spec: {source: {type: git}}")
		r.Apply("Package", "a", "empty", "spec: {source: {type: url, checksum: {}}}")
		time.Sleep(time.Hour)
		r.expect("failed a/empty")
	})
}

func TestARequestDuringAResumedBuildIsBuiltAfterIt(t *testing.T) {
	withEachHost(t, func(t *testing.T, r *rig) {
		r.host.On("build", fixture.Sleep(time.Minute))
		r.Apply("Package", "a", "p", "{"+source+", status: {buildstatus: running}}")
		r.serve("a")
		r.expect("build a/p")
		r.request("a", "p")
		time.Sleep(time.Hour)
		r.expect("running a/p", "build a/p", "succeeded a/p")
	})
}

func TestAHungStatusWriteShowsUntilItReturns(t *testing.T) {
	withRig(t, false, func(t *testing.T, r *rig) {
		r.serve("a")
		finish := make(chan struct{})
		r.host.On("running", fixture.WaitFor(finish))
		r.request("a", "p")
		time.Sleep(time.Minute)
		fixture.ExpectProblem(t, r.packages, "a", "package p: a call to the host has not returned")
		close(finish)
		r.expect("running a/p", "build a/p", "succeeded a/p")
		fixture.ExpectActive(t, r.packages, "a")
	})
}

func TestABuildWaitsForItsEnvironmentAsPending(t *testing.T) {
	for _, status := range []string{"pending", "running"} {
		withRig(t, true, func(t *testing.T, r *rig) {
			r.setArchive("earlier", status, "")
			fixture.Add(t, r.packages, "a")
			time.Sleep(24 * time.Hour)
			r.expectPackage("pending", "earlier")
			fixture.ExpectProblem(t, r.packages, "a", `"env" not found`)
			version := r.environment("a", withBuilder)
			time.Sleep(10 * time.Minute) // The builder has its whole timeout from now.
			r.pod("a", version, true)
			r.expectPackage("succeeded", "built")
			fixture.ExpectActive(t, r.packages, "a")
		})
	}
}
