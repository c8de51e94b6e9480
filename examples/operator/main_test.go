package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBadInputIsNamed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	dir := t.TempDir()
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	valid := file("valid", `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": "`+server.URL+`"}}]}`)

	for name, test := range map[string]struct{ path, selector, probes, want string }{
		"no kubeconfig":          {"", "a=b", "", "-kubeconfig is required"},
		"missing kubeconfig":     {filepath.Join(dir, "absent"), "a=b", "", "absent: .*no such file"},
		"kubeconfig is a folder": {dir, "a=b", "", "is a directory"},
		"malformed kubeconfig":   {file("garbled", "{["), "a=b", "", "garbled: .*yaml"},
		"blank kubeconfig":       {file("blank", ""), "a=b", "", "blank: .*no current context"},
		"invalid selector":       {valid, "a in b", "", `invalid label selector "a in b"`},
		"empty selector":         {valid, "", "", "Selector"},
		"address without a port": {valid, "a=b", "127.0.0.1", "missing port"},
		"address is taken":       {valid, "a=b", server.Listener.Addr().String(), "in use"},
	} {
		t.Run(name, func(t *testing.T) {
			// The timeout ends an operator that has accepted the input.
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			err := run(ctx, options{kubeconfig: test.path, selector: test.selector, probes: test.probes})
			if err == nil || !regexp.MustCompile(test.want).MatchString(err.Error()) {
				t.Errorf("got error %v, want one that matches %q", err, test.want)
			}
		})
	}
}
