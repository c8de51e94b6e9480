package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/lifecycle"
)

// A host is what the components' hosts share. They stand where Fission would
// run pods and proxy to them, and write nothing to the cluster.
type host struct{ log *slog.Logger }

func newHost(log *slog.Logger, component string) host {
	return host{log.With("component", component)}
}

func (h host) NamespaceStopped(ctx context.Context, namespace string, cause lifecycle.Cause) error {
	h.log.InfoContext(ctx, "namespace released", "namespace", namespace, "cause", cause.String())
	return nil
}

type routerHost struct{ host }

// An answer stands in for a function's own.
type answer struct {
	Namespace string `json:"namespace"`
	Function  string `json:"function"`
	Path      string `json:"path"`
}

func (h routerHost) FunctionHandler(_ context.Context, fn *fission.Function) (http.Handler, error) {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(answer{fn.Namespace, fn.Name, req.URL.Path}); err != nil {
			h.log.DebugContext(req.Context(), "answer not delivered", "err", err)
		}
	}), nil
}
