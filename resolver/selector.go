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
	case hasUnsetValue(text):
		err = errors.New("it holds an unset value or a placeholder, from a template or a variable")
	}
	if err != nil {
		return nil, fmt.Errorf("invalid label selector %.200q: %w", text, err)
	}
	return selector, nil
}

// hasUnsetValue reports whether a selector that does not parse holds something that a template or a
// variable left unset.
func hasUnsetValue(text string) bool {
	words := strings.FieldsFunc(text, isSelectorPunctuation)
	return unset.Within(text) || slices.ContainsFunc(words, isUnsetSymbol)
}

func isSelectorPunctuation(r rune) bool { return strings.ContainsRune(",=!()\"' \t\r\n", r) }

// isUnsetSymbol reports whether word is an unset value such as ~ or map[]. It leaves out plain
// words such as null, which are never why a selector fails to parse.
func isUnsetSymbol(word string) bool { return unset.Is(word) && strings.ContainsAny(word, "~[{") }

// checkSelector refuses a selector that parses, but would select nothing in silence.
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
				`for a label of that name, write "%[1]s=VALUE", or "%[1]s,%[1]s!=" for any value that is not empty`,
				key)
		}
		if err := constraintOf(byKey[key]).check(key); err != nil {
			return fmt.Errorf("it can never match, because %w", err)
		}
	}
	return nil
}

func saysMoreThanExists(r labels.Requirement) bool { return r.Operator() != selection.Exists }

// A constraint is all that a selector requires of one label.
type constraint struct {
	present, absent bool
	allowed         sets.Set[string] // nil allows every value
	excluded        sets.Set[string]
	numeric         bool  // the value must be a whole number
	above, atMost   int64 // the bounds of that number
}

// constraintOf combines the requirements on one label.
func constraintOf(requirements []labels.Requirement) constraint {
	// A label's value has no sign, so any number is above -1.
	c := constraint{excluded: sets.New[string](), above: -1, atMost: math.MaxInt64}
	for _, r := range requirements {
		values := r.ValuesUnsorted()
		switch r.Operator() {
		case selection.Exists:
			c.present = true
		case selection.DoesNotExist:
			c.absent = true
		case selection.NotEquals, selection.NotIn:
			c.excluded.Insert(values...)
		case selection.Equals, selection.DoubleEquals, selection.In:
			allowed := sets.New(values...)
			if c.allowed != nil {
				allowed = allowed.Intersection(c.allowed)
			}
			c.present = true
			c.allowed = allowed
		case selection.GreaterThan:
			c.present = true
			c.numeric = true
			c.above = max(c.above, boundOf(values))
		case selection.LessThan:
			c.present = true
			c.numeric = true
			c.atMost = min(c.atMost, boundOf(values)-1)
		}
	}
	return c
}

// boundOf returns the number in a requirement with < or >, which the parser has checked.
func boundOf(values []string) int64 {
	bound, _ := strconv.ParseInt(values[0], 10, 64)
	return bound
}

// check says why no value of the label named key can meet c, if none can.
func (c constraint) check(key string) error {
	switch {
	case c.present && c.absent:
		return fmt.Errorf("the label %q must be both present and absent", key)
	case c.above >= c.atMost:
		return fmt.Errorf("no value of the label %q is a whole number within its bounds", key)
	case c.allowed == nil:
		return nil
	case c.allowed.Len() == 0:
		return fmt.Errorf(
			`a comma means "and", and the label %[1]q has only one value; for "or", write "%[1]s in (a,b)"`, key)
	case !slices.ContainsFunc(c.allowed.UnsortedList(), c.admits):
		return fmt.Errorf("each value that it allows for the label %q is ruled out by another of its terms", key)
	}
	return nil
}

// admits reports whether value is neither excluded nor out of bounds.
func (c constraint) admits(value string) bool {
	if c.excluded.Has(value) {
		return false
	}
	if !c.numeric {
		return true
	}
	number, err := strconv.ParseInt(value, 10, 64)
	return err == nil && c.above < number && number <= c.atMost
}
