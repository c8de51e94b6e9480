package buildermgr_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

// edit replaces the package a/p. deployment and metadata are YAML's fields.
func (w *world) edit(sourceURL, deployment, status, metadata string) {
	w.Apply("Package", "a", "p", fmt.Sprintf(
		"{metadata: {%s}, spec: {environment: {name: env}, source: {url: %s}, deployment: {%s}}, status: {buildstatus: %s}}", metadata, sourceURL, deployment, status))
}

// setArchive gives the package a/p a deployment archive, and the usual source.
func (w *world) setArchive(url, status, metadata string) {
	w.edit("src", "url: "+url, status, metadata)
}

func (w *world) expectPackage(status, url string) {
	w.t.Helper()
	time.Sleep(time.Minute)
	pkg := w.Get("Package", "a", "p").Object
	gotStatus, _, _ := unstructured.NestedString(pkg, "status", "buildstatus")
	gotURL, _, _ := unstructured.NestedString(pkg, "spec", "deployment", "url")
	assert.Equal(w.t, status+" "+url, gotStatus+" "+gotURL)
}

// writers is the managedFields of a package whose status "builder" wrote at second 10.
func writers(ofArchive string, second int) string {
	return fmt.Sprintf(`managedFields: [
{manager: builder, time: '2000-01-01T00:00:10Z', fieldsV1: {'f:status': {'f:buildstatus': {}}}},
{manager: %s, time: '2000-01-01T00:00:%02dZ', fieldsV1: {'f:spec': {'f:deployment': {'f:url': {}}}}}]`, ofArchive, second)
}

func TestAnArchiveThatTheUserSetsCancelsTheBuildAndStays(t *testing.T) {
	for _, status := range []string{"running", "none"} {
		inWorld(t, true, func(t *testing.T, w *world) {
			w.serve("a")
			w.blockBuilds()
			w.request("a", "p")
			w.expect("running a/p", "build a/p")
			w.setArchive("mine", status, "")
			w.expectPackage("none", "mine")
			assert.Equal(t, "cancelled", w.host.Take()[0])
		})
	}
}

func TestAnArchiveThatIsSetWhileTheBuildWaitsStays(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		fixture.Add(t, w.packages, "a")
		w.request("a", "p")
		w.setArchive("mine", "pending", "")
		w.pod("a", w.environment("a", withBuilder), true)
		w.expectPackage("none", "mine")
		w.setArchive("mine", "pending", "") // This asks for a build that replaces it.
		w.expectPackage("succeeded", "built")
	})
}

func TestAHostThatIgnoresTheCancellationCannotCommit(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		var commitErr error
		w.useBuild(func(_ context.Context, b buildermgr.Build) error {
			time.Sleep(10 * time.Second)
			commitErr = b.Commit(t.Context(), w.host.writeArchive)
			return commitErr
		})
		w.serve("a")
		w.request("a", "p")
		w.setArchive("mine", "running", "")
		w.expectPackage("none", "mine")
		assert.Equal(t, true, errors.Is(commitErr, buildermgr.ErrSuperseded))
	})
}

func TestAnEditJustBeforeTheWriteIsKeptAndAnAnnotationIsNoEdit(t *testing.T) {
	for url, want := range map[string][2]string{"mine": {"none", "mine"}, "earlier": {"succeeded", "built"}} {
		inWorld(t, true, func(t *testing.T, w *world) {
			edited := make(chan struct{})
			w.useBuild(func(ctx context.Context, b buildermgr.Build) error {
				time.Sleep(time.Second)
				return b.Commit(ctx, func(ctx context.Context, latest *fission.Package) error {
					<-edited
					return w.host.writeArchive(ctx, latest)
				})
			})
			w.serve("a")
			w.setArchive("earlier", "pending", "")
			time.Sleep(2 * time.Second)
			w.setArchive(url, "running", "annotations: {a: b}")
			close(edited)
			w.expectPackage(want[0], want[1])
		})
	}
}

func TestABuildIsNotCancelledByItsOwnArchive(t *testing.T) {
	for name, write := range map[string]func(context.Context, *world, buildermgr.Build) error{
		"through Commit": func(ctx context.Context, w *world, b buildermgr.Build) error {
			return b.Commit(ctx, w.host.writeArchive)
		},
		"by the writer of its status": func(_ context.Context, w *world, _ buildermgr.Build) error {
			w.Store("Package", "a", "p", "{metadata: {"+writers("builder", 20)+"}, "+
				"spec: {environment: {name: env}, source: {url: src}, deployment: {url: built}}, status: {buildstatus: running}}")
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, true, func(t *testing.T, w *world) {
				w.useBuild(func(ctx context.Context, b buildermgr.Build) error {
					err := write(ctx, w, b)
					time.Sleep(time.Second)
					return errors.Join(err, ctx.Err())
				})
				w.serve("a")
				w.request("a", "p")
				w.expectPackage("succeeded", "built")
			})
		})
	}
}

