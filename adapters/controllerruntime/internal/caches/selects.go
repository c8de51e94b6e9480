package caches

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// surelySelects reports whether the place's selectors are known to accept the written object.
func (p place) surelySelects(w Write) bool {
	config := p.part.config
	if config.LabelSelector != nil && !config.LabelSelector.Matches(labels.Set(w.Object.GetLabels())) {
		return false
	}
	if config.FieldSelector == nil || config.FieldSelector.Empty() {
		return true
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(w.Object)
	if err != nil {
		return false
	}
	hasAllFields := w.Kind == p.informer.id.gvk && formOf(w.Object) != metadataOnly
	for _, term := range config.FieldSelector.Requirements() {
		isVisible := hasAllFields || strings.HasPrefix(term.Field, "metadata.")
		if !isVisible || !satisfies(content, term) {
			return false
		}
	}
	return true
}

// satisfies reads a term's field as a path, as nearly all are. The server gives one that is not set
// the zero value of its type.
func satisfies(content map[string]any, term fields.Requirement) bool {
	isEqual := slices.Contains([]string{"", "false", "0"}, term.Value)
	if value, _, _ := unstructured.NestedFieldNoCopy(content, strings.Split(term.Field, ".")...); value != nil {
		isEqual = fmt.Sprint(value) == term.Value
	}
	return isEqual != isInexact(term)
}
