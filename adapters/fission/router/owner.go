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
	// reviews runs the reviews of this namespace's groups. It lives in the root scope, because
	// those decide other namespaces' status too.
	reviews *kit.Queue[string, *group]
	// run is the namespace's current run, and is nil between runs.
	run atomic.Pointer[tenant]

	// mu guards the fields below. It is taken before the table's locks.
	mu sync.Mutex
	// isLoaded says that all of the namespace's triggers have been seen once.
	isLoaded bool
	entries  map[string]*entry
	// byFunction holds the entries whose triggers name each function.
	byFunction map[string]map[*entry]bool
	budget     budget
	// earlierSteps counts the steps in the claims' histories. It has the same limit as the budget.
	earlierSteps int
}

// An entry is one HTTPTrigger. Its owner's lock guards it.
type entry struct {
	age     age
	trigger *trigger
	// seenBy is the last run whose watch has shown the trigger.
	seenBy      *tenant
	budgetState budgetState
	// claim is nil while the trigger is invalid, refused or over the budget.
	claim *claim
}

func newOwner(t *table, root *lifecycle.Scope[string], patternSteps int) *owner {
	return &owner{
		table:      t,
		reviews:    kit.NewQueue(root, "review of route", 1, t.review),
		entries:    map[string]*entry{},
		byFunction: map[string]map[*entry]bool{},
		budget:     budget{limit: patternSteps},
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
		// A new trigger has taken the name of one that was deleted.
		o.delete(e)
		e = nil
	}
	switch {
	case e == nil:
		// A trigger that appears with edits behind it may be an old one that was malformed until
		// now, so it claims as of this edit.
		since.isEdit = o.isLoaded && object.Generation > 1
		e = &entry{age: since.age}
		o.entries[object.Name] = e
	case e.trigger.object.ResourceVersion == object.ResourceVersion:
		// The trigger is unchanged, so only the Policy's answer can differ. Anything that this
		// allows is claimed as of now.
		since = o.table.now(e.age)
	default:
		since.isEdit = true
	}
	e.seenBy = run
	o.setTrigger(e, tr)
	moved := o.budget.charge(e, tr.reach.steps())
	o.updateClaim(e, since)
	o.updateClaims(moved)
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

// remove deletes the named trigger, unless run has ended.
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
	newestFirst := func(a, b *entry) int { return b.age.compare(a.age) }
	for _, e := range slices.SortedFunc(maps.Values(o.entries), newestFirst) {
		o.setClaim(e, nil)
	}
}

// delete drops e with its claim, its share of the budget and its status. o.mu is held.
func (o *owner) delete(e *entry) {
	delete(o.entries, e.age.name)
	o.setTrigger(e, nil)
	o.setClaim(e, nil)
	moved := o.budget.charge(e, 0)
	o.updateClaims(moved)
	if run := o.run.Load(); run != nil {
		run.forget(e.age.name)
	}
}

// setTrigger sets e's trigger, which may be nil, and keeps o.byFunction in step. o.mu is held.
func (o *owner) setTrigger(e *entry, tr *trigger) {
	if e.trigger != nil {
		for _, w := range e.trigger.weights {
			delete(o.byFunction[w.function], e)
			if len(o.byFunction[w.function]) == 0 {
				delete(o.byFunction, w.function)
			}
		}
	}
	e.trigger = tr
	if tr == nil {
		return
	}
	for _, w := range tr.weights {
		if o.byFunction[w.function] == nil {
			o.byFunction[w.function] = map[*entry]bool{}
		}
		o.byFunction[w.function][e] = true
	}
}

// updateClaims updates the claims of entries that the budget has just admitted or refused. One that
// is admitted late claims as of now, as an edit does. o.mu is held.
func (o *owner) updateClaims(moved []*entry) {
	for _, e := range moved {
		o.updateClaim(e, o.table.now(e.age))
	}
}

// updateClaim brings e's claim and status up to date. Any request that the claim gains is claimed
// as of since. o.mu is held.
func (o *owner) updateClaim(e *entry, since stamp) {
	tr, old := e.trigger, e.claim
	switch {
	case len(tr.reach.patterns) == 0 || e.budgetState.refused != nil:
		o.setClaim(e, nil)
	case old == nil:
		o.setClaim(e, newClaim(o, tr, since, nil, 0))
	case old.present().equals(tr.reach) && old.isShared == tr.isShared:
		old.latest.Store(tr)
	default:
		stepsLeft := o.budget.limit - o.earlierSteps + old.earlierSteps()
		o.setClaim(e, newClaim(o, tr, since, old.historyFor(tr), stepsLeft))
	}
	o.reportEntry(e)
}

// setClaim replaces e's claim in the table with next, which may be nil. o.mu is held.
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

// reportTriggersOf brings the status of the triggers that name a function up to date.
func (o *owner) reportTriggersOf(function string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for e := range o.byFunction[function] {
		o.reportEntry(e)
	}
}

// reportAll brings the status of every trigger up to date.
func (o *owner) reportAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range o.entries {
		o.reportEntry(e)
	}
}

// reportEntry reports e's problem, or that it has none, if the namespace is serving. o.mu is held.
func (o *owner) reportEntry(e *entry) {
	run := o.run.Load()
	if run == nil || !run.isServing() {
		return
	}
	if problem, isKnown := o.problemOf(e, run); isKnown {
		run.report(e.trigger.object, problem)
	}
}

// problemOf returns e's most basic problem, or nil. isKnown is false while a review is due, after
// which e is reported again. o.mu is held.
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
