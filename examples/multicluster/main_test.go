package main

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBadInputIsNamed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	valid := filepath.Join(t.TempDir(), "valid")
	content := `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": "` + server.URL + `"}}]}`
	if err := os.WriteFile(valid, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}

	for want, opts := range map[string]options{
		"-kubeconfig is required":                    {namespace: "hub"},
		"no such file":                               {kubeconfig: valid + ".absent", namespace: "hub"},
		`-namespace ""`:                              {kubeconfig: valid},
		`-namespace "Hub"`:                           {kubeconfig: valid, namespace: "Hub"},
		"Selector is empty":                          {kubeconfig: valid, namespace: "hub", clusters: " "},
		`invalid label selector "a in b"`:            {kubeconfig: valid, namespace: "hub", clusters: "a in b"},
		`-selector: invalid label selector "a in b"`: {kubeconfig: valid, namespace: "hub", selector: "a in b"},
		"unset value":                                {kubeconfig: valid, namespace: "hub", selector: "null"},
		`"argo-cd"`:                                  {kubeconfig: valid, namespace: "hub", format: "argo"},
		"-status: listen":                            {kubeconfig: valid, namespace: "hub", status: server.Listener.Addr().String()},
	} {
		t.Run(want, func(t *testing.T) {
			// The timeout ends a run that has accepted the input.
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if err := run(ctx, opts, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got error %v, want one that holds %q", err, want)
			}
		})
	}
}
