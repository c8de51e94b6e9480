package buildermgr_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/internal/assert"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	withBuilder = "spec: {version: 2, builder: {image: one}}"
	source      = "spec: {environment: {name: env}, source: {url: src}}"
)

type environmentHost struct{ fixture.Calls }

func (h *environmentHost) EnsureBuilder(ctx context.Context, b buildermgr.Builder) error {
	return h.Record(ctx, "ensure %s/%s", b.Namespace, b.Name)
}

func (h *environmentHost) DeleteBuilder(ctx context.Context, b buildermgr.Builder) error {
	return h.Record(ctx, "delete %s/%s", b.Namespace, b.Name)
}

// A packageHost records its calls. If writes is set, it also writes statuses and archives to the
// cluster, as a real host does.
type packageHost struct {
	fixture.Calls
	cluster *fixture.Cluster
	writes  bool
	build   func(context.Context, buildermgr.Build) error // It replaces the usual one.
	lastLog atomic.Pointer[string]
}

func (h *packageHost) SetBuildStatus(ctx context.Context, pkg *fission.Package, status fission.PackageStatus) error {
	if err := h.update(pkg, "status", &status); err != nil {
		return err
	}
	h.lastLog.Store(&status.BuildLog)
	return h.Record(ctx, "%s %s/%s", status.BuildStatus, pkg.Namespace, pkg.Name)
}

func (h *packageHost) Build(ctx context.Context, b buildermgr.Build) (string, error) {
	if h.build != nil {
		return "", h.build(ctx, b)
	}
	if err := h.Record(ctx, "build %s/%s", b.Package.Namespace, b.Package.Name); err != nil {
		return "output", err
	}
	return "built in " + b.Pod.Namespace, b.Commit(ctx, h.writeArchive)
}

func (h *packageHost) writeArchive(_ context.Context, latest *fission.Package) error {
	spec := latest.Spec
	spec.Deployment.URL = "built"
	return h.update(latest, "spec", &spec)
}

// update sets one field of pkg on the server, which refuses that unless pkg is the latest version.
func (h *packageHost) update(pkg *fission.Package, field string, value any) error {
	if !h.writes {
		return nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(value)
	if err != nil {
		return err
	}
	next := pkg.Original.(*unstructured.Unstructured).DeepCopy()
	next.Object[field] = content
	return h.cluster.Update(next)
}

// A rig maps the builders of "default" to "builders".
type rig struct {
	*fixture.Cluster
	t            *testing.T
	builders     *environmentHost
	host         *packageHost
	environments *buildermgr.EnvironmentWatcher
	packages     *buildermgr.PackageWatcher
}

func withRig(t *testing.T, writes bool, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: fixture.New(t), t: t, builders: &environmentHost{}}
		r.host = &packageHost{cluster: r.Cluster, writes: writes}
		var err error
		settings := fission.Settings{BuilderNamespace: "builders"}
		opts := buildermgr.EnvironmentOptions{Settings: settings}
		r.environments, err = buildermgr.NewEnvironmentWatcher(r.Fission(), r.builders, opts)
		assert.NoError(t, err)
		r.packages, err = buildermgr.NewPackageWatcher(r.environments, r.host, buildermgr.PackageOptions{MaxBuilds: 3})
		assert.NoError(t, err)
		test(t, r)
	})
}

func withEachHost(t *testing.T, test func(*testing.T, *rig)) {
	t.Run("writing", func(t *testing.T) { withRig(t, true, test) })
	t.Run("logging", func(t *testing.T) { withRig(t, false, test) })
}

// environment applies "env", and returns its resource version.
func (r *rig) environment(namespace, body string) string {
	return r.Apply("Environment", namespace, "env", body).GetResourceVersion()
}

func (r *rig) pod(namespace, version string, ready bool) {
	r.Apply("Pod", namespace, "builder", fmt.Sprintf(`{
metadata: {labels: {owner: buildermgr, envName: env, envNamespace: %s, envResourceVersion: %q}},
status: {podIP: 127.0.0.1, containerStatuses: [{ready: %v}]}}`, namespace, version, ready))
}

// serve gives each namespace a ready builder, and adds it to the package watcher.
func (r *rig) serve(namespaces ...string) {
	for _, namespace := range namespaces {
		r.pod(namespace, r.environment(namespace, withBuilder), true)
	}
	fixture.Add(r.t, r.packages, namespaces...)
}

func (r *rig) request(namespace, name string) {
	r.Apply("Package", namespace, name, "{"+source+", status: {buildstatus: pending}}")
}

// expect checks the package host's calls, once any conflict has been retried.
func (r *rig) expect(calls ...string) {
	r.t.Helper()
	time.Sleep(time.Second)
	r.host.Expect(r.t, calls...)
}

func (r *rig) expectLog(text string) {
	r.t.Helper()
	if got := r.host.lastLog.Load(); got == nil {
		r.t.Error("no status was written")
	} else if !strings.Contains(*got, text) {
		r.t.Errorf("the build log %q lacks %q", *got, text)
	}
}

func (r *rig) useBuild(build func(context.Context, buildermgr.Build) error) { r.host.build = build }

func (r *rig) blockBuilds() {
	r.host.On("build", func(ctx context.Context) error {
		<-ctx.Done()
		return errors.Join(ctx.Err(), r.host.Record(ctx, "cancelled"))
	})
}
