package problems

import (
	"fmt"
	"unicode/utf8"
)

// MaxText is the longest text, in bytes, of an error from this package.
const MaxText = 8000

// Clip returns at most limit bytes of err's text. It calls user code, and survives a nil pointer.
func Clip(err error, limit int) string { return clip(fmt.Sprint(err), limit) }

// clip cuts a text that is longer than limit between two characters, and marks it as cut.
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

// About returns err with a topic before its text. It returns err itself if that is nil or the topic
// is empty. It calls no user code.
func About(topic string, err error) error {
	if topic == "" || err == nil {
		return err
	}
	return &topicError{topic, err}
}

// A topicError is the result of About.
type topicError struct {
	topic string
	err   error
}

func (e *topicError) Error() string { return clip(fmt.Sprintf("%s: %v", e.topic, e.err), MaxText) }
func (e *topicError) Unwrap() error { return e.err }
