package main

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTourShowsEachStep(t *testing.T) {
	// The tour must not read this variable.
	t.Setenv("FISSION_RESOURCE_NAMESPACES", "Not_A_Name")
	const all = "router, poolmgr, newdeploy, container, environments, packages\n"
	var out bytes.Buffer
	if err := run(t.Context(), nil, &out, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	rest := out.String()
	for _, line := range []string{
		`alpha \(uid-1\) is Active, and runs ` + all,
		`GET /beta/hello/world -> 200 {"namespace":"beta","function":"hello","path":"/world"}`,
		`gamma \(uid-3\) is Active`,
		`router +would proxy`,
		`poolmgr +would ensure pool name=go size=2`,
		`newdeploy +would deploy name=report change=Create`,
		`container +would deploy name=resize change=Create`,
		`environments +would ensure builder name=go-1`,
		`packages +would build name=source pod=builder`,
		`beta has stopped \(removed\): ` + all,
		`GET /beta/hello/world -> 404`,
		`goroutines: beta's [1-9]\d* -> 0`,
		`GET /beta/hello/world -> 200`,
		`hosts asked afresh for beta: ` + all,
		`gamma \(uid-4\) is Active`,
		`GET /gamma/hello/world -> 404`,
		`GET /gamma/fresh/world -> 200`,
		`delta is Failed: .*forbidden`,
		`delta \(uid-5\) is Failed, and runs router\n`,
		`GET /delta/hello/world -> 200`,
		`delta \(uid-5\) is Active, and runs ` + all,
		`alpha has stopped \(shutdown\): ` + all,
		`goroutines of all 4 tenants: 0`,
	} {
		at := regexp.MustCompile(line).FindStringIndex(rest)
		if at == nil {
			t.Fatalf("no line %q at its place in:\n%s", line, &out)
		}
		rest = rest[at[1]:]
	}
}

func TestTourFailsWhenAStepDoesNotHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		tour := newTour(&out)
		tour.cluster.client.PrependReactor("list", "httptriggers",
			func(a clienttesting.Action) (bool, runtime.Object, error) {
				return a.GetNamespace() == "beta", nil, errors.New("broken")
			})
		err := tour.run(t.Context())
		if err == nil || !strings.Contains(err.Error(), "beta (uid-2) is Failed") {
			t.Errorf("the tour returned %v, want an error that says what it saw of beta", err)
		}
		if strings.Contains(out.String(), "gamma") {
			t.Errorf("the tour went on after the failure:\n%s", &out)
		}
	})
}

func TestBadInputIsNamed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	taken := server.Listener.Addr().String()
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
	with := func(args ...string) []string {
		return append([]string{"-kubeconfig", valid, "-listen", "127.0.0.1:0", "-admin", "127.0.0.1:0"}, args...)
	}

	for name, test := range map[string]struct {
		args []string
		want string
	}{
		"unknown flag":             {[]string{"-nonsense"}, "-nonsense"},
		"stray argument":           {[]string{"config.yaml"}, `unexpected argument "config.yaml"`},
		"flag without a cluster":   {[]string{"-selector", "a=b"}, "-selector needs -kubeconfig"},
		"empty kubeconfig path":    {[]string{"-kubeconfig", ""}, "-kubeconfig is empty"},
		"missing kubeconfig":       {with("-kubeconfig", filepath.Join(dir, "absent")), "absent: .*no such file"},
		"kubeconfig is a folder":   {with("-kubeconfig", dir), "is a directory"},
		"malformed kubeconfig":     {with("-kubeconfig", file("garbled", "{[")), "garbled: .*yaml"},
		"blank kubeconfig":         {with("-kubeconfig", file("blank", "")), "blank: .*no current context"},
		"invalid selector":         {with("-selector", "a in b"), `-selector: invalid label selector "a in b"`},
		"unset selector":           {with("-selector", "null"), "unset value"},
		"empty selector":           {with("-selector", ""), "-selector is empty"},
		"address without a port":   {with("-listen", "127.0.0.1"), "-listen: .*missing port"},
		"routes address is taken":  {with("-listen", taken), "-listen: .*in use"},
		"admin address is taken":   {with("-admin", taken), "-admin: .*in use"},
		"shards without a cluster": {[]string{"-shards", "4"}, "-shards needs -kubeconfig"},
		"shards is not a number":   {with("-shards", "many"), `invalid value "many" for flag -shards`},
		"negative shards":          {with("-shards", "-1"), "-shards -1 .*from 1 to 1024"},
		"too many shards":          {with("-shards", "1025"), "-shards 1025 .*from 1 to 1024"},
		"Leases without shards":    {with("-lease-namespace", "leases"), "-lease-namespace needs -shards"},
		"Leases with shards off":   {with("-shards", "0", "-lease-namespace", "leases"), "-lease-namespace needs -shards"},
		"empty Lease namespace":    {with("-shards", "4", "-lease-namespace", ""), "-lease-namespace is empty"},
		"invalid Lease namespace":  {with("-shards", "4", "-lease-namespace", "Not_A_Name"), "-lease-namespace Not_A_Name: .*Namespace"},
	} {
		t.Run(name, func(t *testing.T) {
			err := run(t.Context(), test.args, io.Discard, io.Discard)
			if err == nil || !regexp.MustCompile(test.want).MatchString(err.Error()) {
				t.Errorf("got error %v, want one that matches %q", err, test.want)
			}
		})
	}
}

func TestHelpListsTheFlags(t *testing.T) {
	var usage bytes.Buffer
	if err := run(t.Context(), []string{"-h"}, io.Discard, &usage); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"-kubeconfig", "fission.io/managed=true", "127.0.0.1:8888", "127.0.0.1:8889"} {
		if !strings.Contains(usage.String(), want) {
			t.Errorf("no %q in:\n%s", want, &usage)
		}
	}
}
