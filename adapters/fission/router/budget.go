package router

import "github.com/tenure/tenure/internal/due"

// defaultPatternSteps is the default of Options.PatternSteps.
const defaultPatternSteps = 20_000

// A budget bounds the steps of one namespace's templates, which other namespaces' requests
// may have to run. It admits the oldest that fit, so every replica admits the same.
type budget struct {
	limit, spent int
	admitted     due.Queue[*entry, youth]
	refused      due.Queue[*entry, age]
}

// A youth orders the youngest first.
type youth age

// Before implements due.Moment.
func (y youth) Before(other youth) bool { return age(other).Before(age(y)) }

// A place is where an entry stands in a budget. One without a template has no place.
type place struct {
	steps    int
	admitted *due.Entry[*entry, youth]
	refused  *due.Entry[*entry, age]
}

// charge sets what e costs, which is zero if it has gone. It returns the entries that may
// have changed sides.
func (b *budget) charge(e *entry, steps int) (moved []*entry) {
	b.withdraw(e)
	e.place.steps = steps
	if steps > 0 {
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
	for b.refused.Len() > 0 && b.spent+b.refused.First().Value.place.steps <= b.limit {
		oldest := b.refused.First().Value
		b.withdraw(oldest)
		b.admit(oldest)
		moved = append(moved, oldest)
	}
	return moved
}

func (b *budget) admit(e *entry) {
	e.place.admitted = b.admitted.Add(e, youth(e.age))
	b.spent += e.place.steps
}

func (b *budget) refuse(e *entry) { e.place.refused = b.refused.Add(e, e.age) }

func (b *budget) withdraw(e *entry) {
	if e.place.admitted != nil {
		b.admitted.Remove(e.place.admitted)
		b.spent -= e.place.steps
	}
	if e.place.refused != nil {
		b.refused.Remove(e.place.refused)
	}
	e.place = place{steps: e.place.steps}
}