func TestAnInterruptedBuildResumesUnlessTheUserHasSetAnArchiveSince(t *testing.T) {
	for metadata, want := range map[string][2]string{
		writers("kubectl", 20): {"none", "present"},
		writers("kubectl", 5):  {"succeeded", "built"},
		writers("builder", 20): {"succeeded", "built"},
	} {
		inWorld(t, true, func(t *testing.T, w *world) {
			w.setArchive("present", "running", metadata)
			w.serve("a")
			w.expectPackage(want[0], want[1])
		})
	}
}

func TestABuildWaitsForItsEnvironmentAsPending(t *testing.T) {
	for _, status := range []string{"pending", "running"} {
		inWorld(t, true, func(t *testing.T, w *world) {
			w.setArchive("earlier", status, "")
			fixture.Add(t, w.packages, "a")
			time.Sleep(24 * time.Hour)
			w.expectPackage("pending", "earlier")
			fixture.ExpectProblem(t, w.packages, "a", `"env" not found`)
			version := w.environment("a", withBuilder)
			time.Sleep(10 * time.Minute) // The builder has its whole timeout from now.
			w.pod("a", version, true)
			w.expectPackage("succeeded", "built")
			fixture.ExpectActive(t, w.packages, "a")
		})
	}
}

func TestALiteralThatIsMergedInDuringARebuildStays(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.serve("a")
		w.blockBuilds()
		w.setArchive("earlier", "pending", "")
		w.expect("running a/p", "build a/p")
		w.edit("src", "url: earlier, literal: eA==", "running", `managedFields: [
{manager: builder, time: '2000-01-01T00:00:10Z', fieldsV1: {'f:spec': {'f:deployment': {'f:url': {}}}, 'f:status': {'f:buildstatus': {}}}},
{manager: kubectl, time: '2000-01-01T00:00:20Z', fieldsV1: {'f:spec': {'f:deployment': {'f:literal': {}}}}}]`)
		w.expect("cancelled", "none a/p")
		literal, _, _ := unstructured.NestedString(w.Get("Package", "a", "p").Object, "spec", "deployment", "literal")
		assert.Equal(t, "eA==", literal)
	})
}

func TestAnEditedSourceIsBuiltThoughTheUserWroteTheOldArchive(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.serve("a")
		w.blockBuilds()
		w.setArchive("old", "pending", "")
		w.expect("running a/p", "build a/p")
		w.host.On("build", nil)
		w.edit("other", "url: old", "running", writers("kubectl", 20))
		w.expect("cancelled", "build a/p", "succeeded a/p")
		w.expectPackage("succeeded", "built")
	})
}

func TestAnArchiveOfTheSecondOfTheStatusStaysIfTheBuildHadBegun(t *testing.T) {
	for status, want := range map[string][2]string{"running": {"none", "mine"}, "pending": {"succeeded", "built"}} {
		inWorld(t, true, func(t *testing.T, w *world) {
			w.setArchive("mine", status, writers("kubectl", 10))
			w.serve("a")
			w.expectPackage(want[0], want[1])
		})
	}
}

func TestAnArchiveThatIsSetWhileASecondBuildWaitsStays(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.useBuild(func(ctx context.Context, b buildermgr.Build) error {
			defer time.Sleep(2 * time.Second) // The source is edited between the Commit and the return.
			return b.Commit(ctx, w.host.writeArchive)
		})
		w.serve("a")
		version := w.Get("Environment", "a", "env").GetResourceVersion()
		w.request("a", "p")
		time.Sleep(time.Second)
		w.pod("a", version, false)
		w.edit("other", "url: built", "running", "")
		w.expectPackage("pending", "built")
		w.edit("other", "url: mine", "pending", "")
		w.pod("a", version, true)
		w.expectPackage("none", "mine")
	})
}

func TestAnArchiveThatIsSetWhileTheNamespaceIsUnlabelledStays(t *testing.T) {
	inWorld(t, true, func(t *testing.T, w *world) {
		w.setArchive("earlier", "running", "")
		fixture.Add(t, w.packages, "a")
		w.expectPackage("pending", "earlier")
		fixture.Remove(t, w.packages, "a")
		w.setArchive("mine", "pending", writers("kubectl", 20))
		w.serve("a")
		w.expectPackage("none", "mine")
	})
}
