package fission_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/internal/assert"
)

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
		{variables{"RESOURCE_NAMESPACES": "a", "DEFAULT_NAMESPACE": "a"},
			fission.Settings{ResourceNamespaces: []string{"a"}, DefaultNamespace: "a"}},
		{
			variables{"RESOURCE_NAMESPACES": "z", "DEFAULT_NAMESPACE": "d", "FUNCTION_NAMESPACE": "f",
				"BUILDER_NAMESPACE": "b"},
			fission.Settings{ResourceNamespaces: []string{"d", "z"}, DefaultNamespace: "d", FunctionNamespace: "f",
				BuilderNamespace: "b"},
		},
	} {
		got, err := fission.SettingsFromEnv(c.env.get)
		assert.NoError(t, err)
		assert.Equal(t, c.want, got, fmt.Sprint(c.env))
	}
}

func TestBadSettingsAreAllNamed(t *testing.T) {
	_, err := fission.SettingsFromEnv(variables{"RESOURCE_NAMESPACES": "ok,No_Good,a.b", "FUNCTION_NAMESPACE": "x,y"}.get)
	for _, want := range []string{
		"FISSION_RESOURCE_NAMESPACES", "No_Good", "a.b", "FISSION_FUNCTION_NAMESPACE: want one",
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestOnlyTheLiteralDefaultNamespaceIsMapped(t *testing.T) {
	s := fission.Settings{DefaultNamespace: "home", FunctionNamespace: "f", BuilderNamespace: "b"}
	var zero fission.Settings
	got := []string{
		s.FunctionNamespaceOf("default"), s.BuilderNamespaceOf("default"),
		s.FunctionNamespaceOf("home"), s.BuilderNamespaceOf("home"),
		zero.FunctionNamespaceOf("default"), zero.BuilderNamespaceOf("default"),
	}
	assert.Equal(t, []string{"f", "b", "home", "home", "default", "default"}, got)
}
