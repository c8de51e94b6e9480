// Package unset recognizes what templates and shells leave where a value was not set.
package unset

import (
	"slices"
	"strings"
)

// Is reports whether text is what some template language prints for a missing value.
// A few of these are also valid names, so the caller must offer a way to write those.
func Is(text string) bool {
	missing := []string{"null", "Null", "NULL", "nil", "None", "undefined", "~", "map[]", "{}", "[]"}
	return slices.Contains(missing, text)
}

// Within reports whether text holds a placeholder, or the mark of a missing value.
// No name or label selector can hold one.
func Within(text string) bool {
	// A dollar sign at the very end is the anchor of a regular expression, not a variable.
	text = strings.TrimSuffix(text, "$")
	// "<no" begins both <none> and <no value>, which a split into words cuts in two.
	marks := []string{"$", "{{", "{%", "%!", "<nil>", "<no", "map[]"}
	return slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(text, mark) })
}
