package router

import (
	"slices"
	"strings"
)

// A shelf holds the routes of one slot. Its templates are filed under a literal part
// that a path must have, so that a lookup tries only those that may match.
type shelf struct {
	plain     group
	templates map[string]*group // by pattern
	anchored  map[anchor]map[*group]bool
	lengths   map[int]int // how many anchors that are part of a segment have each
}

// An anchor is a whole path segment, or how one begins or ends. The zero anchor is
// for templates that have none, which every lookup tries.
type anchor struct {
	text         string
	begins, ends bool
}

// A group is the routes that match the same paths, in order of precedence.
type group struct {
	routes []candidate
	owners [9]*trigger // the oldest for each method
	anchor anchor
}

// anchorsOf returns those of a template, below its slot's directory.
func anchorsOf(r *route) (anchors []anchor) {
	literals, _ := splitTemplate(r.path[len(r.slot.path):])
	for i, literal := range literals {
		pieces := strings.Split(literal, "/")
		for j, text := range pieces {
			a := anchor{text, j > 0 || i == 0, j < len(pieces)-1 || i == len(literals)-1 && !r.subtree}
			if text != "" && (a.begins || a.ends) {
				anchors = append(anchors, a)
			}
		}
	}
	return anchors
}

func (s *shelf) groupOf(r *route) *group {
	if r.pattern == nil {
		return &s.plain
	}
	if g := s.templates[r.pattern.String()]; g != nil {
		return g
	}
	if s.templates == nil {
		s.templates, s.anchored, s.lengths = map[string]*group{}, map[anchor]map[*group]bool{}, map[int]int{}
	}
	g := &group{}
	if anchors := anchorsOf(r); len(anchors) > 0 {
		g.anchor = slices.MinFunc(anchors, func(a, b anchor) int { return len(s.anchored[a]) - len(s.anchored[b]) })
	}
	if s.anchored[g.anchor] == nil {
		s.anchored[g.anchor] = map[*group]bool{}
		s.countAnchor(g.anchor, 1)
	}
	s.templates[r.pattern.String()], s.anchored[g.anchor][g] = g, true
	return g
}

func (s *shelf) countAnchor(a anchor, n int) {
	if a.begins != a.ends {
		if s.lengths[len(a.text)] += n; s.lengths[len(a.text)] == 0 {
			delete(s.lengths, len(a.text))
		}
	}
}

// prune forgets r's group if that is empty, and reports whether the shelf is.
func (s *shelf) prune(r *route) bool {
	if g := s.groupOf(r); r.pattern != nil && len(g.routes) == 0 {
		delete(s.templates, r.pattern.String())
		delete(s.anchored[g.anchor], g)
		if len(s.anchored[g.anchor]) == 0 {
			delete(s.anchored, g.anchor)
			s.countAnchor(g.anchor, -1)
		}
	}
	return len(s.templates) == 0 && len(s.plain.routes) == 0
}

// eachTemplate calls try once with each group that may match rest, which is a path
// below the slot's directory.
func (s *shelf) eachTemplate(rest string, try func(*group)) {
	tried := map[anchor]bool{}
	visit := func(a anchor) {
		if groups := s.anchored[a]; len(groups) > 0 && !tried[a] {
			tried[a] = true
			for g := range groups {
				try(g)
			}
		}
	}
	visit(anchor{})
	for segment := range strings.SplitSeq(rest, "/") {
		visit(anchor{segment, true, true})
		for n := range s.lengths {
			if n <= len(segment) {
				visit(anchor{text: segment[:n], begins: true})
				visit(anchor{text: segment[len(segment)-n:], ends: true})
			}
		}
	}
}

// settle follows a change to r, and tells each trigger whose standing has changed.
// Unless r has or had a method to itself, that is r alone.
func (g *group) settle(r *route, added bool) {
	owns := false
	for i, owner := range g.owners {
		has := r.trigger.methods&(1<<i) != 0
		owns = owns || has && (owner == r.trigger || added && (owner == nil || compareAge(r.trigger, owner) < 0))
	}
	if !owns {
		if added {
			g.judge(r)
		}
		return
	}
	g.owners = [9]*trigger{}
	for _, c := range g.routes {
		for i := range g.owners {
			if g.owners[i] == nil && c.methods&(1<<i) != 0 {
				g.owners[i] = c.trigger
			}
		}
		g.judge(c.route)
	}
}

func (g *group) judge(r *route) {
	var lost loss
	for i, method := range standardMethods() {
		if r.trigger.methods&(1<<i) != 0 && g.owners[i] != r.trigger && lost.to == nil {
			lost = loss{g.owners[i], method}
		}
	}
	before := r.lost
	r.lost = lost
	if lost.method != before.method || lost.to != nil && !sameName(lost.to, before.to) {
		r.trigger.reportConflict()
	}
}

// sameName holds across an edit, which makes a new trigger.
func sameName(a, b *trigger) bool { return a.tenant == b.tenant && a.object.Name == b.object.Name }
