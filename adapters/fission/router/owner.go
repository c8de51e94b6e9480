package router

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// An owner is one namespace's claims. It outlasts a run that fails, so that no rival gets
// its requests before the next.
type owner struct {
	table *table
	// reviews lives in the root scope, because it serves other namespaces' status too.
	reviews *kit.Queue[string, *group]
	// run is nil between runs.
	run atomic.Pointer[tenant]

	mu sync.Mutex // It is taken before the table's locks.
	// isLoaded says that all of the namespace's triggers have been seen once.
	isLoaded bool
	entries  map[string]*entry
	users    map[string]map[*entry]bool // It is by the name of a function.
	budget   budget
	// earlierSteps is what the claims' histories cost. It has the same limit as the budget.
	earlierSteps int
}

// An entry is one HTTPTrigger. Its owner's lock guards it.
type entry struct {
	age     age
	trigger *trigger
	// seenBy is the last run that the trigger was shown to.
	seenBy *tenant
	place  place
	// claim is nil while the trigger is invalid, refused or over the budget.
	claim *claim
}

func newOwner(t *table, root *lifecycle.Scope[string], patternSteps int) *owner {
	return &owner{
		table: t, reviews: kit.NewQueue(root, "review of route", 1, t.review),
		entries: map[string]*entry{}, users: map[string]map[*entry]bool{}, budget: budget{limit: patternSteps},
	}
}

// put adds or updates a trigger, unless run has ended.
func (o *owner) put(run *tenant, tr *trigger) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.run.Load() != run {
		return
	}
	object := tr.object
	since := stamp{age: ageOf(object), version: object.ResourceVersion}
	o.table.noteVersion(object.ResourceVersion)
	e := o.entries[object.Name]
	if e != nil && e.age != since.age {
		o.delete(e)
		e = nil
	}
	switch {
	case e == nil:
		// One that appears with edits behind it may be an old one that was malformed until now.
		since.isEdit = o.isLoaded && object.Generation > 1
		e = &entry{age: since.age}
		o.entries[object.Name] = e
	case e.trigger.object.ResourceVersion == object.ResourceVersion:
		// Only the Policy's answer can have changed, and that happens now.
		since = o.table.now(e.age)
	default:
		since.isEdit = true
	}
	e.seenBy = run
	o.setTrigger(e, tr)
	moved := o.budget.charge(e, tr.reach.steps())
	o.settle(e, since)
	o.settleAll(moved)
}

// lastValid returns the last version of object whose reach could be parsed, or nil.
func (o *owner) lastValid(object *fission.HTTPTrigger) *fission.HTTPTrigger {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.entries[object.Name]; e != nil && e.age == ageOf(object) {
		return e.trigger.lastValid
	}
	return nil
}

// remove does nothing if run has ended.
func (o *owner) remove(run *tenant, name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.entries[name]; e != nil && o.run.Load() == run {
		o.delete(e)
	}
}

// finishLoading drops the triggers that were deleted between the last run and this one.
func (o *owner) finishLoading(run *tenant) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.run.Load() != run {
		return
	}
	o.isLoaded = true
	for _, e := range o.entries {
		if e.seenBy != run {
			o.delete(e)
		}
	}
}

// release withdraws every claim. No run may use o afterwards.
func (o *owner) release() {
	o.mu.Lock()
	defer o.mu.Unlock()
	// The youngest go first, so that the oldest keep the namespace's requests until the end.
	for _, e := range slices.SortedFunc(maps.Values(o.entries), func(a, b *entry) int { return b.age.compare(a.age) }) {
		o.setClaim(e, nil)
	}
}

func (o *owner) delete(e *entry) {
	delete(o.entries, e.age.name)
	o.setTrigger(e, nil)
	o.setClaim(e, nil)
	o.settleAll(o.budget.charge(e, 0))
	if run := o.run.Load(); run != nil {
		run.forget(e.age.name)
	}
}

// setTrigger keeps users in step. tr may be nil.
func (o *owner) setTrigger(e *entry, tr *trigger) {
	if e.trigger != nil {
		for _, w := range e.trigger.weights {
			delete(o.users[w.function], e)
			if len(o.users[w.function]) == 0 {
				delete(o.users, w.function)
			}
		}
	}
	e.trigger = tr
	if tr == nil {
		return
	}
	for _, w := range tr.weights {
		if o.users[w.function] == nil {
			o.users[w.function] = map[*entry]bool{}
		}
		o.users[w.function][e] = true
	}
}

// settleAll follows the budget. A trigger that it admits late is as young as an edit.
func (o *owner) settleAll(moved []*entry) {
	for _, e := range moved {
		o.settle(e, o.table.now(e.age))
	}
}

// settle brings e's claim up to date. Whatever that adds is claimed as of since.
func (o *owner) settle(e *entry, since stamp) {
	tr, old := e.trigger, e.claim
	switch {
	case len(tr.reach.patterns) == 0 || e.place.refused != nil:
		o.setClaim(e, nil)
	case old == nil:
		o.setClaim(e, newClaim(o, tr, since, nil, 0))
	case old.present().equals(tr.reach) && old.isShared == tr.isShared:
		old.latest.Store(tr)
	default:
		spareSteps := o.budget.limit - o.earlierSteps + old.earlierSteps()
		o.setClaim(e, newClaim(o, tr, since, old.historyFor(tr), spareSteps))
	}
	o.reportEntry(e)
}

func (o *owner) setClaim(e *entry, next *claim) {
	if e.claim != next {
		o.earlierSteps += next.earlierSteps() - e.claim.earlierSteps()
		o.table.replace(e.claim, next)
		e.claim = next
	}
}

// report brings the status of the named trigger up to date.
func (o *owner) report(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.entries[name]; e != nil {
		o.reportEntry(e)
	}
}

// reportUsers does so for the triggers that name a function.
func (o *owner) reportUsers(function string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for e := range o.users[function] {
		o.reportEntry(e)
	}
}

// reportAll does so for every trigger.
func (o *owner) reportAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range o.entries {
		o.reportEntry(e)
	}
}

func (o *owner) reportEntry(e *entry) {
	run := o.run.Load()
	if run == nil || !run.isServing() {
		return
	}
	if problem, isKnown := o.problemOf(e, run); isKnown {
		run.report(e.trigger.object, problem)
	}
}

func (o *owner) problemOf(e *entry, run *tenant) (problem *Problem, isKnown bool) {
	tr := e.trigger
	switch {
	case tr.problem != nil:
		return tr.problem, true
	case e.claim == nil:
		return overBudget(o.budget.limit), true
	case tr.reach.methods == 0:
		return noMethod(tr.reach.patterns[0]), true
	}
	if function, isMissing := run.missingBackend(tr); isMissing {
		return noFunction(function), true
	}
	return o.table.conflictOf(e.claim)
}
