package problems

import (
	"fmt"
	"slices"
	"strings"
)

// A summary shows its oldest problems, which are often the cause, and its newest, which are the news.
const (
	shownOldest = 2
	shownNewest = 3
	mostShown   = shownOldest + shownNewest
)

// A summary stands for any number of errors. It formats lazily, because it is
// built under locks and an Error method is user code.
type summary struct {
	shown []error        // the few that its text has
	count int            // of all
	all   func() []error // for errors.Is and errors.As
	// isSorted says that the text has its errors in alphabetical order, and not in that of shown.
	isSorted bool
}

func (s *summary) Unwrap() []error { return s.all() }

func (s *summary) Error() string {
	// reserved leaves room for the count and the line ends.
	const reserved = 64
	var lines []string
	if s.count > len(s.shown) {
		lines = append(lines, fmt.Sprintf("%d problems, such as:", s.count))
	}
	room := MaxText - reserved
	for i, err := range s.shown {
		// Each error gets an equal share of the room that those before it have left.
		text := Clip(err, room/(len(s.shown)-i))
		lines = append(lines, text)
		room -= len(text)
	}
	if s.isSorted {
		slices.Sort(lines)
	}
	return strings.Join(lines, "\n")
}

// Join is errors.Join with a bounded text. It leaves a single error as it is. The result of an
// earlier Join counts as its parts, at no cost for each. It calls no user code.
func Join(errs ...error) error {
	var only error
	for _, err := range errs {
		if err == nil {
			continue
		}
		if only != nil {
			return summarize(withoutNil(errs))
		}
		only = err
	}
	return only
}

// withoutNil returns a copy of errs that has no nil error.
func withoutNil(errs []error) []error {
	return slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil })
}

// summarize returns the summary of several errors, oldest first. It keeps the slice.
func summarize(errs []error) error {
	s := &summary{all: func() []error { return errs }}
	for _, err := range errs {
		if part, ok := err.(*summary); ok { //nolint:errorlint // a wrapped one has a text of its own
			s.shown = append(s.shown, part.shown...)
			s.count += part.count
		} else {
			s.shown = append(s.shown, err)
			s.count++
		}
		if len(s.shown) > mostShown {
			s.shown = slices.Delete(s.shown, shownOldest, len(s.shown)-shownNewest)
		}
	}
	return s
}
