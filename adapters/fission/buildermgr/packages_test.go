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
	inWorld(t, true, func(t *testing.T, w *world) {
		w.serve("a")
		w.Apply("Package", "a", "ready", "spec: {source: {url: src}, deployment: {literal: eA==}}")
		w.Apply("Package", "a", "empty", "spec: {}")
		w.Apply("Package", "a", "p", source)
		w.expect("none a/ready", "failed a/empty", "pending a/p", "running a/p", "build a/p", "succeeded a/p")
	})
}

func TestEachRequestIsBuiltOnce(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		w.serve("a")
		for range 3 {
			w.request("a", "p")
			w.Apply("Pod", "a", "other", "metadata: {labels: {owner: buildermgr}}")
			time.Sleep(time.Hour)
			w.expect("running a/p", "build a/p", "succeeded a/p")
		}
		fixture.ExpectActive(t, w.packages, "a")
	})
}

func TestARequestDuringABuildIsBuiltAfterIt(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		w.serve("a")
		w.host.On("build", fixture.Sleep(time.Minute))
		w.request("a", "p")
		w.request("a", "p")
		w.expect("running a/p", "build a/p")
		time.Sleep(time.Hour)
		w.expect("running a/p", "build a/p", "succeeded a/p")
	})
}

func TestARebuildIsNotLostWhenItsFirstWriteLandsButFails(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.serve("a")
		w.host.On("build", fixture.Sleep(time.Minute))
		w.request("a", "p")
		w.host.On("running", fixture.FailOnce())
		w.request("a", "p")
		time.Sleep(time.Hour)
		w.expect("running a/p", "build a/p", "running a/p", "build a/p", "succeeded a/p")
	})
}

func TestFailedStatusWritesAreRetriedWithoutASecondBuild(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.serve("a")
		w.host.On("running", fixture.FailOnce())
		w.host.On("succeeded", fixture.FailOnce())
		w.request("a", "p")
		fixture.ExpectProblem(t, w.packages, "a", "package p: refused")
		w.expect("running a/p", "running a/p", "build a/p", "succeeded a/p", "succeeded a/p")
		fixture.ExpectActive(t, w.packages, "a")
	})
}

func TestABuildThatFailsPanicsOrHangsIsFailedAndNotRetried(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		w.serve("a")
		for text, build := range map[string]func(context.Context) error{
			"output\nrefused":   fixture.FailOnce(),
			"boom":              func(context.Context) error { panic("boom") },
			"deadline exceeded": fixture.Hang,
		} {
			w.host.On("build", build)
			w.request("a", "p")
			time.Sleep(3 * time.Hour)
			w.expect("running a/p", "build a/p", "failed a/p")
			w.expectLog(text)
		}
	})
}

func TestABuildWaitsForItsOwnBuilderToBeReady(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.environments, "default")
		fixture.Add(t, w.packages, "default")
		w.request("default", "p")
		version := w.environment("default", withBuilder)
		w.environment("default", withBuilder) // a new version, but the same builder
		w.pod("builders", "older", true)
		w.pod("builders", version, false)
		time.Sleep(time.Minute)
		w.expect()
		w.pod("builders", version, true)
		w.expect("running default/p", "build default/p", "succeeded default/p")
		w.expectLog("built in builders")
	})
}

func TestABuildFailsWhenItsBuilderDoesNotCome(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		fixture.Add(t, w.packages, "a")
		failsAfter := func(patience time.Duration, text string) {
			t.Helper()
			w.request("a", "p")
			time.Sleep(patience - 2*time.Second)
			w.expect()
			time.Sleep(time.Second)
			w.expect("failed a/p")
			w.expectLog(text)
		}
		w.environment("a", "spec: {version: 2}")
		failsAfter(15*time.Minute, "has no builder")
		w.environment("a", withBuilder)
		failsAfter(15*time.Minute, "not ready within 15m")

		w.Apply("Package", "a", "p", "{spec: {environment: {namespace: b, name: env}}, status: {buildstatus: pending}}")
		w.expect("failed a/p")
		w.expectLog("in another namespace")
	})
}

func TestBuildsAreBoundedPerNamespaceAndInAll(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		w.serve("a", "b")
		gate := make(chan struct{})
		w.host.On("build", fixture.WaitFor(gate))
		for _, namespace := range []string{"a", "b"} {
			for _, name := range []string{"p", "q", "r"} {
				w.request(namespace, name)
			}
		}
		w.expect("running a/p", "build a/p", "running a/q", "build a/q", "running b/p", "build b/p")
		gate <- struct{}{}
		time.Sleep(time.Second)
		w.host.ExpectInAnyOrder(t, "succeeded a/p", "running b/q", "build b/q") // It has waited longest.
		close(gate)
		time.Sleep(time.Minute)
		w.host.ExpectInAnyOrder(t, "running a/r", "build a/r", "running b/r", "build b/r",
			"succeeded a/q", "succeeded a/r", "succeeded b/p", "succeeded b/q", "succeeded b/r")
	})
}

