// Package problems keeps what a tenant can multiply from flooding status and
// logs: a set of errors by topic, errors of bounded length, the kind that says
// whether a problem has changed, and a damper for news of it.
package problems

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// MaxText is the longest text, in bytes, of an error from this package.
	MaxText = 8000
	// An error shows its oldest problems, which are often the cause, and its
	// newest, which are the news.
	oldest, newest = 2, 3
)

// A summary stands for any number of errors. It formats lazily, because it is
// built under locks and an Error method is user code.
type summary struct {
	shown []error
	count int
	all   func() []error
}

func (s *summary) Unwrap() []error { return s.all() }

func (s *summary) Error() string {
	var lines []string
	if s.count > len(s.shown) {
		lines = append(lines, fmt.Sprintf("%d problems, such as:", s.count))
	}
	room := MaxText - 64 // for the count and the line ends
	for i, err := range s.shown {
		text := Clip(err, room/(len(s.shown)-i))
		lines, room = append(lines, text), room-len(text)
	}
	return strings.Join(lines, "\n")
}

// Join is errors.Join with a bounded text. It leaves a single error as it is.
// The result of an earlier Join counts as its parts, at no cost for each.
func Join(errs ...error) error {
	var only error
	for _, err := range errs {
		if err != nil && only != nil {
			return summarize(slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil }))
		}
		if err != nil {
			only = err
		}
	}
	return only
}

func summarize(errs []error) error {
	s := &summary{all: func() []error { return errs }}
	for _, err := range errs {
		if part, ok := err.(*summary); ok { //nolint:errorlint // a wrapped one has a text of its own
			s.shown, s.count = append(s.shown, part.shown...), s.count+part.count
		} else {
			s.shown, s.count = append(s.shown, err), s.count+1
		}
		if len(s.shown) > oldest+newest {
			s.shown = slices.Delete(s.shown, oldest, len(s.shown)-newest)
		}
	}
	return s
}

// Clip returns at most limit bytes of err's text. It survives a nil pointer.
func Clip(err error, limit int) string { return clip(fmt.Sprint(err), limit) }

func clip(text string, limit int) string {
	const mark = " [cut]"
	if len(text) <= limit {
		return text
	}
	end := limit - len(mark)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + mark
}

// About puts a topic before err's text, lazily. An empty topic adds nothing.
func About(topic string, err error) error {
	if topic == "" || err == nil {
		return err
	}
	return &topicError{topic, err}
}

type topicError struct {
	topic string
	err   error
}

func (e *topicError) Error() string { return clip(fmt.Sprintf("%s: %v", e.topic, e.err), MaxText) }
func (e *topicError) Unwrap() error { return e.err }
