package problems

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

const (
	// An error with a longer text than this is not held on to. A shorter one is, even if its
	// text is cut, so that errors.As finds a server's long list of invalid fields.
	longestCause = 32 << 10
	// mostCauses bounds what is kept of an error that joins any number of others.
	mostCauses = 32
)

// A Mark is a wrapper that says something of its error, such as that it is permanent. If Keep drops
// a Mark because its text is too long, it keeps the same mark around the cut text.
type Mark interface {
	// Mark returns err with the same mark.
	Mark(err error) error
}

// A kept error stands for one that is stored. Its text is fixed, so printing or comparing it
// calls no user code.
type kept struct {
	text   string
	kind   kind
	causes []error // the original, or those errors of its chain that are short enough
	// dropped are the errors whose text was too long to hold on to.
	dropped []fingerprint
}

// A fingerprint lets errors.Is recognize an error that is no longer held.
type fingerprint struct {
	errType  reflect.Type
	textHash [sha256.Size]byte
}

func fingerprintOf(err error, text string) fingerprint {
	return fingerprint{errType: reflect.TypeOf(err), textHash: sha256.Sum256([]byte(text))}
}

func (e *kept) Error() string   { return e.text }
func (e *kept) Unwrap() []error { return e.causes }

// Is finds an error that was dropped, by its type and text.
func (e *kept) Is(target error) bool {
	return len(e.dropped) > 0 && slices.Contains(e.dropped, fingerprintOf(target, fmt.Sprint(target)))
}

// Keep returns err in the form in which to store it. The result has at most MaxText of its
// text, and holds only those errors of its chain whose own texts are not far longer. It calls
// user code, unless err came from Keep or stands for several.
func Keep(err error) error {
	switch err := err.(type) { //nolint:errorlint // a wrapped one has a text of its own
	case nil, *kept, *summary:
		return err
	case *topicError:
		return About(err.topic, Keep(err.err))
	}
	text := textOf(err)
	e := &kept{text: clip(text, MaxText)}
	e.kind = kindOf(err, e.text)
	e.keepCauses(err, text)
	return e
}

// textOf returns err's text, also if err holds a nil pointer. Unlike fmt.Sprint, it makes no copy.
func textOf(err error) (text string) {
	defer func() {
		if recover() != nil {
			text = fmt.Sprint(err)
		}
	}()
	return err.Error()
}

// keepCauses holds on to err, whose text is given, if that is short enough. Otherwise it keeps err's
// fingerprint and its Mark, and does the same for each error that err wraps.
func (e *kept) keepCauses(err error, text string) {
	isFull := len(e.causes)+len(e.dropped) >= mostCauses
	if err == nil || isFull {
		return
	}
	if len(text) <= longestCause {
		e.causes = append(e.causes, err)
		return
	}
	e.dropped = append(e.dropped, fingerprintOf(err, text))
	if mark, ok := err.(Mark); ok {
		e.causes = append(e.causes, mark.Mark(errors.New(e.text)))
	}
	wrapped := unwrap(err)
	for _, cause := range wrapped[:min(len(wrapped), mostCauses)] {
		e.keepCauses(cause, textOf(cause))
	}
}

// unwrap returns the errors that err wraps directly.
func unwrap(err error) []error {
	switch err := err.(type) { //nolint:errorlint // this is the walk of the chain
	case interface{ Unwrap() error }:
		return []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		return err.Unwrap()
	case interface{ Errors() []error }:
		// This is an Aggregate of apimachinery.
		return err.Errors()
	}
	return nil
}

// Weight returns the length of a stored error's text, or zero if it is not from this package.
// It calls no user code.
func Weight(err error) (bytes int) {
	switch err := err.(type) { //nolint:errorlint // as in Keep
	case *kept:
		return len(err.text)
	case *topicError:
		return Weight(err.err)
	case *summary:
		for _, shown := range err.shown {
			bytes += Weight(shown)
		}
	}
	return bytes
}

// Bound is Keep for an error that callers may compare with ==. It returns err itself, unless its
// text is longer than MaxText, or its Error method panics, as that of a nil pointer may. It calls
// user code.
func Bound(err error) (bounded error) {
	defer func() {
		if recover() != nil {
			bounded = Keep(err)
		}
	}()
	if err != nil && len(err.Error()) > MaxText {
		return Keep(err)
	}
	return err
}

// areSame reports whether two stored errors are known to say the same. It calls no user code.
func areSame(a, b error) bool {
	switch a := a.(type) { //nolint:errorlint // only the outermost has the whole text
	case *kept:
		b, ok := b.(*kept) //nolint:errorlint // as above
		return ok && a.text == b.text
	case *topicError:
		b, ok := b.(*topicError) //nolint:errorlint // as above
		return ok && a.topic == b.topic && areSame(a.err, b.err)
	}
	return false
}
