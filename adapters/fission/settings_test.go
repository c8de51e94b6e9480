package fission_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/tenure/tenure/adapters/fission"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// variables leave out the prefix FISSION_.
type variables map[string]string

func (v variables) get(name string) string { return v[strings.TrimPrefix(name, "FISSION_")] }

func TestSettingsUniteTheListAndTheDefaultNamespace(t *testing.T) {
	for _, c := range []struct {
		env  variables
		want fission.Settings
	}{
		{nil, fission.Settings{ResourceNamespaces: []string{"default"}}},
		{variables{"RESOURCE_NAMESPACES": " b, a,,b "}, fission.Settings{ResourceNamespaces: []string{"a", "b"}}},
		{variables{"RESOURCE_NAMESPACES": "a", "DEFAULT_NAMESPACE": "a"}, fission.Settings{ResourceNamespaces: []string{"a"}, DefaultNamespace: "a"}},
		{
			variables{"RESOURCE_NAMESPACES": "z", "DEFAULT_NAMESPACE": "d", "FUNCTION_NAMESPACE": "f", "BUILDER_NAMESPACE": "b"},
			fission.Settings{ResourceNamespaces: []string{"d", "z"}, DefaultNamespace: "d", FunctionNamespace: "f", BuilderNamespace: "b"},
		},
	} {
		got, err := fission.SettingsFromEnv(c.env.get)
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%v: error %v (-want +got):\n%s", c.env, err, diff)
		}
	}
}

func TestBadSettingsAreAllNamed(t *testing.T) {
	_, err := fission.SettingsFromEnv(variables{"RESOURCE_NAMESPACES": "ok,No_Good,a.b", "FUNCTION_NAMESPACE": "x,y"}.get)
	for _, want := range []string{"FISSION_RESOURCE_NAMESPACES", "No_Good", "a.b", "FISSION_FUNCTION_NAMESPACE: want one"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestOnlyTheLiteralDefaultNamespaceIsMapped(t *testing.T) {
	s, zero := fission.Settings{DefaultNamespace: "home", FunctionNamespace: "f", BuilderNamespace: "b"}, fission.Settings{}
	got := []string{
		s.FunctionNamespaceOf("default"), s.BuilderNamespaceOf("default"),
		s.FunctionNamespaceOf("home"), s.BuilderNamespaceOf("home"),
		zero.FunctionNamespaceOf("default"), zero.BuilderNamespaceOf("default"),
	}
	if diff := cmp.Diff([]string{"f", "b", "home", "home", "default", "default"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
