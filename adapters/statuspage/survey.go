package statuspage

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tenure/tenure/lifecycle"
)

// largestShown is how many of the largest keys a report names.
const largestShown = 5

// phases returns those that a key can be in, the most troubled first.
func phases() [6]lifecycle.Phase {
	return [...]lifecycle.Phase{
		lifecycle.Failed, lifecycle.Degraded, lifecycle.Stopping,
		lifecycle.Starting, lifecycle.Pending, lifecycle.Active,
	}
}

func phaseNames() (names []string) {
	for _, phase := range phases() {
		names = append(names, phase.String())
	}
	return names
}

// A mark is a condition that a key may have beside its phase.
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

// A row holds what is needed to sort a key. The key's full status is fetched only if it is on the page.
type row[K comparable] struct {
	key            K
	name           string
	rank           int // the lower, the more troubled
	usage          lifecycle.Usage
	departureFails bool
}

// rankOf says where a key goes in the order of trouble. What is rare and needs a person comes before the
// failures, of which an outage has thousands. Held keys can be as many, and the page explains them at its
// top, so they and the keys that drain come just after the Degraded ones.
func rankOf[K comparable](b *lifecycle.Brief[K]) int {
	switch {
	case b.Stuck:
		return -3
	case b.HoldsUp:
		return -2
	case b.DepartureFails:
		return -1
	case b.Held, b.Draining:
		return min(rankOfPhase(b.Phase), rankOfPhase(lifecycle.Degraded)+1)
	}
	return rankOfPhase(b.Phase)
}

// rankOfPhase returns an even number, which leaves a rank free between any two phases.
func rankOfPhase(phase lifecycle.Phase) int {
	order := phases()
	return 2 * slices.Index(order[:], phase)
}

func moreTroubled[K comparable](a, b row[K]) int {
	return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.name, b.name))
}

func larger[K comparable](a, b row[K]) int {
	return cmp.Or(cmp.Compare(b.usage.Bytes, a.usage.Bytes), cmp.Compare(a.name, b.name))
}

// A shortlist keeps the first length rows in an order, and needs memory for only twice as many.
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

// A survey is the result of one pass over all keys.
type survey[K comparable] struct {
	counts
	matched       int // how many keys match the query, on all pages
	page, largest []row[K]
}

// counts are the part of a report about keys that names none of them.
type counts struct {
	Total  int            `json:"total"`
	Phases map[string]int `json:"phases"`
	Marks  map[string]int `json:"marks"`
	Bytes  int64          `json:"bytes"`
}

// takeSurvey counts all keys, and finds the largest and the page that q asks for. It allocates in proportion
// to the end of that page, whatever the number of keys.
func takeSurvey[K comparable](l *lifecycle.Lifecycle[K], q query) survey[K] {
	s := survey[K]{counts: counts{Phases: zeroes(phaseNames()), Marks: zeroes(markNames())}}
	matches := shortlist[K]{length: q.Offset + q.Limit, order: moreTroubled[K]}
	if q.Sort == byBytes {
		matches.order = larger[K]
	}
	largest := shortlist[K]{length: largestShown, order: larger[K]}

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

// zeroes returns a count of zero for each name, so that the JSON has them all.
func zeroes(names []string) map[string]int {
	all := map[string]int{}
	for _, name := range names {
		all[name] = 0
	}
	return all
}
