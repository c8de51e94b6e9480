package fission

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/namelist"
)

// Settings are Fission's namespace settings. The zero value maps nothing.
type Settings struct {
	// ResourceNamespaces are always served. Pass them to resolver.Static.
	ResourceNamespaces []string
	// DefaultNamespace is for the host. It plays no part in the mappings.
	DefaultNamespace string
	// FunctionNamespace holds the function pods of the namespace "default".
	FunctionNamespace string
	// BuilderNamespace holds the builders of the namespace "default".
	BuilderNamespace string
}

// SettingsFromEnv reads FISSION_RESOURCE_NAMESPACES, FISSION_DEFAULT_NAMESPACE,
// FISSION_FUNCTION_NAMESPACE and FISSION_BUILDER_NAMESPACE through getenv,
// usually os.Getenv. As in Fission, ResourceNamespaces includes the default
// namespace, and is just "default" if neither variable is set.
//
// The list may be separated by commas, semicolons or white space. The error
// names the variable and each invalid name in it.
func SettingsFromEnv(getenv func(string) string) (Settings, error) {
	var errs []error
	list := func(variable string) []string {
		names, err := namelist.Parse(getenv(variable))
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", variable, err))
		}
		return names
	}
	one := func(variable string) string {
		names := list(variable)
		if len(names) > 1 {
			errs = append(errs, fmt.Errorf("%s: want one namespace, got %q", variable, names))
		}
		if len(names) == 0 {
			return ""
		}
		return names[0]
	}
	s := Settings{
		ResourceNamespaces: list("FISSION_RESOURCE_NAMESPACES"),
		DefaultNamespace:   one("FISSION_DEFAULT_NAMESPACE"),
		FunctionNamespace:  one("FISSION_FUNCTION_NAMESPACE"),
		BuilderNamespace:   one("FISSION_BUILDER_NAMESPACE"),
	}
	if err := errors.Join(errs...); err != nil {
		return Settings{}, err
	}
	if s.DefaultNamespace != "" && !slices.Contains(s.ResourceNamespaces, s.DefaultNamespace) {
		s.ResourceNamespaces = append(s.ResourceNamespaces, s.DefaultNamespace)
		slices.Sort(s.ResourceNamespaces)
	}
	if len(s.ResourceNamespaces) == 0 {
		s.ResourceNamespaces = []string{metav1.NamespaceDefault}
	}
	return s, nil
}

// FunctionNamespaceOf returns where namespace's function pods run.
func (s Settings) FunctionNamespaceOf(namespace string) string {
	return mapped(namespace, s.FunctionNamespace)
}

// BuilderNamespaceOf returns where namespace's builders run.
func (s Settings) BuilderNamespaceOf(namespace string) string {
	return mapped(namespace, s.BuilderNamespace)
}

// mapped returns target for the namespace "default", if target is set. Fission maps no other
// namespace.
func mapped(namespace, target string) string {
	if namespace == metav1.NamespaceDefault && target != "" {
		return target
	}
	return namespace
}
