package router

import "github.com/tenure/tenure/internal/due"

// defaultPatternSteps is the default of Options.PatternSteps.
const defaultPatternSteps = 20_000

// A budget bounds the steps of one namespace's templates, which other namespaces' requests may have
// to run. It admits the oldest triggers that fit, so every replica admits the same ones. Its
// owner's lock guards it.
type budget struct {
	limit, spent int
	admitted     due.Queue[*entry, youngestFirst]
	refused      due.Queue[*entry, age]
}

// A youngestFirst is an age that sorts in reverse.
type youngestFirst age

// Before implements due.Moment.
func (y youngestFirst) Before(other youngestFirst) bool { return age(other).Before(age(y)) }

// A budgetState is what an entry costs, and where it stands in its budget. At most one of admitted
// and refused is set, and neither is for an entry without a template.
type budgetState struct {
	steps    int
	admitted *due.Entry[*entry, youngestFirst]
	refused  *due.Entry[*entry, age]
}

// charge sets what e costs, which is zero if e has gone. It returns the entries that have been
// admitted or refused to keep the budget full and within its limit.
func (b *budget) charge(e *entry, steps int) (moved []*entry) {
	b.withdraw(e)
	e.budgetState.steps = steps
	if steps > 0 {
		// No trigger is admitted ahead of an older one that was refused.
		if first := b.refused.First(); first != nil && first.At.Before(e.age) {
			b.refuse(e)
		} else {
			b.admit(e)
		}
	}
	for b.spent > b.limit {
		youngest := b.admitted.First().Value
		b.withdraw(youngest)
		b.refuse(youngest)
		moved = append(moved, youngest)
	}
	for b.refused.Len() > 0 {
		oldest := b.refused.First().Value
		if b.spent+oldest.budgetState.steps > b.limit {
			break
		}
		b.withdraw(oldest)
		b.admit(oldest)
		moved = append(moved, oldest)
	}
	return moved
}

func (b *budget) admit(e *entry) {
	e.budgetState.admitted = b.admitted.Add(e, youngestFirst(e.age))
	b.spent += e.budgetState.steps
}

func (b *budget) refuse(e *entry) { e.budgetState.refused = b.refused.Add(e, e.age) }

// withdraw takes e out of the admitted or the refused entries, and keeps its cost.
func (b *budget) withdraw(e *entry) {
	if e.budgetState.admitted != nil {
		b.admitted.Remove(e.budgetState.admitted)
		b.spent -= e.budgetState.steps
	}
	if e.budgetState.refused != nil {
		b.refused.Remove(e.budgetState.refused)
	}
	e.budgetState = budgetState{steps: e.budgetState.steps}
}
