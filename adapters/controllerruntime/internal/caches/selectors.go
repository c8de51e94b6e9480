package caches

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A fieldMatch is a term of a field selector that is checked in this process.
type fieldMatch struct {
	value  string
	values client.IndexerFunc
}

func (m fieldMatch) matches(obj client.Object) bool { return slices.Contains(m.values(obj), m.value) }

// splitFields returns the terms of selector that can be checked in this process, and the selector to
// send to the server. A term on the name is in both.
func (r *Remote) splitFields(selector fields.Selector) (matches []fieldMatch, forServer string) {
	if selector == nil {
		return nil, ""
	}
	for _, term := range selector.Requirements() {
		if isInexact(term) {
			forServer = both(forServer, fields.OneTermNotEqualSelector(term.Field, term.Value).String())
			continue
		}
		if r.informer != nil {
			if values, isIndexed := r.informer.indexes.Load(fieldIndex(term.Field)); isIndexed {
				matches = append(matches, fieldMatch{value: term.Value, values: values.(client.IndexerFunc)})
				continue
			}
		}
		forServer = both(forServer, fields.OneTermEqualSelector(term.Field, term.Value).String())
		if term.Field == metav1.ObjectNameField {
			nameOf := func(obj client.Object) []string { return []string{obj.GetName()} }
			matches = append(matches, fieldMatch{value: term.Value, values: nameOf})
		}
	}
	return matches, forServer
}

// selectorsNaming asks for the one object with that name, if the cache's selectors accept it.
func selectorsNaming(config cache.Config, name string) metav1.ListOptions {
	opts := selectorsOf(config)
	opts.FieldSelector = both(opts.FieldSelector, fields.OneTermEqualSelector(metav1.ObjectNameField, name).String())
	return opts
}

// both joins two selectors, of which either may be empty.
func both(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "," + b
}

// selectorsOf returns list options with the selectors of config.
func selectorsOf(config cache.Config) (opts metav1.ListOptions) {
	if config.LabelSelector != nil {
		opts.LabelSelector = config.LabelSelector.String()
	}
	if config.FieldSelector != nil {
		opts.FieldSelector = config.FieldSelector.String()
	}
	return opts
}

// isInexact reports whether a term asks for anything but equality.
func isInexact(r fields.Requirement) bool {
	return r.Operator != selection.Equals && r.Operator != selection.DoubleEquals
}

// selectedNamespace returns "" unless selector allows the objects of only one namespace.
func selectedNamespace(selector fields.Selector) string {
	if selector == nil {
		return ""
	}
	namespace, _ := selector.RequiresExactMatch("metadata.namespace")
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return ""
	}
	return namespace
}
