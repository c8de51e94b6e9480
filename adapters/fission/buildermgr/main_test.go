package buildermgr_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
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

// A packageHost that writes does so only on the latest resource version. Its
// Build then updates the package too, as a real one does.
type packageHost struct {
	fixture.Calls
	cluster *fixture.Cluster
	writes  bool
	build   func(context.Context, buildermgr.Build) error // It replaces the usual one.
	mu      sync.Mutex
	lastLog atomic.Pointer[string]
}

func (h *packageHost) SetBuildStatus(ctx context.Context, pkg *fission.Package, status fission.PackageStatus) error {
	if err := h.update(ctx, pkg, "status", status); err != nil {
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

func (h *packageHost) writeArchive(ctx context.Context, latest *fission.Package) error {
	spec := latest.Spec
	spec.Deployment.URL = "built"
	return h.update(ctx, latest, "spec", spec)
}

func (h *packageHost) update(ctx context.Context, pkg *fission.Package, field string, value any) error {
	if !h.writes {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	stored, err := h.cluster.Resource("Package").Namespace(pkg.Namespace).Get(ctx, pkg.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if pkg.ResourceVersion != stored.GetResourceVersion() {
		return apierrors.NewConflict(schema.GroupResource{Resource: "packages"}, pkg.Name, errors.New("it was modified"))
	}
	stored.Object[field] = value
	body, err := json.Marshal(stored.Object)
	h.cluster.Store("Package", pkg.Namespace, pkg.Name, string(body))
	return err
}

// A world maps the builders of "default" to "builders".
type world struct {
	*fixture.Cluster
	t            *testing.T
	builders     *environmentHost
	host         *packageHost
	environments *buildermgr.EnvironmentWatcher
	packages     *buildermgr.PackageWatcher
}

func inWorld(t *testing.T, writes bool, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Cluster: fixture.New(t), t: t, builders: &environmentHost{}}
		w.host = &packageHost{cluster: w.Cluster, writes: writes}
		var err error
		settings := fission.Settings{BuilderNamespace: "builders"}
		if w.environments, err = buildermgr.NewEnvironmentWatcher(w.Fission(), w.builders, buildermgr.EnvironmentOptions{Settings: settings}); err != nil {
			t.Fatal(err)
		}
		if w.packages, err = buildermgr.NewPackageWatcher(w.environments, w.host, buildermgr.PackageOptions{MaxBuilds: 3}); err != nil {
			t.Fatal(err)
		}
		test(t, w)
	})
}

func withEachHost(t *testing.T, test func(*testing.T, *world)) {
	t.Run("writing", func(t *testing.T) { inWorld(t, true, test) })
	t.Run("logging", func(t *testing.T) { inWorld(t, false, test) })
}

// environment applies "env", and returns its resource version.
func (w *world) environment(namespace, body string) string {
	return w.Apply("Environment", namespace, "env", body).GetResourceVersion()
}

func (w *world) pod(namespace, version string, ready bool) {
	w.Apply("Pod", namespace, "builder", fmt.Sprintf(`{
metadata: {labels: {owner: buildermgr, envName: env, envNamespace: %s, envResourceVersion: %q}},
status: {podIP: 127.0.0.1, containerStatuses: [{ready: %v}]}}`, namespace, version, ready))
}

// serve gives each namespace a ready builder, and adds it to the package watcher.
func (w *world) serve(namespaces ...string) {
	for _, namespace := range namespaces {
		w.pod(namespace, w.environment(namespace, withBuilder), true)
	}
	fixture.Add(w.t, w.packages, namespaces...)
}

func (w *world) request(namespace, name string) {
	w.Apply("Package", namespace, name, "{"+source+", status: {buildstatus: pending}}")
}

// expect checks the package host's calls, once any conflict has been retried.
func (w *world) expect(calls ...string) {
	w.t.Helper()
	time.Sleep(time.Second)
	w.host.Expect(w.t, calls...)
}

func (w *world) expectLog(text string) {
	w.t.Helper()
	if got := w.host.lastLog.Load(); got == nil {
		w.t.Error("no status was written")
	} else if !strings.Contains(*got, text) {
		w.t.Errorf("the build log %q lacks %q", *got, text)
	}
}

func (w *world) useBuild(build func(context.Context, buildermgr.Build) error) { w.host.build = build }

func (w *world) blockBuilds() {
	w.host.On("build", func(ctx context.Context) error {
		<-ctx.Done()
		return errors.Join(ctx.Err(), w.host.Record(ctx, "cancelled"))
	})
}

func failOnce() func(context.Context) error {
	var failed atomic.Bool
	return func(context.Context) error {
		if failed.Swap(true) {
			return nil
		}
		return errors.New("refused")
	}
}
