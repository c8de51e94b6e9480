package router

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"sync"
)

// The table holds the routes of all namespaces, by slot. A lookup costs a few
// map reads for each directory in the path, and a change touches only the routes
// that match the same paths as one trigger's, however large the table is.
type table struct {
	mu    sync.RWMutex
	slots map[slot]*shelf
	// longest bounds the work that a very deep request path can cause.
	longest int
}

// A candidate repeats what a lookup needs of its route. In a large table, each
// pointer that is followed is a cache miss.
type candidate struct {
	*route
	tenant  *tenant
	only    *backend // nil if the trigger has several
	methods methodSet
}

// A match is the outcome of a lookup.
type match struct {
	route       *route // nil for none
	backend     *backend
	wrongMethod bool
}

func (t *table) lookUp(host, path string, method methodSet) match {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var m match
	search := func(slotPath string, below bool) bool {
		return m.search(t.slots[slot{host, slotPath, below}], path, len(slotPath), method) ||
			host != "" && m.search(t.slots[slot{"", slotPath, below}], path, len(slotPath), method)
	}
	if search(path, false) {
		return m
	}
	for end := min(len(path), t.longest); end > 0; end-- {
		if end = strings.LastIndexByte(path[:end], '/') + 1; search(path[:end], true) {
			break
		}
	}
	return m
}

// search looks on one shelf, whose directory is so many bytes of path.
func (m *match) search(s *shelf, path string, directory int, method methodSet) bool {
	if s == nil {
		return false
	}
	var best *candidate
	if len(s.templates) > 0 {
		s.eachTemplate(path[directory:], func(g *group) {
			if !g.routes[0].pattern.MatchString(path) {
				return
			}
			if c := m.first(g, method); c != nil && (best == nil || comparePrecedence(*c, *best) < 0) {
				best = c
			}
		})
	}
	if best == nil {
		best = m.first(&s.plain, method)
	}
	if best == nil {
		return false
	}
	if m.route, m.backend = best.route, best.only; m.backend == nil {
		m.backend = best.trigger.pick()
	}
	return true
}

// first takes a group that matches the path.
func (m *match) first(g *group, method methodSet) *candidate {
	for i := range g.routes {
		switch c := &g.routes[i]; {
		case !c.tenant.serving():
		case c.methods&method != 0:
			return c
		case method == 0 || g.owners[bits.TrailingZeros16(uint16(method))] == nil:
			m.wrongMethod = true
			return nil
		default:
			m.wrongMethod = true
		}
	}
	return nil
}

// update takes old's routes out and puts next's in. Either may be nil.
func (t *table) update(old, next *trigger, backends []*backend) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old != nil && old == next && old.backends != nil { // only its functions have changed
		next.backends = backends
		for _, r := range next.routes {
			g := t.slots[r.slot].groupOf(r)
			g.routes[g.place(r)] = candidateOf(r)
		}
		return
	}
	var gone, added []*route
	if old != nil && old.backends != nil {
		gone, old.backends = old.routes, nil
	}
	if next != nil {
		added, next.backends = next.routes, backends
	}
	// Both before any verdict, or an edit would show its rivals a win that never was.
	for _, r := range gone {
		g := t.slots[r.slot].groupOf(r)
		at := g.place(r)
		g.routes, r.lost = slices.Delete(g.routes, at, at+1), loss{}
	}
	for _, r := range added {
		t.insert(r)
	}
	for _, r := range gone {
		t.slots[r.slot].groupOf(r).settle(r, false)
	}
	for _, r := range added {
		t.slots[r.slot].groupOf(r).settle(r, true)
	}
	for _, r := range gone {
		if s := t.slots[r.slot]; s != nil && s.prune(r) {
			delete(t.slots, r.slot)
		}
	}
	if next != nil {
		next.reportConflict()
	}
}

func (t *table) insert(r *route) {
	if t.slots == nil {
		t.slots = map[slot]*shelf{}
	}
	if t.slots[r.slot] == nil {
		t.slots[r.slot] = &shelf{}
	}
	g := t.slots[r.slot].groupOf(r)
	g.routes = slices.Insert(g.routes, g.place(r), candidateOf(r))
	t.longest = max(t.longest, len(r.slot.path))
}

func candidateOf(r *route) candidate {
	c := candidate{route: r, tenant: r.trigger.tenant, methods: r.trigger.methods}
	if len(r.trigger.backends) == 1 {
		c.only = r.trigger.backends[0]
	}
	return c
}

func (g *group) place(r *route) int {
	at, _ := slices.BinarySearchFunc(g.routes, candidate{route: r}, comparePrecedence)
	return at
}

func comparePrecedence(a, b candidate) int {
	if a.trigger == b.trigger { // a prefix itself comes before what is below it
		return len(a.path) - len(b.path)
	}
	return compareAge(a.trigger, b.trigger)
}

// reportConflict sets the status of a trigger that is in the table.
func (tr *trigger) reportConflict() {
	var problem error
	if tr.methods == 0 {
		problem = fmt.Errorf("it has no method, so %q answers 405", tr.routes[0].path)
	}
	for _, r := range tr.routes {
		if r.lost.to != nil && problem == nil {
			winner := r.lost.to.object
			problem = fmt.Errorf("conflict: %s %q is taken by the older trigger %s/%s", r.lost.method, r.path, winner.Namespace, winner.Name)
		}
	}
	tr.tenant.report(tr.object, problem)
}
