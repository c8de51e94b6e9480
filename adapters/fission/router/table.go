package router

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// The table holds the routes of all namespaces, by slot. A lookup costs a few
// map reads for each directory in the path, and a change touches only the slots
// of one trigger, however large the table is.
type table struct {
	mu    sync.RWMutex
	slots map[slot][]candidate // each in order of precedence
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
	plain   bool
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
		return m.search(t.slots[slot{host, slotPath, below}], path, method) ||
			host != "" && m.search(t.slots[slot{"", slotPath, below}], path, method)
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

func (m *match) search(candidates []candidate, path string, method methodSet) bool {
	for _, c := range candidates {
		if !c.tenant.serving() || !c.plain && !c.pattern.MatchString(path) {
			continue
		}
		if c.methods&method != 0 {
			if m.route, m.backend = c.route, c.only; m.backend == nil {
				m.backend = c.trigger.pick()
			}
			return true
		}
		m.wrongMethod = true
	}
	return false
}

// update takes old's routes out and puts next's in. Either may be nil.
func (t *table) update(old, next *trigger, backends []*backend) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var touched []slot
	if old != nil && old.backends != nil {
		old.backends = nil
		for _, r := range old.routes {
			t.remove(r)
			touched = append(touched, r.slot)
		}
	}
	if next != nil {
		next.backends = backends
		for _, r := range next.routes {
			t.insert(r)
			touched = append(touched, r.slot)
		}
	}
	for _, s := range touched {
		t.findConflicts(t.slots[s])
	}
	if next != nil {
		next.reportConflict()
	}
}

func (t *table) insert(r *route) {
	if t.slots == nil {
		t.slots = map[slot][]candidate{}
	}
	c := candidate{route: r, tenant: r.trigger.tenant, methods: r.trigger.methods, plain: r.pattern == nil}
	if len(r.trigger.backends) == 1 {
		c.only = r.trigger.backends[0]
	}
	at, _ := slices.BinarySearchFunc(t.slots[r.slot], c, comparePrecedence)
	t.slots[r.slot] = slices.Insert(t.slots[r.slot], at, c)
	t.longest = max(t.longest, len(r.slot.path))
}

func (t *table) remove(r *route) {
	r.lost = loss{}
	t.slots[r.slot] = slices.DeleteFunc(t.slots[r.slot], func(c candidate) bool { return c.route == r })
	if len(t.slots[r.slot]) == 0 {
		delete(t.slots, r.slot)
	}
}

func comparePrecedence(a, b candidate) int {
	switch {
	case a.trigger == b.trigger: // a prefix itself comes before what is below it
		return len(a.path) - len(b.path)
	case a.plain == b.plain:
		return compareAge(a.trigger, b.trigger)
	case a.plain:
		return 1
	}
	return -1
}

// findConflicts tells each trigger of a slot whose standing has changed.
func (t *table) findConflicts(routes []candidate) {
	type claim struct {
		identity string
		method   methodSet
	}
	owners := map[claim]*trigger{}
	for _, r := range routes {
		var lost loss
		for i, method := range standardMethods() {
			c := claim{r.identity(), 1 << i}
			switch {
			case r.trigger.methods&c.method == 0:
			case owners[c] == nil:
				owners[c] = r.trigger
			case lost.to == nil:
				lost = loss{owners[c], method}
			}
		}
		if lost != r.lost {
			r.lost = lost
			r.trigger.reportConflict()
		}
	}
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
	tr.tenant.report(tr.object.Name, problem)
}
