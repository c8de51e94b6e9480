package statuspage

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tenure/tenure/lifecycle"
)

// mostLargest is how many of the largest keys a report names.
const mostLargest = 5

// phases returns those that a key can be in, the most troubled first.
func phases() [6]lifecycle.Phase {
	return [...]lifecycle.Phase{lifecycle.Failed, lifecycle.Degraded, lifecycle.Stopping, lifecycle.Starting, lifecycle.Pending, lifecycle.Active}
}

func phaseNames() (names []string) {
	for _, phase := range phases() {
		names = append(names, phase.String())
	}
	return names
}

// A mark is something that a key may be beside its phase.
type mark struct {
	name  string
	isSet bool
}

// marksOf returns every mark, the most troubled first.
func marksOf[K comparable](b *lifecycle.Brief[K]) [5]mark {
	return [...]mark{
		{"stuck", b.Stuck},
		{"holdup", b.HoldsUp},
		{"departureFails", b.DepartureFails},
		{"held", b.Held},
		{"draining", b.Draining},
	}
}

func markNames() (names []string) {
	for _, m := range marksOf(&lifecycle.Brief[string]{}) {
		names = append(names, m.name)
	}
	return names
}

// A row is what it takes to sort a key.
type row[K comparable] struct {
	key            K
	name           string
	rank           int // the lower, the more troubled
	usage          lifecycle.Usage
	departureFails bool
}

// rankOf puts what is rare and needs a person before the failures, of which an outage has
// thousands. Held keys come in crowds too, and the page explains them at its top.
func rankOf[K comparable](b *lifecycle.Brief[K]) int {
	order := phases()
	rank := 2 * slices.Index(order[:], b.Phase)
	switch {
	case b.Stuck:
		return -3
	case b.HoldsUp:
		return -2
	case b.DepartureFails:
		return -1
	case b.Held, b.Draining:
		return min(rank, 2*slices.Index(order[:], lifecycle.Degraded)+1)
	}
	return rank
}

func moreTroubled[K comparable](a, b row[K]) int {
	return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.name, b.name))
}

func larger[K comparable](a, b row[K]) int {
	return cmp.Or(cmp.Compare(b.usage.Bytes, a.usage.Bytes), cmp.Compare(a.name, b.name))
}

// A shortlist keeps the first rows in an order, with memory for only twice their number.
type shortlist[K comparable] struct {
	length int
	order  func(a, b row[K]) int
	rows   []row[K]
}

func (s *shortlist[K]) add(r row[K]) {
	s.rows = append(s.rows, r)
	if len(s.rows) >= 2*s.length {
		s.rows = s.sorted()
	}
}

func (s *shortlist[K]) sorted() []row[K] {
	slices.SortFunc(s.rows, s.order)
	return s.rows[:min(s.length, len(s.rows))]
}

// A survey is one pass over all keys.
type survey[K comparable] struct {
	counts
	matched       int
	page, largest []row[K]
}

// counts name no key.
type counts struct {
	Total  int            `json:"total"`
	Phases map[string]int `json:"phases"`
	Marks  map[string]int `json:"marks"`
	Bytes  int64          `json:"bytes"`
}

// takeSurvey allocates in proportion to the end of the page that q asks for, whatever the number
// of keys.
func takeSurvey[K comparable](l *lifecycle.Lifecycle[K], q query) survey[K] {
	s := survey[K]{counts: counts{Phases: zeroes(phaseNames()), Marks: zeroes(markNames())}}
	matches := shortlist[K]{length: q.Offset + q.Limit, order: moreTroubled[K]}
	if q.Sort == byBytes {
		matches.order = larger[K]
	}
	largest := shortlist[K]{length: mostLargest, order: larger[K]}

	for b := range l.Briefs() {
		phase := b.Phase.String()
		s.Total++
		s.Phases[phase]++
		s.Bytes += b.Usage.Bytes
		hasMark := q.Mark == ""
		for _, m := range marksOf(&b) {
			if m.isSet {
				s.Marks[m.name]++
				hasMark = hasMark || m.name == q.Mark
			}
		}

		r := row[K]{key: b.Key, name: b.Name, rank: rankOf(&b), usage: b.Usage, departureFails: b.DepartureFails}
		if b.Usage.Bytes > 0 {
			largest.add(r)
		}
		hasPhase := q.Phase == "" || q.Phase == phase
		if hasMark && hasPhase && strings.Contains(b.Name, q.Key) {
			s.matched++
			matches.add(r)
		}
	}
	s.page = matches.sorted()[min(q.Offset, s.matched):]
	s.largest = largest.sorted()
	return s
}

func zeroes(names []string) map[string]int {
	all := map[string]int{}
	for _, name := range names {
		all[name] = 0
	}
	return all
}
