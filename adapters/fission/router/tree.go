package router

import "strings"

// A node is part of a tree that keeps groups by the segments of their patterns. Finding the groups
// for one path, or those that may overlap one pattern, then does not visit the others.
type node struct {
	parent  *node
	segment segment
	// literals and variables are the children.
	literals  map[string]*node
	variables map[segment]*node
	// shapes counts the variable children by the lengths of their head and tail. A lookup tries one
	// key for each shape, rather than each child.
	shapes map[shape]int
	// closed holds the groups whose paths end at this node, and open those whose paths go on.
	closed, open []*group
}

// A shape is the lengths of a variable segment's head and tail.
type shape struct{ head, tail int }

func (s segment) shape() shape { return shape{head: len(s.head), tail: len(s.tail)} }

// groupsLike returns n.open or n.closed, whichever a group with the pattern p belongs in.
func (n *node) groupsLike(p *pattern) *[]*group {
	if p.isOpen {
		return &n.open
	}
	return &n.closed
}

// insert adds g to the tree whose root is n.
func (n *node) insert(g *group) {
	for _, s := range g.pattern.segments {
		n = n.childFor(s)
	}
	groups := n.groupsLike(g.pattern)
	g.node = n
	g.index = len(*groups)
	*groups = append(*groups, g)
}

// childFor returns n's child for s, which it creates if need be.
func (n *node) childFor(s segment) *node {
	if !s.isVariable {
		if n.literals == nil {
			n.literals = map[string]*node{}
		}
		if n.literals[s.head] == nil {
			n.literals[s.head] = &node{parent: n, segment: s}
		}
		return n.literals[s.head]
	}
	if n.variables == nil {
		n.variables = map[segment]*node{}
		n.shapes = map[shape]int{}
	}
	if n.variables[s] == nil {
		n.variables[s] = &node{parent: n, segment: s}
		n.shapes[s.shape()]++
	}
	return n.variables[s]
}

// remove takes g out of its node n, and drops the nodes that are then empty.
func (n *node) remove(g *group) {
	groups := n.groupsLike(g.pattern)
	last := len(*groups) - 1
	moved := (*groups)[last]
	moved.index = g.index
	(*groups)[g.index] = moved
	(*groups)[last] = nil
	*groups = (*groups)[:last]
	for n.parent != nil && n.isEmpty() {
		n.parent.dropChild(n.segment)
		n = n.parent
	}
}

func (n *node) dropChild(s segment) {
	if !s.isVariable {
		delete(n.literals, s.head)
		return
	}
	delete(n.variables, s)
	n.shapes[s.shape()]--
	if n.shapes[s.shape()] == 0 {
		delete(n.shapes, s.shape())
	}
}

func (n *node) isEmpty() bool {
	return len(n.literals)+len(n.variables)+len(n.closed)+len(n.open) == 0
}

// eachChildFor visits the children that a segment of a path fits.
func (n *node) eachChildFor(text string, visit func(*node)) {
	if child := n.literals[text]; child != nil {
		visit(child)
	}
	if len(n.shapes) == 0 {
		return
	}
	for s := range n.shapes {
		if s.head+s.tail > len(text) {
			continue
		}
		key := segment{head: text[:s.head], tail: text[len(text)-s.tail:], isVariable: true}
		if child := n.variables[key]; child != nil {
			visit(child)
		}
	}
}

// eachFor visits the groups at or below n that may match a path. rest is the part of the path after
// n's segments, so it is empty or begins with a slash. n may be nil.
func (n *node) eachFor(rest string, visit func(*group)) {
	if n == nil {
		return
	}
	if rest == "" {
		visitAll(n.closed, visit)
		return
	}
	visitAll(n.open, visit)
	text, _, _ := strings.Cut(rest[1:], "/")
	n.eachChildFor(text, func(child *node) { child.eachFor(rest[1+len(text):], visit) })
}

// eachOverlapping visits the groups at or below n that may overlap a pattern. rest holds the
// pattern's segments after n's, and isOpen is the pattern's own. n may be nil.
func (n *node) eachOverlapping(rest []segment, isOpen bool, visit func(*group)) {
	if n == nil {
		return
	}
	switch {
	case len(rest) == 0 && isOpen:
		n.eachBelow(visit)
	case len(rest) == 0:
		visitAll(n.closed, visit)
	default:
		visitAll(n.open, visit)
		n.eachOverlappingChild(rest[0], func(child *node) { child.eachOverlapping(rest[1:], isOpen, visit) })
	}
}

// eachOverlappingChild visits the children whose segment may match the same text as s.
func (n *node) eachOverlappingChild(s segment, visit func(*node)) {
	if !s.isVariable {
		n.eachChildFor(s.head, visit)
		return
	}
	for text, child := range n.literals {
		if strings.HasPrefix(text, s.head) && strings.HasSuffix(text, s.tail) {
			visit(child)
		}
	}
	for other, child := range n.variables {
		if areCompatible(s, other) {
			visit(child)
		}
	}
}

// eachBelow visits the groups whose paths have more segments than n.
func (n *node) eachBelow(visit func(*group)) {
	visitAll(n.open, visit)
	n.eachOverlappingChild(segment{isVariable: true}, func(child *node) {
		visitAll(child.closed, visit)
		child.eachBelow(visit)
	})
}

func visitAll(groups []*group, visit func(*group)) {
	for _, g := range groups {
		visit(g)
	}
}
