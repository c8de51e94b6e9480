package main

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

func TestNamespacesArePinnedOnlyByAVariable(t *testing.T) {
	for name, test := range map[string]struct {
		env  map[string]string
		want []string
	}{
		"no variable":       {nil, []string{"alpha"}},
		"only a mapping":    {map[string]string{"FISSION_FUNCTION_NAMESPACE": "pods"}, []string{"alpha"}},
		"a list":            {map[string]string{"FISSION_RESOURCE_NAMESPACES": "alpha,beta"}, []string{"alpha", "beta"}},
		"default namespace": {map[string]string{"FISSION_DEFAULT_NAMESPACE": "home"}, []string{"alpha", "home"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := newFakeCluster()
				must(t, cluster.createTenant("alpha", "hello"))
				must(t, cluster.setManaged("alpha", true))
				p, err := newPlatform(cluster.client, defaultSelector, nil,
					func(v string) string { return test.env[v] }, slog.New(slog.DiscardHandler))
				must(t, err)
				ctx, stop := context.WithCancel(t.Context())
				stopped := make(chan error, 1)
				go func() { stopped <- p.run(ctx) }()
				must(t, p.lifecycle.WaitReady(ctx))
				if got := slices.Sorted(slices.Values(p.lifecycle.Desired())); !slices.Equal(got, test.want) {
					t.Errorf("live namespaces are %q, want %q", got, test.want)
				}
				stop()
				must(t, <-stopped)
			})
		})
	}
}

func TestBadVariableIsNamed(t *testing.T) {
	for _, variable := range []string{
		"FISSION_RESOURCE_NAMESPACES", "FISSION_BUILDER_NAMESPACE", "CONTAINER_OBJECT_REAPER_INTERVAL",
	} {
		env := map[string]string{variable: "Not_Valid"}
		_, err := newPlatform(newFakeCluster().client, defaultSelector, nil, func(v string) string { return env[v] },
			slog.New(slog.DiscardHandler))
		if err == nil || !strings.Contains(err.Error(), variable) {
			t.Errorf("got error %v, want one that names %s", err, variable)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
