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
func (r *rig) edit(sourceURL, deployment, status, metadata string) {
	r.Apply("Package", "a", "p", fmt.Sprintf(
		"{metadata: {%s}, spec: {environment: {name: env}, source: {url: %s}, deployment: {%s}}, status: {buildstatus: %s}}", metadata, sourceURL, deployment, status))
}

// setArchive gives the package a/p a deployment archive, and the usual source.
func (r *rig) setArchive(url, status, metadata string) {
	r.edit("src", "url: "+url, status, metadata)
}

func (r *rig) expectPackage(status, url string) {
	r.t.Helper()
	time.Sleep(time.Minute)
	pkg := r.Get("Package", "a", "p").Object
	gotStatus, _, _ := unstructured.NestedString(pkg, "status", "buildstatus")
	gotURL, _, _ := unstructured.NestedString(pkg, "spec", "deployment", "url")
	assert.Equal(r.t, status+" "+url, gotStatus+" "+gotURL)
}

// writers returns the managedFields of a package whose status "builder" wrote at second 10, and
// whose archive the manager ofArchive wrote at the given second.
func writers(ofArchive string, second int) string {
	return fmt.Sprintf(`managedFields: [
{manager: builder, time: '2000-01-01T00:00:10Z', fieldsV1: {'f:status': {'f:buildstatus': {}}}},
{manager: %s, time: '2000-01-01T00:00:%02dZ', fieldsV1: {'f:spec': {'f:deployment': {'f:url': {}}}}}]`, ofArchive, second)
}

func TestAnArchiveThatTheUserSetsCancelsTheBuildAndStays(t *testing.T) {
	for _, status := range []string{"running", "none"} {
		withRig(t, true, func(t *testing.T, r *rig) {
			r.serve("a")
			r.blockBuilds()
			r.request("a", "p")
			r.expect("running a/p", "build a/p")
			r.setArchive("mine", status, "")
			r.expectPackage("none", "mine")
			assert.Equal(t, "cancelled", r.host.Take()[0])
		})
	}
}

func TestAnArchiveThatIsSetWhileTheBuildWaitsStays(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		fixture.Add(t, r.packages, "a")
		r.request("a", "p")
		r.setArchive("mine", "pending", "")
		r.pod("a", r.environment("a", withBuilder), true)
		r.expectPackage("none", "mine")
		r.setArchive("mine", "pending", "") // This asks for a build that replaces it.
		r.expectPackage("succeeded", "built")
	})
}

func TestAHostThatIgnoresTheCancellationCannotCommit(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		var commitErr error
		r.useBuild(func(_ context.Context, b buildermgr.Build) error {
			time.Sleep(10 * time.Second)
			commitErr = b.Commit(t.Context(), r.host.writeArchive)
			return commitErr
		})
		r.serve("a")
		r.request("a", "p")
		r.setArchive("mine", "running", "")
		r.expectPackage("none", "mine")
		assert.Equal(t, true, errors.Is(commitErr, buildermgr.ErrSuperseded))
	})
}

func TestAnEditJustBeforeTheWriteIsKeptAndAnAnnotationIsNoEdit(t *testing.T) {
	for url, want := range map[string][2]string{"mine": {"none", "mine"}, "earlier": {"succeeded", "built"}} {
		withRig(t, true, func(t *testing.T, r *rig) {
			edited := make(chan struct{})
			r.useBuild(func(ctx context.Context, b buildermgr.Build) error {
				time.Sleep(time.Second)
				return b.Commit(ctx, func(ctx context.Context, latest *fission.Package) error {
					<-edited
					return r.host.writeArchive(ctx, latest)
				})
			})
			r.serve("a")
			r.setArchive("earlier", "pending", "")
			time.Sleep(2 * time.Second)
			r.setArchive(url, "running", "annotations: {a: b}")
			close(edited)
			r.expectPackage(want[0], want[1])
		})
	}
}

