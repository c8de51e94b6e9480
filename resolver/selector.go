package resolver

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure/tenure/internal/unset"
)

// ParseSelector parses a label selector in kubectl's syntax, as every source does. Call it
// to check a flag before anything runs. An empty selector matches all.
//
// It refuses a selector that no labels can match, such as "team=a,team=b", and one that a
// template has left unset, such as "null". Either would select nothing, in silence.
func ParseSelector(text string) (labels.Selector, error) {
	selector, err := labels.Parse(text)
	switch {
	case err == nil:
		err = checkSelector(text, selector)
	case unset.Within(text) || slices.ContainsFunc(strings.FieldsFunc(text, isSelectorPunctuation), isUnsetSymbol):
		err = errors.New("it holds an unset value or a placeholder, from a template or a variable")
	}
	if err != nil {
		return nil, fmt.Errorf("invalid label selector %.200q: %w", text, err)
	}
	return selector, nil
}

func isSelectorPunctuation(r rune) bool { return strings.ContainsRune(",=!()\"' \t\r\n", r) }

// isUnsetSymbol leaves out words such as null, which are not why a selector fails to parse.
func isUnsetSymbol(word string) bool { return unset.Is(word) && strings.ContainsAny(word, "~[{") }

func checkSelector(text string, selector labels.Selector) error {
	// The parser reads an empty set as one that holds the empty value.
	if regexp.MustCompile(`\sin\s*\(\s*\)`).MatchString(text) {
		return errors.New(`"in ()" has no values, as from an unset list; write "KEY=" for a label whose value is empty`)
	}
	requirements, _ := selector.Requirements()
	byKey := map[string][]labels.Requirement{}
	for _, requirement := range requirements {
		byKey[requirement.Key()] = append(byKey[requirement.Key()], requirement)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if unset.Is(key) && !slices.ContainsFunc(byKey[key], saysMoreThanExists) {
			return fmt.Errorf(`%[1]s is what a template prints for an unset value; `+
				`for a label of that name, write "%[1]s=VALUE", or "%[1]s,%[1]s!=" for any value that is not empty`, key)
		}
		if err := demandOf(byKey[key]).check(key); err != nil {
			return fmt.Errorf("it can never match, because %w", err)
		}
	}
	return nil
}

func saysMoreThanExists(r labels.Requirement) bool { return r.Operator() != selection.Exists }

// A demand is all that a selector asks of one label.
type demand struct {
	present, absent bool
	allowed         sets.Set[string] // nil allows every value
	excluded        sets.Set[string]
	numeric         bool
	above, atMost   int64
}

func demandOf(requirements []labels.Requirement) demand {
	d := demand{excluded: sets.New[string](), above: -1, atMost: math.MaxInt64} // a label's value has no sign
	for _, r := range requirements {
		values := r.ValuesUnsorted()
		switch r.Operator() {
		case selection.Exists:
			d.present = true
		case selection.DoesNotExist:
			d.absent = true
		case selection.NotEquals, selection.NotIn:
			d.excluded.Insert(values...)
		case selection.Equals, selection.DoubleEquals, selection.In:
			allowed := sets.New(values...)
			if d.allowed != nil {
				allowed = allowed.Intersection(d.allowed)
			}
			d.present, d.allowed = true, allowed
		case selection.GreaterThan:
			bound, _ := strconv.ParseInt(values[0], 10, 64) // the parser has checked it
			d.present, d.numeric, d.above = true, true, max(d.above, bound)
		case selection.LessThan:
			bound, _ := strconv.ParseInt(values[0], 10, 64)
			d.present, d.numeric, d.atMost = true, true, min(d.atMost, bound-1)
		}
	}
	return d
}

// check says why no label can meet d, if none can.
func (d demand) check(key string) error {
	switch {
	case d.present && d.absent:
		return fmt.Errorf("the label %q must be both present and absent", key)
	case d.above >= d.atMost:
		return fmt.Errorf("no value of the label %q is a whole number within its bounds", key)
	case d.allowed == nil:
		return nil
	case d.allowed.Len() == 0:
		return fmt.Errorf(`a comma means "and", and the label %[1]q has only one value; for "or", write "%[1]s in (a,b)"`, key)
	case !slices.ContainsFunc(d.allowed.UnsortedList(), d.admits):
		return fmt.Errorf("each value that it allows for the label %q is ruled out by another of its terms", key)
	}
	return nil
}

func (d demand) admits(value string) bool {
	if d.excluded.Has(value) {
		return false
	}
	if !d.numeric {
		return true
	}
	number, err := strconv.ParseInt(value, 10, 64)
	return err == nil && d.above < number && number <= d.atMost
}
