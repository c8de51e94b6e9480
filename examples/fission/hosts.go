package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/lifecycle"
)

// A host is what the components' hosts share. They log where Fission would run pods and proxy to
// them, and write nothing to the cluster.
type host struct{ log *slog.Logger }

// would logs an action that a real host would take.
func (h host) would(ctx context.Context, action, namespace, name string, details ...slog.Attr) {
	object := []slog.Attr{slog.String("namespace", namespace), slog.String("name", name)}
	h.log.LogAttrs(ctx, slog.LevelInfo, "would "+action, append(object, details...)...)
}

func (h host) NamespaceStopped(ctx context.Context, namespace string, cause lifecycle.Cause) error {
	h.log.InfoContext(ctx, "namespace released", "namespace", namespace, "cause", cause.String())
	return nil
}

type routerHost struct{ host }

// An answer is what the router's host sends in place of a function's response.
type answer struct {
	Namespace string `json:"namespace"`
	Function  string `json:"function"`
	Path      string `json:"path"`
}

func (h routerHost) FunctionHandler(ctx context.Context, fn *fission.Function) (http.Handler, error) {
	h.would(ctx, "proxy", fn.Namespace, fn.Name)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body := answer{Namespace: fn.Namespace, Function: fn.Name, Path: req.URL.Path}
		if err := json.NewEncoder(w).Encode(body); err != nil {
			h.log.DebugContext(req.Context(), "answer not delivered", "err", err)
		}
	}), nil
}

type poolHost struct{ host }

func (h poolHost) EnsurePool(ctx context.Context, pool poolmgr.Pool) error {
	h.would(ctx, "ensure pool", pool.Namespace, pool.Environment.Name, slog.Int("size", pool.Size))
	return nil
}

func (h poolHost) DeletePool(ctx context.Context, pool poolmgr.Pool) error {
	h.would(ctx, "delete pool", pool.Namespace, pool.Environment.Name)
	return nil
}

func (h poolHost) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	h.would(ctx, "delete pod", pod.Namespace, pod.Name)
	return nil
}

// A deployHost serves newdeploy or container.
type deployHost struct{ host }

func (h deployHost) Deploy(ctx context.Context, w deployer.Workload, change deployer.Change) error {
	h.would(ctx, "deploy", w.Namespace, w.Function.Name, slog.String("change", change.String()))
	return nil
}

func (h deployHost) Undeploy(ctx context.Context, w deployer.Workload) error {
	h.would(ctx, "undeploy", w.Namespace, w.Function.Name)
	return nil
}

func (h deployHost) Scale(ctx context.Context, deployment *appsv1.Deployment, replicas int) error {
	h.would(ctx, "scale", deployment.Namespace, deployment.Name, slog.Int("replicas", replicas))
	return nil
}

type environmentHost struct{ host }

func (h environmentHost) EnsureBuilder(ctx context.Context, b buildermgr.Builder) error {
	h.would(ctx, "ensure builder", b.Namespace, b.Name)
	return nil
}

func (h environmentHost) DeleteBuilder(ctx context.Context, b buildermgr.Builder) error {
	h.would(ctx, "delete builder", b.Namespace, b.Name)
	return nil
}

type packageHost struct{ host }

func (h packageHost) SetBuildStatus(ctx context.Context, pkg *fission.Package, status fission.PackageStatus) error {
	h.would(ctx, "set status", pkg.Namespace, pkg.Name, slog.String("status", string(status.BuildStatus)))
	return nil
}

func (h packageHost) Build(ctx context.Context, b buildermgr.Build) (log string, err error) {
	h.would(ctx, "build", b.Package.Namespace, b.Package.Name, slog.String("pod", b.Pod.Name))
	return "", nil
}