func TestABuildIsNotCancelledByItsOwnArchive(t *testing.T) {
	for name, write := range map[string]func(context.Context, *rig, buildermgr.Build) error{
		"through Commit": func(ctx context.Context, r *rig, b buildermgr.Build) error {
			return b.Commit(ctx, r.host.writeArchive)
		},
		"by the writer of its status": func(_ context.Context, r *rig, _ buildermgr.Build) error {
			r.Store("Package", "a", "p", "{metadata: {"+writers("builder", 20)+"}, "+
				"spec: {environment: {name: env}, source: {url: src}, deployment: {url: built}}, status: {buildstatus: running}}")
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, true, func(t *testing.T, r *rig) {
				r.useBuild(func(ctx context.Context, b buildermgr.Build) error {
					err := write(ctx, r, b)
					time.Sleep(time.Second)
					return errors.Join(err, ctx.Err())
				})
				r.serve("a")
				r.request("a", "p")
				r.expectPackage("succeeded", "built")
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
		withRig(t, true, func(t *testing.T, r *rig) {
			r.setArchive("present", "running", metadata)
			r.serve("a")
			r.expectPackage(want[0], want[1])
		})
	}
}

func TestALiteralThatIsMergedInDuringARebuildStays(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.serve("a")
		r.blockBuilds()
		r.setArchive("earlier", "pending", "")
		r.expect("running a/p", "build a/p")
		r.edit("src", "url: earlier, literal: eA==", "running", `managedFields: [
{manager: builder, time: '2000-01-01T00:00:10Z', fieldsV1: {'f:spec': {'f:deployment': {'f:url': {}}}, 'f:status': {'f:buildstatus': {}}}},
{manager: kubectl, time: '2000-01-01T00:00:20Z', fieldsV1: {'f:spec': {'f:deployment': {'f:literal': {}}}}}]`)
		r.expect("cancelled", "none a/p")
		literal, _, _ := unstructured.NestedString(r.Get("Package", "a", "p").Object, "spec", "deployment", "literal")
		assert.Equal(t, "eA==", literal)
	})
}

func TestAnEditedSourceIsBuiltThoughTheUserWroteTheOldArchive(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.serve("a")
		r.blockBuilds()
		r.setArchive("old", "pending", "")
		r.expect("running a/p", "build a/p")
		r.host.On("build", nil)
		r.edit("other", "url: old", "running", writers("kubectl", 20))
		r.expect("cancelled", "build a/p", "succeeded a/p")
		r.expectPackage("succeeded", "built")
	})
}

func TestAnArchiveOfTheSecondOfTheStatusStaysIfTheBuildHadBegun(t *testing.T) {
	for status, want := range map[string][2]string{"running": {"none", "mine"}, "pending": {"succeeded", "built"}} {
		withRig(t, true, func(t *testing.T, r *rig) {
			r.setArchive("mine", status, writers("kubectl", 10))
			r.serve("a")
			r.expectPackage(want[0], want[1])
		})
	}
}

func TestAnArchiveThatIsSetWhileASecondBuildWaitsStays(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.useBuild(func(ctx context.Context, b buildermgr.Build) error {
			defer time.Sleep(2 * time.Second) // The source is edited between the Commit and the return.
			return b.Commit(ctx, r.host.writeArchive)
		})
		r.serve("a")
		version := r.Get("Environment", "a", "env").GetResourceVersion()
		r.request("a", "p")
		time.Sleep(time.Second)
		r.pod("a", version, false)
		r.edit("other", "url: built", "running", "")
		r.expectPackage("pending", "built")
		r.edit("other", "url: mine", "pending", "")
		r.pod("a", version, true)
		r.expectPackage("none", "mine")
	})
}

func TestAnArchiveThatIsSetWhileTheNamespaceIsUnlabelledStays(t *testing.T) {
	withRig(t, true, func(t *testing.T, r *rig) {
		r.setArchive("earlier", "running", "")
		fixture.Add(t, r.packages, "a")
		r.expectPackage("pending", "earlier")
		fixture.Remove(t, r.packages, "a")
		r.setArchive("mine", "pending", writers("kubectl", 20))
		r.serve("a")
		r.expectPackage("none", "mine")
	})
}

func TestASourceThatIsEditedDuringItsBuildIsBuiltInstead(t *testing.T) {
	for _, edit := range []string{
		"source: {url: other}", "source: {url: src, checksum: {sum: other}}", "source: {url: src}, buildcmd: other",
	} {
		withRig(t, true, func(t *testing.T, r *rig) {
			r.serve("a")
			r.blockBuilds()
			r.request("a", "p")
			r.expect("running a/p", "build a/p")
			r.host.On("build", nil)
			r.Apply("Package", "a", "p", "{spec: {environment: {name: env}, "+edit+"}, status: {buildstatus: running}}")
			r.expect("cancelled", "build a/p", "succeeded a/p")
		})
	}
}