func TestRemovalCancelsBuildsAndRunningIsPickedUpAgain(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.serve("a")
		w.blockBuilds()
		for _, name := range []string{"p", "q", "queued"} {
			w.request("a", name)
		}
		w.host.Take()
		fixture.Remove(t, w.packages, "a")
		fixture.Remove(t, w.packages, "a")
		w.expect("cancelled", "cancelled", "stopped a: removed")
		if open, deletes := w.Watches("a"), w.Requests()["delete"]; open != 0 || deletes != 0 {
			t.Errorf("%d open watches and %d deletions", open, deletes)
		}

		w.host.On("build", nil)
		fixture.Add(t, w.packages, "a", "a")
		time.Sleep(time.Minute)
		// Which two get the first turns decides what else is written.
		isIncidental := func(call string) bool {
			return strings.HasPrefix(call, "pending") || strings.HasPrefix(call, "running")
		}
		assert.SameItems(t, []string{"build a/p", "build a/q", "build a/queued", "succeeded a/p", "succeeded a/q", "succeeded a/queued"},
			slices.DeleteFunc(w.host.Take(), isIncidental))
		fixture.Remove(t, w.packages, "a")
		fixture.Add(t, w.packages, "a")
		w.expect("stopped a: removed")
	})
}

func TestANewTenantUnderAnOldNameInheritsNoBuildAndNoBuilder(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		w.serve("a")
		w.blockBuilds()
		w.request("a", "p")
		fixture.Remove(t, w.packages, "a")
		w.Delete("Package", "a", "p")
		w.Delete("Environment", "a", "env")
		w.host.On("build", nil)
		w.host.Take()

		version := w.environment("a", withBuilder)
		w.request("a", "p")
		fixture.Add(t, w.packages, "a")
		w.expect()
		w.pod("a", version, true)
		w.expect("running a/p", "build a/p", "succeeded a/p")
	})
}

func TestDeletingAPackageCancelsItsBuild(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		w.serve("a")
		w.blockBuilds()
		for _, name := range []string{"p", "q", "queued"} {
			w.request("a", name)
		}
		w.host.Take()
		w.Delete("Package", "a", "queued")
		w.Delete("Package", "a", "p")
		w.expect("cancelled")
		w.host.On("build", nil)
		w.request("a", "p")
		w.expect("running a/p", "build a/p", "succeeded a/p")
	})
}

func TestASourceThatIsEditedDuringItsBuildIsBuiltInstead(t *testing.T) {
	for _, edit := range []string{"source: {url: other}", "source: {url: src, checksum: {sum: other}}", "source: {url: src}, buildcmd: other"} {
		inWorld(t, true, func(t *testing.T, w *world) {
			w.serve("a")
			w.blockBuilds()
			w.request("a", "p")
			w.expect("running a/p", "build a/p")
			w.host.On("build", nil)
			w.Apply("Package", "a", "p", "{spec: {environment: {name: env}, "+edit+"}, status: {buildstatus: running}}")
			w.expect("cancelled", "build a/p", "succeeded a/p")
		})
	}
}

func TestAnArchiveOfAnUnknownSortIsLeftAlone(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.serve("a")
		w.Apply("Package", "a", "typed", "spec: {deployment: {type: oci, oci: {image: x}}}")
		w.Apply("Package", "a", "untyped", "{spec: {deployment: {oci: {image: x}}}, status: {buildstatus: pending}}")
		w.Apply("Package", "a", "source", "spec: {source: {type: git}}")
		w.Apply("Package", "a", "empty", "spec: {source: {type: url, checksum: {}}}")
		time.Sleep(time.Hour)
		w.expect("failed a/empty")
	})
}

func TestARequestDuringAResumedBuildIsBuiltAfterIt(t *testing.T) {
	withEachHost(t, func(t *testing.T, w *world) {
		w.host.On("build", fixture.Sleep(time.Minute))
		w.Apply("Package", "a", "p", "{"+source+", status: {buildstatus: running}}")
		w.serve("a")
		w.expect("build a/p")
		w.request("a", "p")
		time.Sleep(time.Hour)
		w.expect("running a/p", "build a/p", "succeeded a/p")
	})
}

func TestAHungStatusWriteShowsUntilItReturns(t *testing.T) {
	inWorld(t, false, func(t *testing.T, w *world) {
		w.serve("a")
		finish := make(chan struct{})
		w.host.On("running", fixture.WaitFor(finish))
		w.request("a", "p")
		time.Sleep(time.Minute)
		fixture.ExpectProblem(t, w.packages, "a", "package p: a call to the host has not returned")
		close(finish)
		w.expect("running a/p", "build a/p", "succeeded a/p")
		fixture.ExpectActive(t, w.packages, "a")
	})
}
