package shard

import (
	"fmt"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

// A tree is a random combination of sources over one cluster's namespaces.
type tree struct {
	kind     string // label, static, union, filter, except or user
	label    string
	names    []string
	children []*tree
}

func randomTree(r *rand.Rand, names []string, depth int) *tree {
	some := func(percent int) []string {
		return slices.DeleteFunc(slices.Clone(names), func(string) bool { return r.IntN(100) >= percent })
	}
	child := func() *tree { return randomTree(r, names, depth-1) }
	switch choice := r.IntN(10); {
	case depth == 0 && choice == 0:
		return &tree{kind: "static", names: some(30)}
	case depth == 0 || choice < 2:
		return &tree{kind: "label", label: []string{"x", "x", "y"}[r.IntN(3)]}
	case choice < 6:
		return &tree{kind: "union", children: []*tree{child(), child()}}
	case choice < 7:
		return &tree{kind: "filter", names: some(80), children: []*tree{child()}}
	case choice < 9:
		excluded := &tree{kind: "label", label: "z"}
		if r.IntN(3) == 0 {
			excluded = &tree{kind: "union", children: []*tree{excluded, {kind: "label", label: "unused"}}}
		}
		return &tree{kind: "except", children: []*tree{child(), excluded}}
	}
	return &tree{kind: "user", children: []*tree{child()}}
}

func (t *tree) String() string { return fmt.Sprint(t.kind, t.label, t.names, t.children) }

// desires reports whether the tree should desire name, whose namespace is ns or nil. named says
// that a source which desires it knows its UID.
func (t *tree) desires(name string, ns *corev1.Namespace) (desired, named bool) {
	switch t.kind {
	case "label":
		selected := ns != nil && ns.Labels[t.label] != ""
		return selected, selected
	case "static":
		return slices.Contains(t.names, name), false
	}
	desired, named = t.children[0].desires(name, ns)
	passes := true
	switch t.kind {
	case "union":
		otherDesires, otherNames := t.children[1].desires(name, ns)
		return desired || otherDesires, named || otherNames
	case "filter":
		passes = slices.Contains(t.names, name)
	case "except":
		excluded, _ := t.children[1].desires(name, ns)
		passes = !excluded
	}
	return desired && passes, named && passes
}

func (t *tree) size() (nodes int) {
	for _, child := range t.children {
		nodes += child.size()
	}
	return nodes + 1
}

// build gives each watch a connection of its own. visit may wrap each source.
func (t *tree) build(
	connect func() *memserver.Conn, visit func(lifecycle.Source[string]) lifecycle.Source[string],
) lifecycle.Source[string] {
	var children []lifecycle.Source[string]
	for _, child := range t.children {
		children = append(children, child.build(connect, visit))
	}
	switch t.kind {
	case "label":
		return visit(resolver.Namespaces(connect().Namespaces(), t.label))
	case "static":
		return visit(resolver.Static(t.names...))
	case "union":
		return visit(resolver.New(children...))
	case "filter":
		return visit(resolver.Filter(children[0], func(name string) bool { return slices.Contains(t.names, name) }))
	case "except":
		return visit(resolver.Except(children[0], children[1]))
	}
	return visit(sourcetest.Wrap(children[0]))
}

func (t *tree) hasUserSource() bool {
	return t.kind == "user" || slices.ContainsFunc(t.children, (*tree).hasUserSource)
}
